"""Matrix products in half precision, and the shapes that have kernels of their own."""

import itertools

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, in_new_process, run

# (rows, inner, columns): odd sums, every width of tile, thin sides, and several slabs and blocks each way.
SIZES = [
    (1, 1, 1),
    (7, 0, 20),
    (1, 131, 70),
    (3, 77, 21),
    (5, 70, 300),
    (13, 33, 47),
    (50, 64, 128),
    (70, 131, 3),
    (70, 131, 7),
    (203, 18, 81),
    (101, 1101, 290),
    (10, 9001, 11),
]


def small_integers(rng, *shape):
    """Their sums of products are exact in float32, in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def rounded(x, amp):
    x = np.asarray(x, np.float32)
    if amp != "bf16":
        return x if amp is None else x.astype(np.float16).astype(np.float32)
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.rint(mantissa * 256) / 256, exponent)


def check_products(threads, amp):
    ht.set_num_threads(threads)
    rng = np.random.default_rng(threads)
    for (rows, inner, columns), *flips in itertools.product(SIZES, [False, True], [False, True]):
        shapes = [(rows, inner), (inner, columns), (columns,), (rows, columns)]
        a, b, bias, sign = arrays = [small_integers(rng, *shape) for shape in shapes]
        exact, other = a @ b, rounded(np.outer(sign[:, 0], bias), amp)
        # Only rounding makes integers of these.
        noise = np.float32(1 if amp is None else 1 + 2.0**-13)
        arrays[:2] = [(x.T.copy() if flip else x) * noise for x, flip in zip([a, b], flips, strict=True)]
        nodes = [ht.Variable("x") for _ in arrays]
        product = ht.matmul_op(*nodes[:2], *flips)
        fixed = ht.matmul_op(nodes[0], ht.Variable("b", value=arrays[1]), *flips)
        # What a program makes for a product is stored in half precision, and so is another product.
        stored = ht.matmul_op(-nodes[0], -nodes[1], *flips)
        outer = ht.matmul_op(nodes[3][:, :1], nodes[2][None])
        groups = {
            "plain": ([product], [exact]),
            "packed": ([ht.relu_op(fixed + nodes[2])], [np.maximum(exact + bias, 0)]),
            "stored": ([-stored, ht.matmul_op(-nodes[0], -nodes[1] * 2, *flips)], [-exact, 2 * exact]),
            "gated": ([-ht.relu_gradient_op(outer, product + outer)], [-np.where(other > 0, exact + other, 0)]),
        }
        executor = ht.Executor({name: group[0] for name, group in groups.items()}, ctx=ht.cpu(0), amp=amp)
        for name, (_, values) in groups.items():
            for actual, value in zip(run(executor, dict(zip(nodes, arrays, strict=True)), name), values, strict=True):
                assert_equal(actual, rounded(value, amp))
    return True


@pytest.mark.parametrize(
    ("threads", "level", "amp"),
    [
        (1, None, "bf16"),
        (5, None, "bf16"),
        (2, None, "fp16"),
        (1, None, None),
        (2, "avx2", "bf16"),
        (3, "baseline", "fp16"),
    ],
)
def test_products_are_exact_but_for_their_rounding(threads, level, amp, cpu):
    assert in_new_process(check_products, threads, amp, environment={"HETU_SIMD": level})


@pytest.mark.parametrize("amp", [None, "bf16", "fp16"])
@pytest.mark.parametrize("size", [(4, 4, 4), (5, 3, 19), (1, 70, 50), (27, 65, 27), (53, 20, 70), (3, 0, 2)])
def test_batches_and_their_gradients(size, amp, cpu, rng):
    rows, inner, columns = size
    a, b, seed = (small_integers(rng, 3, 37, *shape) for shape in [(rows, inner), (inner, columns), (rows, columns)])
    nodes = [ht.Variable("x") for _ in range(3)]
    feeds = dict(zip(nodes, [a, b, seed], strict=True))
    y = nodes[0] @ nodes[1]
    results = evaluate([y, *ht.gradients(y, nodes[:2], nodes[2]), nodes[0] @ nodes[1][:, :1]], cpu, feeds, amp=amp)
    for actual, value in zip(
        results, [a @ b, seed @ b.swapaxes(2, 3), a.swapaxes(2, 3) @ seed, a @ b[:, :1]], strict=True
    ):
        assert_equal(actual, rounded(value, amp))


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_the_gradient_of_a_bias_sums_what_the_product_packs(amp, cpu, rng):
    x, w, bias, seed = (small_integers(rng, *shape) for shape in [(1101, 50), (50, 70), (70,), (1101, 70)])
    nodes = [ht.Variable("x", value=value) for value in (x, w, bias, seed)]
    gradients = evaluate(ht.gradients(ht.linear_op(*nodes[:3]), nodes[1:3], nodes[3]), cpu, amp=amp)
    assert_equal(gradients[0], rounded(x.T @ seed, amp))
    assert_equal(gradients[1], seed.sum(0))


@pytest.mark.parametrize("amp", [None, "bf16", "fp16"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rows", [1, 9, 600])
def test_weights_in_half_precision_get_no_float32_copy(rows, dtype, amp, cpu, rng):
    value, x = small_integers(rng, 70, 91), ht.Variable("x")
    y = ht.matmul_op(x, ht.Variable("w", value=value, dtype=dtype, trainable=False), trans_B=True)
    feeds = {x: small_integers(rng, rows, 91)}
    executor = ht.Executor([y], ctx=cpu, amp=amp)
    steps = str(executor.explain(feed_dict=feeds))
    assert not [shape for shape in ("f32[70,91]", "f32[91,70]", "f32[128,92]") if shape in steps]
    assert_equal(run(executor, feeds)[0], rounded(feeds[x] @ value.T, amp))


def test_a_product_rounds_its_weights_as_it_packs_them(cpu):
    x = ht.Variable("x")
    y = ht.tanh_op(x @ ht.init.ones((40, 50))) @ ht.init.ones((50, 60))
    train = ht.optim.SGDOptimizer().minimize(ht.reduce_sum_op(y * y, [0, 1]))
    feeds = {x: np.ones((70, 40), np.float32)}
    assert "copy bf16" not in str(ht.Executor([train], ctx=cpu, amp="bf16").explain(feed_dict=feeds))


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
@pytest.mark.parametrize("flip", [False, True])
def test_what_is_not_finite_reaches_only_its_row_and_column(flip, amp, cpu, rng):
    a, b = rng.uniform(1, 2, (13, 41)).astype(np.float32), rng.uniform(1, 2, (41, 21)).astype(np.float32)
    a[5, 0], a[12, 40], b[40, 3], b[0, 20] = np.inf, np.nan, np.inf, np.nan
    x, y = ht.Variable("x"), ht.Variable("y")
    feeds = {x: a.T.copy(), y: b.T.copy()} if flip else {x: a, y: b}
    (result,) = evaluate([ht.matmul_op(x, y, flip, flip)], cpu, feeds, amp=amp)
    assert_equal(np.isnan(result), np.isnan(a @ b))
    assert_equal(np.isinf(result), np.isinf(a @ b))


@pytest.mark.parametrize(("channels", "outputs"), [(3, 1), (1, 3)])
def test_the_long_sums_of_a_thin_product_stay_accurate(channels, outputs, cpu):
    x, gradient, filters = ht.Variable("x"), ht.Variable("gradient"), ht.init.ones((outputs, channels, 1, 1))
    feeds = {
        x: np.full((4, channels, 512, 512), 0.7, np.float32),
        gradient: np.full((4, outputs, 512, 512), 0.3, np.float32),
    }
    (result,) = evaluate(ht.gradients(ht.conv2d_op(x, filters), [filters], gradient), cpu, feeds)
    np.testing.assert_allclose(result, 0.21 * 2**20, rtol=3e-5)
