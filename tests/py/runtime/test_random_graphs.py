"""Random graphs give one answer: optimised or not, in float32 or float64, on each SIMD level.

HETU_TEST_GRAPHS sets the number of graphs.
"""

import os
import re

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run
from random_graph import RandomGraph

GRAPHS = int(os.environ.get("HETU_TEST_GRAPHS", "150"))
# The emulated GPU would take minutes over one large batch.
LARGE_BATCH = 9 if "emulator" in os.environ.get("HETU_CUDA_PLUGIN", "") else 211
TOLERANCE = {"float32": 1e-4, "float64": 1e-11, "int64": 0}


def optional_passes():
    """As the refusal of an unknown one lists them."""
    with pytest.raises(ht.HetuError) as caught:
        ht.Executor([], ctx=ht.cpu(0), disabled_passes=["?"])
    return caught.value.args[0].partition("They are ")[2].split(", ")


def simd_levels():
    """Those that the machine has, up to the one that HETU_SIMD names."""
    levels = ["baseline", "avx2", "avx512"]
    return levels[: levels.index(dict(ht._core.build_info())["SIMD"]) + 1]


PASSES, LEVELS = optional_passes(), simd_levels()


class Trial:
    """A graph and the runs that are made of it."""

    def __init__(self, seed, ctx, dtype=np.float32):
        self.seed, self.ctx, self.graph = seed, ctx, RandomGraph(seed, dtype)
        # The other batch is sometimes large enough for threads. Returning to a batch replays a cached plan: at once,
        # after training, and after an assignment.
        first, other = 2 + seed % 4, LARGE_BATCH if seed % 5 == 0 else 0 if seed % 13 == 0 else 7
        tested = [first, other, 1, 0, other, other, first][seed % 7]
        runs = [("train", first), ("evaluate", tested), ("evaluate", tested), ("train", other), ("evaluate", tested)]
        runs += [("overwrite", 0), ("evaluate", tested), ("train", first)]
        self.runs = [(name, self.graph.feeds(batch)) for name, batch in runs]

    def results(self, **options):
        """What the runs returned, as it is after the last of them, and then the state."""
        executor = ht.Executor(self.graph.groups, ctx=self.ctx, seed=self.seed, **options)
        results = [result for name, feeds in self.runs for result in run(executor, feeds, name) if result is not None]
        return results + [array for _, array in sorted(executor.state_dict().items())]

    def fed_bytes(self):
        return [array.tobytes() for _, feeds in self.runs for array in feeds.values()]


def assert_agree(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        tolerance = TOLERANCE[actual.dtype.name]
        # This is many times faster than `assert_close`, which has the last word and the better message.
        if actual.shape != wanted.shape or not np.abs(actual - wanted).max(initial=0) <= tolerance:
            assert np.isfinite(wanted).all()
            assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_graph_agrees_with_the_plain_one_and_with_float64(seed, ctx, device, monkeypatch):
    wide, narrow = Trial(seed, ctx, np.float64), Trial(seed, ctx)
    fed = narrow.fed_bytes()
    exact = wide.results(optimize=False)
    assert {result.dtype.name for result in exact} <= {"float64", "int64"}
    assert_agree(wide.results(), exact)
    for level in LEVELS if device == "cpu" else LEVELS[-1:]:
        monkeypatch.setenv("HETU_SIMD", level)
        optimized, plain = narrow.results(), narrow.results(optimize=False)
        assert {result.dtype.name for result in optimized + plain} <= {"float32", "int64"}
        assert_agree(optimized, plain)
        assert_agree(optimized, exact)
        assert_agree(plain, exact)
    assert narrow.fed_bytes() == fed


@pytest.mark.parametrize("seed", range(0, GRAPHS, 5))
def test_any_pass_can_be_switched_off(seed, ctx):
    trial = Trial(seed + 1, ctx)
    assert_agree(trial.results(disabled_passes=[PASSES[seed // 5 % len(PASSES)]]), trial.results(optimize=False))


@pytest.mark.parametrize("seed", range(0, GRAPHS, 5))
def test_the_least_memory_limit_changes_nothing(seed, ctx):
    trial, limit = Trial(seed, ctx), 0
    while True:
        try:
            return assert_agree(trial.results(memory_limit=limit), trial.results(optimize=False))
        except MemoryError as error:
            least = int(re.search(r"would do is (\d+)", str(error))[1])
            assert least > limit
            limit = least


# Those that are left out have tests of their own.
@pytest.mark.parametrize("name", [name for name in PASSES if name not in ("recompute", "narrow_slices", "pack_bytes")])
def test_the_graphs_give_each_pass_work(name, cpu):
    def changes(graph, group):
        executors = [ht.Executor(graph.groups, ctx=cpu, disabled_passes=disabled) for disabled in ([], [name])]
        plans = [executor.explain(group, graph.feeds(211)) for executor in executors]
        with_pass, without = (([step.partition(" on ")[0] for step in plan.steps], plan.arena_bytes) for plan in plans)
        return with_pass != without

    assert any(changes(graph, group) for graph in map(RandomGraph, range(150)) for group in ("train", "evaluate"))
