"""Timing in turns, so that a noisy machine slows all contenders alike."""

import statistics
import time
from collections.abc import Callable, Sequence

Summary = Callable[[list[float]], float]


def time_calls(call: Callable[[], object], seconds: float, summary: Summary = statistics.median) -> float:
    """The seconds of a call. The first is not timed: it finds another's data in the caches."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return summary(times)


def take_turns(contenders: Sequence[Callable[[], object]], rounds: int = 7, seconds: float = 0.15) -> list[list[float]]:
    """For each contender, the median seconds of a call in each round."""
    medians: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, results in zip(contenders, medians, strict=True):
            time.sleep(0.1)  # lets the last one's threads stop spinning
            results.append(time_calls(contender, seconds))
    return medians


def time_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(numerators) / statistics.median(denominators)
