"""What the operator table's smooth random samples miss: ties, zeros, NaN, infinities and large integers."""

import operator

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total

SPECIAL = np.array([-np.inf, -7, -2, -0.1, 0, 0.1, 1, 2, 7, 1e30, np.inf, np.nan])
LARGE_INTEGERS = np.array([-(2**63), -(2**53) - 1, -7, -1, 0, 2, 2**24, 2**24 + 1, 2**62, 2**62 + 1, 2**63 - 1])
COMPARISONS = {
    name: getattr(np, name) for name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
}
BINARY = COMPARISONS | {"floor_div": np.floor_divide, "mod": np.mod, "max": np.maximum, "min": np.minimum}


def constant(value):
    value = np.asarray(value)
    return ht.Variable("constant", value=value, trainable=False, dtype=value.dtype)


def value_and_gradient(build, value, ctx):
    x = ht.Variable("x", value=np.asarray(value, np.float32))
    y = build(x)
    return evaluate([y, *ht.gradients(y, [x])], ctx)


def on_every_pair(name, values, ctx):
    a, b = values[:, None], values
    (result,) = evaluate([getattr(ht, f"{name}_op")(constant(a), constant(b))], ctx)
    with np.errstate(all="ignore"):
        return result, BINARY[name](a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BINARY)
def test_special_floats_behave_as_in_numpy(name, dtype, ctx):
    assert_equal(*on_every_pair(name, SPECIAL.astype(dtype), ctx))


@pytest.mark.parametrize("name", COMPARISONS)
def test_integers_compare_exactly(name, ctx):
    assert_equal(*on_every_pair(name, LARGE_INTEGERS, ctx))


@pytest.mark.parametrize("name", ["floor_div", "mod"])
def test_integers_divide_exactly(name, ctx):
    assert_equal(*on_every_pair(name, LARGE_INTEGERS[(LARGE_INTEGERS != 0) & (LARGE_INTEGERS != -(2**63))], ctx))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod])
def test_integer_division_gives_int64(function, ctx):
    ids = np.array([2**24 + 1, -5], np.int32)
    narrow, wide, fraction = evaluate([function(constant(ids), n) for n in (3, 2**40, 2.5)], ctx)
    assert [narrow.dtype, wide.dtype, fraction.dtype] == [np.int64, np.int64, np.float32]
    assert_equal(narrow, function(ids, 3))
    assert_equal(wide, function(ids.astype(np.int64), 2**40))
    assert_equal(fraction, function(ids, 2.5).astype(np.float32))


def test_integers_compare_exactly_with_numbers_and_floats(ctx):
    ids = constant([2**24, 2**24 + 1])
    results = evaluate([ht.equal_op(ids, 2**24 + 1), ht.greater_op(ids, constant(np.float32([2**24])))], ctx)
    assert_equal(results, [[0, 1], [0, 1]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_number_is_rounded_as_the_node_that_it_is_compared_with(dtype, ctx):
    (result,) = evaluate([ht.equal_op(constant(np.array([0.1, 0.2], dtype)), 0.1)], ctx)
    assert result.tolist() == [True, False]


def test_unary_operators_propagate_nan(ctx):
    names = [
        "abs",
        "sign",
        "floor",
        "round",
        "square",
        "reciprocal",
        "exp",
        "log",
        "sin",
        "cos",
        "erf",
        "silu",
        "gelu",
        "fast_gelu",
    ]
    x = constant(np.float32([np.nan, 1]))
    results = evaluate([*(getattr(ht, f"{name}_op")(x) for name in names), ht.clamp_op(x, min=0, max=2)], ctx)
    assert_equal(np.isnan(results), [[True, False]] * len(results))


def test_the_three_gelus_at_minus_one(ctx):
    x = constant([-1.0])
    results = evaluate([ht.gelu_op(x), ht.gelu_op(x, approximate=True), ht.fast_gelu_op(x)], ctx)
    assert_close(np.ravel(results), [-0.158655, -0.158808, -0.154204], 5e-7)


@pytest.mark.parametrize("gelu", [ht.gelu_op, lambda x: ht.gelu_op(x, approximate=True), ht.fast_gelu_op, ht.silu_op])
def test_smooth_rectifiers_saturate(gelu, ctx):
    assert_equal(value_and_gradient(gelu, [-1e4, -200, 0, 200, 1e4], ctx), [[0, 0, 0, 200, 1e4], [0, 0, 0.5, 1, 1]])


@pytest.mark.parametrize(
    ("build", "gradient"),
    [
        (lambda x: ht.max_op(x, 2), [0, 0, 0.5, 1, 1]),
        (lambda x: ht.min_op(x, 2), [1, 1, 0.5, 0, 0]),
        (lambda x: ht.reduce_max_op(x, 0), [0, 0, 0, 0.5, 0.5]),
        (lambda x: ht.reduce_min_op(x, 0), [0.5, 0.5, 0, 0, 0]),
        (lambda x: ht.clamp_op(x, min=0, max=2), [1, 1, 1, 0, 0]),
        (abs, [0, 0, 1, 1, 1]),
        (lambda x: ht.norm_op(x[:2], 0), [0, 0, 0, 0, 0]),
        (lambda x: ht.norm_op(x[:3], 0, 0.5), [0, 0, 1, 0, 0]),
        (lambda x: ht.reduce_mul_op(x, 0), [0, 0, 0, 0, 0]),
        (lambda x: ht.reduce_mul_op(x[1:], 0), [0, 18, 0, 0, 0]),
        (lambda x: x * ht.stop_gradient_op(x), [0, 0, 2, 3, 3]),
        (lambda x: ht.cast_op(x, "float64") * ht.cast_op(x, "int32"), [0, 0, 2, 3, 3]),
    ],
)
def test_gradient_at_ties_and_zeros(build, gradient, ctx):
    assert_close(value_and_gradient(build, [0, 0, 2, 3, 3], ctx)[1], gradient)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(5, 19), (9001, 3), (3, 9001)])
def test_nan_wins_a_reduction(shape, axis, ctx, rng):
    x = rng.normal(size=shape).astype(np.float32)
    x[0, -1] = x[-1, -1] = x[1, 0] = np.nan
    builds = ht.reduce_max_op, ht.reduce_min_op, ht.argmax_op, ht.argmin_op
    results = evaluate([build(constant(x), axis) for build in builds], ctx)
    assert_equal(results, [x.max(axis), x.min(axis), x.argmax(axis), x.argmin(axis)])


def test_extremes_of_nothing_and_of_infinities(ctx):
    empty, lowest = constant(np.zeros((0, 2))), constant(np.full((3, 2), -np.inf))
    results = evaluate([ht.reduce_max_op(empty, 0), ht.reduce_min_op(empty, 0), ht.argmax_op(lowest)], ctx)
    assert_equal(results, [[-np.inf] * 2, [np.inf] * 2, [0, 0]])


def test_log_softmax_is_stable_and_keeps_masks(ctx):
    logits = [[1e4, 1e4, -np.inf], [0, -1e4, -1e4], [-np.inf] * 3, [0, np.nan, 0]]
    (result,) = evaluate([ht.log_softmax_op(constant(np.float32(logits)))], ctx)
    assert_close(result, [[-np.log(2), -np.log(2), -np.inf], [0, -1e4, -1e4], [-np.inf] * 3, [np.nan] * 3], 1e-10)


def test_sparse_cross_entropy_is_stable_and_ignores_rows(ctx):
    logits = [[1e4, 1e4, -np.inf], [0, -1e4, -1e4], [-np.inf] * 3]
    labels = constant([0, 2, -100])
    loss, gradient = value_and_gradient(lambda x: ht.softmaxcrossentropy_sparse_op(x, labels, -100), logits, ctx)
    np.testing.assert_allclose(loss, [np.log(2), 1e4, 0], rtol=1e-6)
    assert_close(gradient, [[-0.5, 0.5, 0], [1, 0, -1], [0, 0, 0]])


def test_a_class_without_probability_or_label_costs_nothing(ctx):
    labels = constant([[0.0, 1]])
    loss, gradient = value_and_gradient(lambda y: ht.crossentropy_op(y, labels), [[0, 1]], ctx)
    assert_equal(loss, [0])
    assert_equal(gradient, [[0, -1]])


def test_bad_label_refuses_the_step(ctx):
    weights, labels = ht.init.zeros((2, 3), name="weights"), ht.Variable("labels")
    loss = total(ht.softmaxcrossentropy_sparse_op(weights, labels))
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(loss)], ctx=ctx)
    with pytest.raises(IndexError, match=r"softmaxcrossentropy_sparse.* 3 is out of range"):
        run(executor, {labels: np.array([0, 3])})
    assert_equal(executor.state_dict()["weights"], np.zeros((2, 3)))


def test_nearest_resize_keeps_integers_exact(ctx):
    labels = LARGE_INTEGERS[-4:].reshape(1, 1, 2, 2)
    doubled, stretched = evaluate([ht.resize_op(constant(labels), n, mode="nearest") for n in (4, 3)], ctx)
    assert_equal(doubled, labels.repeat(2, 2).repeat(2, 3))
    assert_equal(stretched, labels.repeat([2, 1], 2).repeat([2, 1], 3))


def test_full_takes_a_dtype(ctx):
    (result,) = evaluate([ht.full_op([2], 2**40 + 1, dtype=np.int64)], ctx)
    assert_equal(result, [2**40 + 1] * 2)


@pytest.mark.parametrize("build", [ht.sign_op, ht.stop_gradient_op, ht.argmax_op, lambda x: ht.less_op(x, 0)])
def test_operators_without_a_gradient_say_so(build):
    x = ht.init.zeros((3,), name="unreached")
    with refused(ValueError, "unreached"):
        ht.gradients(build(x), [x])
