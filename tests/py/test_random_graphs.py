"""The optional passes change no result. HETU_TEST_GRAPHS sets the number of graphs."""

import os

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run
from random_graph import RandomGraph

GRAPHS = int(os.environ.get("HETU_TEST_GRAPHS", "150"))
TOLERANCE = {"float32": 1e-4, "float64": 1e-11}


def all_results(seed, ctx, optimize):
    graph = RandomGraph(seed)
    executor = ht.Executor(graph.groups, ctx=ctx, seed=seed, optimize=optimize)
    # The other batch is sometimes large enough for threads; returning to the first replays a cached plan.
    first, other = 2 + seed % 4, 211 if seed % 5 == 0 else 7
    results = []
    for name, batch in [("train", first), ("evaluate", other), ("train", other), ("train", first), ("evaluate", first)]:
        results += run(executor, graph.feeds(batch), name)
    results += [array for _, array in sorted(executor.state_dict().items())]
    return [result for result in results if result is not None]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_optimized_graph_agrees_with_plain_one(seed, ctx):
    plain, optimized = all_results(seed, ctx, optimize=False), all_results(seed, ctx, optimize=True)
    for actual, expected in zip(optimized, plain, strict=True):
        assert np.isfinite(expected).all()
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, TOLERANCE[expected.dtype.name])
