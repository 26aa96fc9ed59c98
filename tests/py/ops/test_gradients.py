"""`gradients` on whole graphs. Each operator's own rule is checked by the operator table."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total

VALUE = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


@pytest.fixture
def x():
    return ht.Variable("x", value=VALUE)


def test_starting_gradient_is_ones(x, ctx):
    assert_equal(evaluate(ht.gradients(x * x, [x]), ctx)[0], 2 * VALUE)


def test_one_node_per_entry_in_order(x, ctx):
    hidden = x * 3
    output = hidden * 5
    results = evaluate(ht.gradients(output_node=output, node_list=[hidden, x, output, x]), ctx)
    for result, expected in zip(results, [5, 15, 1, 15], strict=True):
        assert_equal(result, np.full((2, 3), expected))


def test_several_outputs_add_up(x, ctx):
    outputs = [x * x, total(x)]
    seeds = [ht.Variable("seed", value=value, trainable=False) for value in (VALUE + 1, np.array([10.0]))]
    plain, seeded = evaluate(ht.gradients(outputs, [x]) + ht.gradients(outputs, [x], insert_grad=seeds), ctx)
    assert_equal(plain, 2 * VALUE + 1)
    assert_equal(seeded, 2 * VALUE * (VALUE + 1) + 10)


def test_output_that_feeds_another_output(x, ctx):
    first = x * 3
    assert_equal(evaluate(ht.gradients([first, first * 5], [x]), ctx)[0], np.full((2, 3), 18))


def test_gradient_does_not_flow_through_the_starting_gradient(x, ctx):
    assert_equal(evaluate(ht.gradients(x * 3, [x], insert_grad=x), ctx)[0], 3 * VALUE)


def test_equal_nodes_keep_their_own_gradients(x, ctx, optimize):
    first, second = ht.tanh_op(x), ht.tanh_op(x)
    results = evaluate(ht.gradients(2 * first + 3 * second, [first, second]), ctx, optimize=optimize)
    assert_equal(results, [np.full((2, 3), 2), np.full((2, 3), 3)])


def test_node_that_simplifies_away_keeps_its_own_gradient(x, ctx, optimize):
    same = ht.array_reshape_op(x, (2, 3))
    results = evaluate(ht.gradients(2 * same + 3 * x, [same, x]), ctx, optimize=optimize)
    assert_equal(results, [np.full((2, 3), 2), np.full((2, 3), 5)])


def test_repeated_diamonds_are_not_walked_once_per_path(x, ctx, optimize):
    y = x
    for _ in range(60):
        y = y + y
    assert_equal(evaluate(ht.gradients(y, [x]), ctx, optimize=optimize)[0], np.full((2, 3), 2.0**60))


def test_node_with_many_users(x, ctx, optimize):
    y = sum(x * n for n in range(1000))
    assert_equal(evaluate(ht.gradients(y, [x]), ctx, optimize=optimize)[0], np.full((2, 3), 499500))


def test_broadcast_is_undone_for_each_fed_shape(ctx):
    a, b = ht.Variable("a"), ht.Variable("b")
    executor = ht.Executor(ht.gradients(a * b, [a]), ctx=ctx)
    for expected in (VALUE, VALUE.sum(0), VALUE.sum(1, keepdims=True), VALUE.sum().reshape(1)):
        assert_equal(run(executor, {a: np.ones(expected.shape), b: VALUE})[0], expected)


def test_gradient_has_the_dtype_of_its_node(x, ctx):
    double = ht.Variable("double", value=VALUE, dtype=np.float64)
    results = evaluate(ht.gradients(x * double, [x, double]), ctx)
    assert [result.dtype for result in results] == [np.float32, np.float64]


def test_nodes_with_a_ctx_are_differentiable(x, ctx):
    y = ht.mul_op(ht.relu_op(x, ctx=ctx), x, ctx=ctx)
    assert_equal(evaluate(ht.gradients(y, [x]), ctx)[0], 2 * np.maximum(VALUE, 0))


NO_GRADIENT_TO_SECOND = {
    "unrelated": lambda x, other: x * 2,
    "oneslike": lambda x, other: x + ht.oneslike_op(other),
    "condition": lambda x, other: ht.where_op(other, x, -x),
    "broadcast-target": ht.broadcastto_op,
    "labels": ht.softmaxcrossentropy_op,
    "binary-labels": ht.binarycrossentropy_op,
    "ids": ht.embedding_lookup_op,
    "one-hot": lambda x, other: total(x) + ht.one_hot_op(other, 4),
}


@pytest.mark.parametrize("build", NO_GRADIENT_TO_SECOND.values(), ids=NO_GRADIENT_TO_SECOND)
def test_entry_that_no_gradient_reaches_is_refused_at_once(build, x):
    other = ht.Variable("unreached")
    output = build(x, other)
    with refused(ValueError, "unreached"):
        ht.gradients(output, [x, other])


TWICE_DIFFERENTIABLE = {
    "elementwise": lambda x: ht.tanh_op(x) * ht.sigmoid_op(x) / ht.sqrt_op(x * x + 1) + ht.rsqrt_op(x**2 + 2),
    "relu": lambda x: ht.relu_op(x) ** 3 + ht.leaky_relu_op(x, 0.1) * x,
    "products": lambda x: ht.tanh_op(0.1 * ht.matmul_op(x, x, trans_B=True)) @ x,
    "reductions": lambda x: ht.reduce_mean_op(x * x, 0) * ht.reduce_sum_op(x, 1, keepdims=True),
    "shapes": lambda x: ht.array_reshape_op(ht.concat_op(ht.transpose_op(x), ht.transpose_op(x * x), 1), [-1]) ** 2,
    "slices": lambda x: ht.pad_op(ht.slice_op(x, (0, 1), (2, 2)), [[1, 0]]) * x[::-1] * x[0],
}


@pytest.mark.parametrize("build", TWICE_DIFFERENTIABLE.values(), ids=TWICE_DIFFERENTIABLE)
def test_second_derivative(build, ctx, optimize, rng):
    x, v = ht.Variable("x", dtype=np.float64), ht.Variable("v", dtype=np.float64)
    (gradient,) = ht.gradients(build(x), [x])
    executor = ht.Executor([gradient, *ht.gradients(gradient, [x], insert_grad=v)], ctx=ctx, optimize=optimize)
    direction, step = rng.normal(size=VALUE.shape), 1e-6
    (behind, _), (_, hessian_times_v), (ahead, _) = (
        run(executor, {x: VALUE + offset * direction, v: direction}) for offset in (-step, 0, step)
    )
    assert_close(hessian_times_v, (ahead - behind) / (2 * step), 1e-7)


def critic(images, dtype=np.float32):
    """A score for each 2x8x8 image, through every layer whose gradient is a primitive of its own."""
    rng = np.random.default_rng(1)

    def weights(*shape):
        return ht.Variable("weights", value=rng.normal(0, 0.5, shape), dtype=dtype)

    x = ht.batch_normalization_op(ht.conv2d_op(images, weights(4, 2, 3, 3), 1), 1 + weights(4), weights(4))
    x = ht.max_pool2d_op(ht.leaky_relu_op(x, 0.2), 3, 3, 1, 2)
    x = ht.avg_pool2d_op(
        ht.silu_op(ht.instance_normalization2d_op(ht.conv2d_op(x, weights(4, 4, 3, 3), 1))), 2, 2, 0, 2
    )
    x = ht.layer_normalization_op(ht.array_reshape_op(x, (-1, 16)), 1 + weights(16), weights(16))
    return (x + ht.softmax_op(x)) @ weights(16)


def gradient_penalty(images, dtype=np.float32):
    (slopes,) = ht.gradients(critic(images, dtype), [images])
    return ht.reduce_mean_op((ht.norm_op(slopes, [1, 2, 3], keepdims=False) - 1) ** 2, 0)


def test_gradient_penalty_has_the_right_gradient(ctx, optimize, rng):
    images = ht.Variable("images", dtype=np.float64)
    penalty = gradient_penalty(images, np.float64)
    executor = ht.Executor([penalty, *ht.gradients(penalty, [images])], ctx=ctx, optimize=optimize)
    (start, direction), step = rng.normal(size=(2, 3, 2, 8, 8)), 1e-6
    (behind, _), (_, gradient), (ahead, _) = (
        run(executor, {images: start + offset * direction}, training=True) for offset in (-step, 0, step)
    )
    assert_close([np.sum(gradient * direction)], (ahead - behind) / (2 * step), 1e-7)


def test_gradient_penalty_trains(ctx, rng):
    images = ht.Variable("images")
    penalty = gradient_penalty(images)
    executor = ht.Executor([penalty, ht.optim.AdamOptimizer(0.02).minimize(penalty)], ctx=ctx)
    feeds = {images: rng.normal(size=(4, 2, 8, 8)).astype(np.float32)}
    penalties = [float(run(executor, feeds)[0]) for _ in range(60)]
    assert penalties[-1] < 0.02 * penalties[0]


def test_embedding_gradient_is_row_sparse_and_unmerged(ctx, optimize, rng):
    table, ids, upstream = ht.init.zeros((5, 3)), ht.Variable("ids"), ht.Variable("upstream")
    feeds = {ids: np.array([[4, 1], [1, 0]]), upstream: rng.integers(9, size=(2, 2, 3)).astype(np.float32)}
    gradients = ht.gradients(ht.embedding_lookup_op(table, ids), [table], insert_grad=upstream)
    executor = ht.Executor(gradients, ctx=ctx, optimize=optimize)
    (slices,) = executor.run(feed_dict=feeds)
    run(executor, {ids: np.zeros((2, 2), int), upstream: np.zeros((2, 2, 3), np.float32)})

    dense = np.zeros((5, 3))
    np.add.at(dense, feeds[ids], feeds[upstream])
    assert isinstance(slices, ht.IndexedSlices)
    assert tuple(slices.dense_shape) == (5, 3)
    assert_equal(slices.indices.asnumpy(), feeds[ids])
    assert_equal(slices.values.asnumpy(), feeds[upstream])
    assert_equal(slices.to_dense(), dense)
    assert_equal(run(executor, feeds)[0], dense)


def test_sparse_gradient_meets_others_and_flows_on(x, ctx, optimize):
    ids = ht.Variable("ids")
    looked_up = total(ht.embedding_lookup_op(x, ids))
    (sparse,) = ht.gradients(looked_up, [x])
    nodes = [
        *ht.gradients(looked_up + total(x * x), [x]),
        *ht.gradients(looked_up + 2 * total(ht.embedding_lookup_op(x, ids[:1])), [x]),
        *ht.gradients(ht.embedding_lookup_op(x * x, ids), [x]),
        ht.add_op(sparse, sparse),
        sparse * x,
    ]
    counts = np.array([[0, 0, 0], [2, 2, 2]])
    expected = [counts + 2 * VALUE, 2 * counts, 2 * VALUE * counts, 2 * counts, counts * VALUE]
    assert_equal(evaluate(nodes, ctx, {ids: [1, 1]}, optimize=optimize), expected)
