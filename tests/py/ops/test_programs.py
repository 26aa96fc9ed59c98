"""Fused elementwise programs, on rows of every kind of width and stride."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate, in_new_process, run
from test_products import assert_passes_change_nothing, count, steps_of, weight

# Narrow rows pass through tiles, and the others are read in place: in whole blocks, or with a rest.
SHAPES = [(1, 1), (1, 5000), (700, 3), (90, 64), (45, 100), (3, 5, 128), (2, 3, 300), (3, 2100), (2, 40001)]


def cell(library, x, row, column, flipped):
    """Reads its operands in many ways, and has results that it also reads."""
    width = x.shape[-1] // 2 if library is np else library
    tanh = np.tanh if library is np else ht.tanh_op
    left, right = x[..., :width], x[..., width:]
    first = tanh(left) * right + row
    second = (column - first) / (flipped * flipped + 2)
    return [first, second, 1 - second * second * first]


def check_programs(threads):
    ht.set_num_threads(threads)
    rng = np.random.default_rng(threads)
    for dtype in [np.float32, np.float64]:
        for *batch, width in SHAPES:
            shapes = [(*batch, 2 * width), (width,), (*batch, 1), (*batch, width)]
            arrays = [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
            nodes = [ht.Variable("x", value=array, dtype=dtype) for array in arrays]
            results = evaluate(cell(width, *nodes[:3], nodes[3][..., ::-1]), ht.cpu(0))
            for actual, expected in zip(results, cell(np, *arrays[:3], arrays[3][..., ::-1]), strict=True):
                assert_close(actual, expected)
    return True


@pytest.mark.parametrize(("threads", "level"), [(1, None), (2, "avx2"), (3, "baseline")])
def test_programs_agree_with_numpy(threads, level, cpu):
    assert in_new_process(check_programs, threads, environment={"HETU_SIMD": level})


def test_readers_of_one_tensor_share_a_step(ctx, rng):
    x = weight(rng, 5, 7)
    assert count(steps_of([ht.tanh_op(x), ht.sigmoid_op(x)], ctx), "elementwise") == 1


def test_all_updates_are_one_step(ctx, rng):
    weights = [weight(rng, size) for size in [2, 70, 40000, 3, 1500, 9001]]
    loss = sum(ht.reduce_sum_op(ht.softmax_op(w) * w, [0]) for w in weights)
    train = ht.optim.AdamOptimizer(0.1, epsilon=0.1).minimize(loss, var_list=weights)
    apart = steps_of([train], ctx, disabled_passes=["batch_updates"])
    assert len(apart) - len(steps_of([train], ctx)) == len(weights) - 1
    executors = [ht.Executor([train], ctx=ctx, optimize=optimize) for optimize in [True, False]]
    for executor in executors * 3:
        run(executor)
    actual, expected = (executor.state_dict() for executor in executors)
    for name in expected:
        assert_close(actual[name], expected[name])


@pytest.mark.parametrize("width", [3, 64, 300])
def test_results_are_written_straight_into_a_concatenation(width, cpu, rng):
    x = ht.Variable("x")
    feeds = {x: rng.uniform(-1, 1, (70, width)).astype(np.float32)}
    left, right = ht.tanh_op(x), ht.sigmoid_op(x)
    # The pieces have other readers too, which follow them there.
    nodes = [ht.softmax_op(ht.concat_op(left, right, 1)), ht.matmul_op(left, weight(rng, width, 5))]
    assert count(steps_of(nodes, cpu, feeds), "concat") == 0
    assert count(steps_of(nodes, cpu, feeds, disabled_passes=["concatenate_in_place"]), "concat") == 1
    assert_passes_change_nothing(nodes, cpu, feeds)
    # Softmax needs its rows without gaps, so that piece is copied.
    assert_passes_change_nothing([*nodes, ht.softmax_op(right)], cpu, feeds)
