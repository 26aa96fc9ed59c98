"""The distributions of initial values, and what their seed depends on."""

import math

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, in_new_process

SHAPE = (500, 400)
PLAIN = ["zeros", "ones", "constant", "random_uniform", "random_normal", "truncated_normal"]
VARIANCES = {
    "xavier": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
SCALED = [f"{family}_{kind}" for family in VARIANCES for kind in ("normal", "uniform")]


def draw(node, ctx, seed=1):
    return evaluate([node], ctx, seed=seed)[0]


def normal_cdf(z):
    return (1 + math.erf(z / math.sqrt(2))) / 2


def assert_distribution(values, points, probabilities):
    """The share of values below each point is within five standard errors of its probability."""
    for point, probability in zip(points, probabilities, strict=True):
        error = math.sqrt(probability * (1 - probability) / values.size)
        assert abs(np.mean(values < point) - probability) <= 5 * error


def assert_uniform(values, low, high):
    assert np.float32(low) - 1e-7 <= values.min() <= values.max() <= np.float32(high) + 1e-7
    shares = np.array([0.001, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999])
    assert_distribution(values, low + shares * (high - low), shares)


def assert_normal(values, mean, stddev, cut=math.inf):
    points = [z for z in (-3, -1.95, -1, -0.3, 0, 0.3, 1, 1.95, 3) if abs(z) < cut]
    shares = [(normal_cdf(z) - normal_cdf(-cut)) / (1 - 2 * normal_cdf(-cut)) for z in points]
    assert np.abs(values - mean).max() <= cut * stddev * (1 + 1e-6)
    assert_distribution(values, mean + stddev * np.array(points), shares)


@pytest.mark.parametrize("function", PLAIN + SCALED)
def test_returns_a_float32_variable(function, ctx):
    make = getattr(ht.init, function)
    default, named = make((2, 3)), make(shape=[2, 3], name="w", trainable=False, ctx=ctx)
    assert (default.name, default.trainable, default.shape) == (f"{function}_initializer", True, (2, 3))
    assert (named.name, named.trainable, named.shape) == ("w", False, (2, 3))
    value = draw(named, ctx)
    assert (value.shape, value.dtype) == ((2, 3), np.float32)


def test_constants(ctx):
    nodes = [ht.init.zeros((3,)), ht.init.ones((3,)), ht.init.constant((3,)), ht.init.constant((3,), fill_value=2.5)]
    assert_equal(evaluate(nodes, ctx), [[0] * 3, [1] * 3, [0] * 3, [2.5] * 3])


def test_random_uniform(ctx):
    assert_uniform(draw(ht.init.random_uniform(SHAPE), ctx), -1, 1)
    assert_uniform(draw(ht.init.random_uniform(SHAPE, minval=2, maxval=5), ctx), 2, 5)


@pytest.mark.parametrize(("function", "cut"), [("random_normal", math.inf), ("truncated_normal", 2)])
def test_normal(function, cut, ctx):
    make = getattr(ht.init, function)
    assert_normal(draw(make(SHAPE), ctx), 0, 1, cut)
    assert_normal(draw(make(SHAPE, mean=3, stddev=0.5), ctx), 3, 0.5, cut)


@pytest.mark.parametrize(("shape", "fan_in", "fan_out"), [((1000, 200), 200, 1000), ((50, 300, 3, 5), 4500, 750)])
@pytest.mark.parametrize("family", VARIANCES)
def test_variance_follows_the_fans(family, shape, fan_in, fan_out, ctx):
    variance = VARIANCES[family](fan_in, fan_out)
    limit = math.sqrt(3 * variance)
    assert_normal(draw(getattr(ht.init, f"{family}_normal")(shape), ctx), 0, math.sqrt(variance))
    assert_uniform(draw(getattr(ht.init, f"{family}_uniform")(shape), ctx), -limit, limit)


@pytest.mark.parametrize("function", ["random_uniform", "random_normal", "truncated_normal"])
def test_elements_variables_and_seeds_are_independent(function, ctx):
    nodes = [getattr(ht.init, function)((100_000,), name="same") for _ in range(2)]
    streams = [*evaluate(nodes, ctx, seed=1), *evaluate(nodes, ctx, seed=2)]
    streams += [np.roll(streams[0], lag) for lag in (1, 2, 4)]
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 5 / math.sqrt(100_000)


@pytest.mark.parametrize("seed", [0, 7, 2**40 + 7])
def test_seed_fixes_the_values_whatever_else_was_built(seed, ctx):
    def build(unrelated):
        first = ht.init.random_normal((50,))
        for _ in range(unrelated):
            ht.dropout_op(ht.init.random_normal((3,)), 0.5)
        return [first, ht.init.random_uniform((50,))]

    assert_equal(evaluate(build(0), ctx, seed=seed), evaluate(build(3), ctx, seed=seed, optimize=False))


def test_values_do_not_depend_on_fetch_order(ctx):
    nodes = [ht.init.random_normal((50,)) for _ in range(2)]
    assert_equal(evaluate(nodes, ctx, seed=1), evaluate(nodes[::-1], ctx, seed=1)[::-1])


def test_variable_is_drawn_once(ctx):
    executor = ht.Executor([ht.init.random_normal((50,))], ctx=ctx)
    assert_equal(executor.run()[0].asnumpy(), executor.run()[0].asnumpy())


def draws_without_and_with_a_global_seed(device):
    draws = []
    for seed in (None, None, 5, 5, 6):
        if seed is not None:
            ht.set_random_seed(seed)
        draws.append(draw(ht.init.random_normal((8,)), getattr(ht, device)(0), seed=None).tolist())
    return draws


def test_default_seed(device):
    # In a process of its own, because the global seed cannot be unset.
    free, free_again, five, five_again, six = in_new_process(draws_without_and_with_a_global_seed, device)
    assert free != free_again
    assert five == five_again != six
