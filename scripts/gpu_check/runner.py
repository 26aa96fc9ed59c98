"""Runs stages one after another, with a log for each, whatever becomes of the earlier ones."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .commands import Command, Outcome, run_together
from .report import StageResult, headline, report, shortened

# Of one command in its stage's log. A fault on the GPU can fail thousands of tests, each with a traceback.
MOST_LOGGED_CHARACTERS = 800_000

# The commands of a wave run side by side, and waves one after another.
Waves = Sequence[Sequence[Command]]


class Unavailable(Exception):
    """The reason why a stage cannot run on this host."""


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    waves: Callable[[], Waves]


def outcomes_of(stage: Stage, end: float) -> Iterator[Outcome]:
    try:
        waves = stage.waves()
    except Unavailable as reason:
        yield Outcome(stage.name, "skipped", str(reason))
    except Exception as error:
        yield Outcome(stage.name, "FAILED", f"could not start: {type(error).__name__}", output=traceback.format_exc())
    else:
        for done, wave in enumerate(waves):
            # An equal share of the time that is left, so a wave that hangs does not starve the next.
            yield from run_together(wave, (end - time.monotonic()) / (len(waves) - done))


def run_stage(stage: Stage, end: float, logs: Path) -> StageResult:
    start, outcomes = time.monotonic(), []
    print(f"== {stage.name}, for at most {end - start:.0f} s", flush=True)
    with (logs / f"{stage.name}.log").open("w", encoding="utf-8") as log:
        for outcome in outcomes_of(stage, end):
            outcomes.append(outcome)
            print(headline(outcome), flush=True)
            print(f"== {headline(outcome)}\n{shortened(outcome.output, MOST_LOGGED_CHARACTERS)}", file=log, flush=True)
    return StageResult(stage.name, time.monotonic() - start, outcomes)


def run_stages(stages: Sequence[Stage], logs: Path, title: str) -> int:
    """Prints the report last, and returns the exit status. A stage also has the time that earlier ones have left."""
    logs.mkdir(parents=True, exist_ok=True)
    end, results = time.monotonic(), []
    for stage in stages:
        end += stage.seconds
        results.append(run_stage(stage, end, logs))
    print(report(results, f"{title} The logs are in {logs}."), flush=True)
    verdicts = {result.verdict for result in results}
    return 0 if "passed" in verdicts and "FAILED" not in verdicts else 1
