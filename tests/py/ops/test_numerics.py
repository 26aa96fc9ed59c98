"""Extremes, ties, NaN, long sums and mixed precision."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run, total

INF, NAN = np.inf, np.nan


@pytest.fixture
def value_and_gradient(ctx, optimize):
    """Evaluates build(x, *others) and its gradient by x."""

    def compute(build, value, *others, upstream=None, training=None):
        nodes = [ht.Variable(f"input{position}") for position in range(1 + len(others))]
        feeds = {node: np.array(array, np.float32) for node, array in zip(nodes, (value, *others), strict=True)}
        seed = None if upstream is None else ht.Variable("upstream", value=np.array(upstream, float), trainable=False)
        y = build(*nodes)
        return evaluate([y, *ht.gradients(y, nodes[:1], seed)], ctx, feeds, training, optimize=optimize)

    return compute


def test_ids_beyond_float32_name_different_rows(ctx, optimize):
    first = 2**24
    table, ids = ht.init.zeros((first + 2, 1)), ht.Variable("ids")
    rows = ht.embedding_lookup_op(table, ht.array_reshape_op(ids, [-1]))
    groups = {"train": [ht.optim.SGDOptimizer(1).minimize(total(rows))], "read": [rows]}
    executor = ht.Executor(groups, ctx=ctx, optimize=optimize)
    run(executor, {ids: np.array([first + 1])}, "train")
    for feed in ([first, first + 1], np.array([first, first + 1], np.int32)):
        assert_equal(run(executor, {ids: feed}, "read")[0], [[0], [-1]])


def test_softmax_of_masked_rows(value_and_gradient):
    y, dx = value_and_gradient(ht.softmax_op, [[0, -INF], [-INF, -INF]], upstream=[[1, 2], [3, 4]])
    assert_equal(y, [[1, 0], [0, 0]])
    assert_equal(dx, [[0, 0], [0, 0]])


def test_softmax_of_huge_logits(value_and_gradient):
    y, dx = value_and_gradient(ht.softmax_op, [[1e4, 1e4], [-1e4, -1e4], [3e38, -3e38]], upstream=[[1, 0]] * 3)
    assert_close(y, [[0.5, 0.5], [0.5, 0.5], [1, 0]])
    assert_close(dx, [[0.25, -0.25], [0.25, -0.25], [0, 0]])


def test_cross_entropy_ignores_a_masked_logit_with_a_zero_label(value_and_gradient):
    loss, dx = value_and_gradient(ht.softmaxcrossentropy_op, [[0, -INF, 0]], [[1, 0, 0]])
    assert_close(loss, [np.log(2)])
    assert_close(dx, [[-0.5, 0, 0.5]])


def test_cross_entropy_of_huge_logits(value_and_gradient):
    loss, dx = value_and_gradient(ht.softmaxcrossentropy_op, [[1000, 0], [1e4, 1e4]], [[0, 1], [0, 1]])
    np.testing.assert_allclose(loss, [1000, np.log(2)], rtol=1e-6)
    assert_close(dx, [[1, -1], [0.5, -0.5]])


def test_binary_cross_entropy_of_a_sigmoid_comes_from_the_logit(value_and_gradient):
    loss, dx = value_and_gradient(
        lambda x, y: ht.binarycrossentropy_op(ht.sigmoid_op(x), y), [-50, 50, 50, -200], [1, 0, 1, 1]
    )
    assert_close(loss, [50, 50, 0, 200], 1e-7)
    assert_close(dx, [-1, 1, 0, -1])


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda p, y: ht.binarycrossentropy_op(p[:, 0], y),
        lambda p, y: ht.binarycrossentropy_op(ht.transpose_op(p)[0], y),
        lambda p, y: ht.binarycrossentropy_op(ht.broadcast_shape_op(p[:, 0], (1, 2))[0], y),
        lambda p, y: ht.cond(y[:1], lambda: ht.binarycrossentropy_op(p[:, 0], y), lambda: y),
    ],
    ids=["sliced", "transposed", "broadcast", "in a branch"],
)
def test_the_logit_is_found_behind_moves(loss_of, value_and_gradient):
    loss, dx = value_and_gradient(lambda x, y: loss_of(ht.sigmoid_op(x), y), [[-50, 1], [40, 2]], [1, 0])
    assert_close(loss, [50, 40], 1e-7)
    assert_close(dx, [[-1, 0], [1, 0]])


def test_an_ignored_row_may_hold_anything(value_and_gradient):
    logits = [[0, 0], [NAN, 1], [INF, 0], [-INF, -INF]]
    loss, dx = value_and_gradient(ht.softmaxcrossentropy_sparse_op, logits, [0, -1, -1, -1])
    assert_close(loss, [np.log(2), 0, 0, 0])
    assert_close(dx, [[-0.5, 0.5], [0, 0], [0, 0], [0, 0]])


def test_binary_cross_entropy_is_finite_at_zero_and_one(value_and_gradient):
    loss, dp = value_and_gradient(ht.binarycrossentropy_op, [0, 1, 0, 1], [1, 0, 0, 1])
    assert_close(loss, [100, 100, 0, 0])
    np.testing.assert_allclose(dp, [-1e12, 1e12, 0, 0], rtol=1e-6)


@pytest.mark.parametrize(("function", "low"), [("sigmoid_op", 0), ("tanh_op", -1)])
def test_saturation(function, low, value_and_gradient):
    y, dx = value_and_gradient(getattr(ht, function), [-INF, -1e30, -200, 200, 1e30, INF])
    assert_close(y, [low] * 3 + [1] * 3)
    assert_close(dx, [0] * 6)


def test_small_results_keep_their_relative_accuracy(value_and_gradient):
    tiny, negative = np.float32([1e-20, -1e-10, 1e-5, 1e-3, -0.03, 0.3]), np.float32([-5, -20, -50, -80])
    np.testing.assert_allclose(value_and_gradient(ht.tanh_op, tiny)[0], np.tanh(tiny.astype(float)), rtol=2e-6)
    expected = 1 / (1 + np.exp(-negative.astype(float)))
    np.testing.assert_allclose(value_and_gradient(ht.sigmoid_op, negative)[0], expected, rtol=1e-5)


def test_gradients_at_zero(value_and_gradient):
    assert_equal(value_and_gradient(ht.relu_op, [-1, 0, 1])[1], [0, 0, 1])
    assert_equal(value_and_gradient(lambda x: ht.leaky_relu_op(x, 0.5), [-1, 0, 1])[1], [0.5, 1, 1])
    assert_equal(value_and_gradient(lambda x: x**2, [-1, 0, 1])[1], [-2, 0, 2])


def test_division_and_roots_follow_ieee(value_and_gradient):
    assert_equal(value_and_gradient(ht.div_op, [1, -1, 0], [0, 0, 0])[0], [INF, -INF, NAN])
    assert_equal(value_and_gradient(ht.sqrt_op, [-1, 0, INF])[0], [NAN, 0, INF])
    assert_equal(value_and_gradient(ht.rsqrt_op, [-1, 0, INF])[0], [NAN, INF, 0])


def test_max_pool_gives_ties_to_the_first_maximum(value_and_gradient):
    _, dx = value_and_gradient(lambda x: ht.max_pool2d_op(x, 2, 2, 0, 2), [[[[1, 1, 0, 5], [1, 1, 5, 5]]]])
    assert_equal(dx, [[[[1, 0, 0, 1], [0, 0, 0, 0]]]])


@pytest.mark.parametrize("value", [-3, -INF])
def test_max_pool_ignores_padding(value, value_and_gradient):
    y, dx = value_and_gradient(lambda x: ht.max_pool2d_op(x, 2, 2, 1, 1), [[[[value]]]])
    assert_equal(y, np.full((1, 1, 2, 2), value))
    assert_equal(dx, [[[[4]]]])


def test_where_selects_instead_of_multiplying(value_and_gradient):
    y, dx = value_and_gradient(lambda a, b, condition: ht.where_op(condition, a, b), [1, NAN], [INF, 2], [1, 0])
    assert_equal(y, [1, 2])
    assert_equal(dx, [1, 0])


# Each maps a (1, 1, 2, 18) image with one NaN to a result with this many.
NAN_COUNTS = {
    "relu": (ht.relu_op, 1),
    "leaky_relu": (lambda x: ht.leaky_relu_op(x, 0.1), 1),
    "sigmoid": (ht.sigmoid_op, 1),
    "tanh": (ht.tanh_op, 1),
    "times-zero": (lambda x: x * 0, 1),
    "minus-itself": (lambda x: x - x, 1),
    "over-itself": (lambda x: x / x, 1),
    "sum": (total, 1),
    "softmax": (ht.softmax_op, 18),
    "cross-entropy": (lambda x: ht.softmaxcrossentropy_op(x, ht.oneslike_op(x)), 1),
    "binary-cross-entropy": (lambda x: ht.binarycrossentropy_op(x, ht.oneslike_op(x)), 1),
    "max-pool": (lambda x: ht.max_pool2d_op(x, 2, 2, 0, 2), 1),
    "average-pool": (lambda x: ht.avg_pool2d_op(x, 2, 2, 0, 2), 1),
    "instance-norm": (ht.instance_normalization2d_op, 36),
    "product-with-zeros": (lambda x: x @ ht.init.zeros((18, 3)), 3),
    "convolution-and-relu": (lambda x: ht.relu_op(ht.conv2d_op(x, ht.init.ones((4, 1, 1, 1)))), 4),
}


@pytest.mark.parametrize(("build", "count"), NAN_COUNTS.values(), ids=NAN_COUNTS)
def test_nan_propagates(build, count, ctx, optimize):
    x = ht.Variable("x")
    executor = ht.Executor([build(x)], ctx=ctx, optimize=optimize)
    # First and last in a window, and in both a vector's body and its tail.
    for position in (0, 1, 18, 35):
        value = np.full((1, 1, 2, 18), 0.5, np.float32)
        value.flat[position] = NAN
        assert np.isnan(run(executor, {x: value})[0]).sum() == count


@pytest.mark.parametrize(("shape", "axis"), [((2**22 + 3,), 0), ((2, 2**21), 1), ((2**21, 2), 0), ((2**17, 33), 0)])
def test_long_sums_stay_accurate(shape, axis, ctx, optimize):
    x, tenth = ht.Variable("x"), float(np.float32(0.1))
    nodes = [ht.reduce_sum_op(x, axis), ht.reduce_mean_op(x, axis)]
    sums, means = evaluate(nodes, ctx, {x: np.full(shape, tenth, np.float32)}, optimize=optimize)
    np.testing.assert_allclose(sums, tenth * shape[axis], rtol=1e-5)
    np.testing.assert_allclose(means, tenth, rtol=1e-5)


def test_count_passes_the_point_where_float32_stops_counting(ctx):
    ones = ht.broadcast_shape_op(ht.init.ones((1,)), (2**25,))
    assert_equal(evaluate([ht.reduce_sum_op(ones, 0)], ctx)[0], [2**25])


NORMS = {
    "batch": lambda x: ht.batch_normalization_op(x, ht.init.ones((1,)), ht.init.zeros((1,))),
    "layer": lambda x: ht.layer_normalization_op(x, ht.init.ones((100_003,)), ht.init.zeros((100_003,))),
    "instance": ht.instance_normalization2d_op,
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_variance_survives_a_large_mean(norm, value_and_gradient, rng):
    x = rng.normal(4096, 1, (1, 1, 1, 100_003)).astype(np.float32).astype(np.float64)
    y, _ = value_and_gradient(norm, x, training=True)
    # Float32 holds this mean to 2.4e-4, whereas E[x^2] - E[x]^2 would lose the variance altogether.
    assert_close(y, (x - x.mean()) / np.sqrt(x.var() + 0.01), 2e-4)


def test_mean_of_nothing_is_nan(value_and_gradient):
    y, dx = value_and_gradient(lambda x: ht.reduce_mean_op(x, 0), np.zeros((0, 2)))
    assert_equal(y, [NAN, NAN])
    assert dx.shape == (0, 2)


def test_mixed_precision_promotes(ctx, optimize):
    single, double = ht.Variable("single", value=[[1.0]]), ht.Variable("double", value=[[1e-12]], dtype=np.float64)
    results = evaluate([single + double, ht.matmul_op(single, double)], ctx, optimize=optimize)
    assert [(result.dtype, result.item()) for result in results] == [(np.float64, 1 + 1e-12), (np.float64, 1e-12)]


def test_float16_is_computed_in_float32(ctx, optimize):
    # A float16 accumulator would stop at 2048.
    ones = ht.Variable("ones", value=np.ones((1, 4096)), dtype=np.float16)
    nodes = [total(ones), ht.matmul_op(ones, ones, trans_B=True), ht.tanh_op(ones)]
    results = evaluate(nodes, ctx, optimize=optimize)
    assert [result.dtype for result in results] == [np.float16] * 3
    assert [result.item() for result in results[:2]] == [4096, 4096]
    assert_equal(results[2], np.full((1, 4096), np.tanh(1), np.float16))


def test_float16_variable_trains(ctx, optimize):
    weight = ht.Variable("weight", value=np.array([1.0, 2.0]), dtype=np.float16)
    executor = ht.Executor([ht.optim.SGDOptimizer(0.25).minimize(total(weight * weight))], ctx=ctx, optimize=optimize)
    run(executor)
    trained = executor.state_dict()["weight"]
    assert (trained.dtype, trained.tolist()) == (np.float16, [0.5, 1])


def test_highest_rank(value_and_gradient, rng):
    x = rng.integers(9, size=(2,) * 12)
    y, dx = value_and_gradient(lambda node: ht.transpose_op(node) * node, x)
    assert_equal(y, x.T * x)
    assert_equal(dx, 2 * x.T)
