"""The CPU's vector functions, programs, reductions and copies, at the sizes where they change their method."""

import itertools
import math
import operator

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run

SPECIAL = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5, 1e30, -1e30, 1e-30, 2**24 + 2]


@pytest.fixture(params=[("baseline", 2), ("avx2", 1), ("avx512", 3), ("avx512", 16)], ids=str)
def level(request, cpu, monkeypatch):
    """The CPU, at a SIMD level and with a count of threads."""
    before = ht._core.num_threads()
    monkeypatch.setenv("HETU_SIMD", request.param[0])
    ht.set_num_threads(request.param[1])
    with np.errstate(all="ignore"):
        yield cpu
    ht.set_num_threads(before)


def computed(function, ctx, *arrays, **options):
    nodes = [ht.Variable(f"x{i}", dtype=array.dtype) for i, array in enumerate(arrays)]
    return evaluate(function(*nodes), ctx, dict(zip(nodes, arrays, strict=True)), **options)


def assert_within_ulps(actual, exact, ulps, signs=True):
    wanted = exact.astype(actual.dtype)
    assert_equal(np.isnan(actual), np.isnan(wanted))
    near = (actual == wanted) | (np.abs(actual - exact) <= ulps * np.abs(np.spacing(wanted))) | np.isnan(wanted)
    assert near.all(), (actual[~near], wanted[~near])
    assert not signs or (np.signbit(actual) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_functions_of_float64_are_within_three_ulp(level, rng):
    sizes = np.r_[np.exp(rng.uniform(-745, 709, 3000)), rng.uniform(0, 750, 3000), rng.uniform(0, 3, 3000)]
    x = np.r_[SPECIAL, sizes, -sizes, np.arange(1, 41000, 97) * (np.pi / 2)]
    names = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin, "cos": np.cos, "sqrt": np.sqrt}
    names |= {"floor": np.floor, "round": np.rint, "erf": np.vectorize(math.erf)}
    results = computed(lambda x: [getattr(ht, f"{name}_op")(x) for name in names], level, x)
    for (name, exact), actual in zip(names.items(), results, strict=True):
        wide = x if name == "erf" else x.astype(np.longdouble)
        assert_within_ulps(actual, exact(wide), 0 if name in ("floor", "round") else 3)


def test_a_power_is_within_two_ulp(level, rng):
    a, b = (np.array(side) for side in zip(*itertools.product([*SPECIAL, 1e-42], repeat=2), strict=True))
    bases = np.r_[np.exp(rng.uniform(-100, 88, 4000)), 1 + rng.normal(size=4000) * 1e-3]
    a = np.r_[a, bases, -rng.uniform(0, 9, 999)].astype("f")
    b = np.r_[b, rng.uniform(-110, 95, 8000) / np.log(bases), rng.integers(-30, 30, 999)].astype("f")
    assert_within_ulps(computed(lambda a, b: [a**b], level, a, b)[0], a.astype(float) ** b.astype(float), 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_powers_are_products_with_the_same_special_values(dtype, level, rng):
    x = np.r_[SPECIAL, rng.normal(size=300) * 9].astype(dtype)
    exponents = [1, 3, 4, 7, 8, -1, -2, -3, 1.5, 2.5, -1.5]
    for exponent, actual in zip(exponents, computed(lambda x: [x**p for p in exponents], level, x), strict=True):
        assert_within_ulps(actual, np.power(x.astype(np.longdouble), np.full(x.shape, exponent)), 8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_is_exact(dtype, level, rng):
    special = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype).T
    divisors = (rng.normal(size=9000) * np.exp(rng.uniform(-95, 20, 9000))).astype(dtype)
    # Beside a multiple, the quotient rounds to a whole number. The last thousand are too large to be exact.
    counts = np.r_[rng.integers(-9, 9, 4000), rng.integers(2**23, size=4000), rng.integers(2**60, size=1000)]
    multiples = (divisors * counts).astype(dtype)
    near = np.nextafter(multiples, multiples * rng.integers(3, size=9000).astype(dtype))
    a, b = np.r_[special[0], near], np.r_[special[1], divisors]
    assert_within_ulps(computed(lambda a, b: [a % b], level, a, b)[0], np.mod(a, b), 0, signs=False)


@pytest.mark.parametrize("seed", range(6))
def test_a_program_has_the_bits_of_its_operations_one_by_one(seed, level):
    rng = np.random.default_rng(seed)
    shape = [(5, 700), (130, 24), (3, 2500)][seed % 3]
    arrays = [rng.uniform(1, 2, each).astype("f") for each in [shape, shape, (shape[0], 1), shape[1:], (1,)]]
    operations = [operator.add, operator.sub, operator.mul, operator.mul, operator.mul, operator.truediv]
    choices = [(rng.integers(6), rng.integers(5 + i), 4 + i - rng.integers(3), rng.integers(4)) for i in range(24)]

    def program(*values):
        values = list(values)
        for operation, first, second, kind in choices:
            a, b = [values[first], values[second], 1.25][:: 1 if kind % 2 else -1][kind // 2 :][:2]
            values.append(operations[operation](a, b))
        return values[-1::-5]

    for actual, expected in zip(computed(program, level, *arrays), program(*arrays), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "bool", "uint8"])
@pytest.mark.parametrize("shape", [(1, 3), (3, 1100), (300, 20)])
def test_programs_convert_narrow_operands(dtype, shape, level, rng):
    x = rng.integers(-40, 300, shape).astype("f") * rng.integers(2, size=shape).astype("f") / 1.7

    def program(x):
        narrow = ht.cast_op(ht.cumsum_with_bias_op(x[None], 0, 0)[0], dtype)
        stored = ht.concat_op(narrow, narrow, 1)
        left, right = (ht.cast_op(part, "float32") for part in [narrow, stored[:, shape[1] :]])
        return [ht.cast_op(ht.concat_op(*[ht.cast_op(y, dtype) for y in [left * 0.3 + x, right * left]], 0), "float32")]

    assert_equal(computed(program, level, x)[0], computed(program, level, x, optimize=False)[0])


REDUCED = [
    ((5000, 2), [1]), ((3001, 3), [0]), ((3001, 3), [1]), ((999, 4), [1]), ((700, 15), [0]), ((37, 2500), [0]),
    ((37, 2500), [1]), ((3, 40000), [0, 1]), ((40, 26, 16), [1]), ((17, 9, 130), [0, 2]), ((17, 9, 130), [0]),
    ((16, 5000), [0]), ((6, 20, 7, 33), [1, 3]), ((2, 70001), [1]),
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reductions_alone_and_after_a_chain(dtype, level, rng):
    for shape, axes in REDUCED:
        x, row = rng.normal(size=shape).astype(dtype), rng.normal(size=shape[-1]).astype(dtype)

        def reductions(x, row, axes=axes, rank=x.ndim):
            alone = [ht.reduce_sum_op(x, axes), ht.reduce_max_op(x, axes), ht.norm_op(x, axes, keepdims=False)]
            y, flipped = x * row + 1, ht.transpose_op(x, list(range(rank))[::-1])
            others = [ht.reduce_sum_op(y * y, [0]), ht.reduce_sum_op(flipped * 2, [-1 - axis for axis in axes])]
            return [*alone, ht.reduce_sum_op(y, axes), ht.reduce_min_op(y, axes), y, *others]

        wide, axis = x.astype(float), tuple(axes)
        y = wide * row + 1
        expected = [wide.sum(axis), wide.max(axis), np.sqrt((wide * wide).sum(axis)), y.sum(axis), y.min(axis), y]
        expected += [(y * y).sum(0), 2 * wide.sum(axis).T]
        for actual, wanted in zip(computed(reductions, level, x, row), expected, strict=True):
            assert_close(actual, np.atleast_1d(wanted))


@pytest.mark.parametrize(("shape", "axes"), REDUCED[1::3])
def test_nan_wins_a_maximum(shape, axes, level, rng):
    x = rng.normal(size=shape).astype("f")
    x.ravel()[rng.integers(x.size, size=3)] = np.nan
    for actual in computed(lambda x: [ht.reduce_max_op(x, axes), ht.reduce_max_op(x + 0.0, axes)], level, x):
        np.testing.assert_array_equal(actual, np.atleast_1d(x.max(tuple(axes))))


def test_a_sum_of_products_stores_no_products(cpu):
    a, b = ht.Variable("a"), ht.Variable("b")
    feeds = {a: np.ones((512, 512), "f"), b: np.ones((512, 512), "f")}
    executor = ht.Executor([ht.reduce_sum_op(a * b, 1)], ctx=cpu)
    assert [step.split()[0] for step in executor.explain(feed_dict=feeds).steps] == ["elementwise_reduction"]
    assert_equal(run(executor, feeds)[0], np.full(512, 512))


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "uint8"])
def test_copies_between_any_strides(dtype, level, rng):
    for shape in [(300, 2), (3, 301), (299, 3), (4, 77), (77, 4), (5, 6), (17, 33), (290, 70), (64, 64)]:
        x = rng.integers(256, size=(2, *shape)).astype(dtype)
        keys = [np.s_[..., ::step] for step in [-1, 2, 3, 4, 5, -2]] + [np.s_[..., 1:4], np.s_[:, ::-1]]
        results = computed(lambda x, keys=keys: [ht.transpose_op(x, (0, 2, 1)), *(x[key] for key in keys)], level, x)
        for actual, expected in zip(results, [x.transpose(0, 2, 1), *(x[key] for key in keys)], strict=True):
            assert_equal(actual, expected)


@pytest.mark.parametrize("seed", range(12))
def test_nested_pieces_and_their_gradients(seed, level):
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 9, [(3, 6, 7), (20, 40, 45)][seed % 4 // 3]).astype("f")
    steps = [(rng.integers(6), int(rng.integers(3)), *map(int, rng.integers(3, size=2))) for _ in range(4)]

    def moved(x):
        y = x
        for kind, axis, before, after in steps:
            pads = [[before, after] if each == axis else [0, 0] for each in range(3)]
            if kind < 3:
                y = ht.pad_op(y, pads, ["REFLECT", "SYMMETRIC", "CONSTANT"][kind])
            elif kind == 3:
                y = ht.roll_op(y, [before + 1], [axis])
            else:
                key = np.s_[::-1] if kind == 4 else np.s_[after :: before + 1]
                y = ht.concatenate_op([y[(slice(None),) * axis + (key,)], y], axis)
        return [y, *ht.gradients(y, [x], y * 2 + 1)]

    results = zip(computed(moved, level, x), computed(moved, level, x, optimize=False), strict=True)
    for actual, expected in results:
        assert_equal(actual, expected)


def test_a_mirrored_border_is_one_step(cpu, rng):
    x, array = ht.Variable("x"), rng.normal(size=(2, 5, 6)).astype("f")
    executor = ht.Executor([ht.pad_op(x, [[2, 1], [3, 2]], "REFLECT")], ctx=cpu)
    assert [step.split()[0] for step in executor.explain(feed_dict={x: array}).steps] == ["assemble"]
    assert_equal(run(executor, {x: array})[0], np.pad(array, [[0, 0], [2, 1], [3, 2]], "reflect"))


@pytest.mark.parametrize("level", [("avx2", 1), ("avx512", 3)], ids=str, indirect=True)
@pytest.mark.parametrize("shape", [(2048, 1024), (1999, 1111)])
def test_results_that_are_stored_past_the_cache(shape, level, rng):
    x = rng.random(shape, "f")

    def large(x):
        both = ht.concat_op(x, x[:, :32], 1)
        return [x + 1, (x + 1) * 3, ht.transpose_op(both), both, ht.pad_op(x, [[1, 2], [16, 16]])]

    both = np.c_[x, x[:, :32]]
    expected = [x + 1, (x + 1) * 3, both.T, both, np.pad(x, [[1, 2], [16, 16]])]
    for actual, wanted in zip(computed(large, level, x), expected, strict=True):
        assert np.array_equal(actual, wanted)
