"""The optional passes change no result. HETU_TEST_GRAPHS sets the number of graphs."""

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
TOLERANCE = {"float32": 1e-4, "float64": 1e-11}


def optional_passes():
    """As the refusal of an unknown one lists them."""
    with pytest.raises(ht.HetuError) as caught:
        ht.Executor([], ctx=ht.cpu(0), disabled_passes=["?"])
    return caught.value.args[0].partition("They are ")[2].split(", ")


PASSES = optional_passes()


def all_results(seed, ctx, **options):
    graph = RandomGraph(seed)
    executor = ht.Executor(graph.groups, ctx=ctx, seed=seed, **options)
    # The other batch is sometimes large enough for threads; returning to the first replays a cached plan.
    first, other = 2 + seed % 4, LARGE_BATCH if seed % 5 == 0 else 7
    results = []
    for name, batch in [("train", first), ("evaluate", other), ("train", other), ("train", first), ("evaluate", first)]:
        results += run(executor, graph.feeds(batch), name)
    results += [array for _, array in sorted(executor.state_dict().items())]
    return [result for result in results if result is not None]


def assert_agrees_with_plain(seed, ctx, **options):
    optimized, plain = all_results(seed, ctx, **options), all_results(seed, ctx, optimize=False)
    for actual, expected in zip(optimized, plain, strict=True):
        assert np.isfinite(expected).all()
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, TOLERANCE[expected.dtype.name])


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_optimized_graph_agrees_with_plain_one(seed, ctx):
    assert_agrees_with_plain(seed, ctx)


@pytest.mark.parametrize("seed", range(0, GRAPHS, 5))
def test_any_pass_can_be_switched_off(seed, ctx):
    assert_agrees_with_plain(seed, ctx, disabled_passes=[PASSES[seed // 5 % len(PASSES)]])


@pytest.mark.parametrize("seed", range(0, GRAPHS, 5))
def test_the_least_memory_limit_changes_nothing(seed, ctx):
    limit = 0
    while True:
        try:
            return assert_agrees_with_plain(seed, ctx, memory_limit=limit)
        except MemoryError as error:
            least = int(re.search(r"would do is (\d+)", str(error))[1])
            assert least > limit
            limit = least


@pytest.mark.parametrize("name", [name for name in PASSES if name != "recompute"])
def test_the_graphs_give_each_pass_work(name, cpu):
    def plan(seed, group, disabled):
        graph = RandomGraph(seed)
        explained = ht.Executor(graph.groups, ctx=cpu, disabled_passes=disabled).explain(group, graph.feeds(211))
        return [step.partition(" on ")[0] for step in explained.steps], explained.arena_bytes

    assert any(
        plan(seed, group, []) != plan(seed, group, [name]) for seed in range(150) for group in ("train", "evaluate")
    )
