"""The kernels for grouped convolution and resizing, against the float64 paths, which share no code with them."""

import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run


@pytest.fixture
def choose(seed, monkeypatch):
    """Draws from a list. It has drawn the SIMD level and the count of threads."""
    draw, before = random.Random(seed).choice, ht.get_num_threads()
    monkeypatch.setenv("HETU_SIMD", draw(["baseline", "avx2", "avx512", "avx512"]))
    ht.set_num_threads(draw([1, 2, 3, 7]))
    yield draw
    ht.set_num_threads(before)


def value_and_gradients(function, arrays, dtype, **options):
    """The last array is the gradient of the result."""
    *inputs, gradient = nodes = [ht.Variable(f"x{i}", dtype=dtype) for i in range(len(arrays))]
    y = function(*inputs)
    executor = ht.Executor([y, *ht.gradients(y, inputs, gradient)], ctx=ht.cpu(0), **options)
    # Whatever a kernel fails to write then shows as NaN.
    run(executor, {node: array * np.nan for node, array in zip(nodes, arrays, strict=True)})
    return run(executor, dict(zip(nodes, arrays, strict=True)))


def compare(function, arrays, amp=None):
    results = value_and_gradients(function, arrays, np.float32, amp=amp)
    for result, exact in zip(results, value_and_gradients(function, arrays, np.float64), strict=True):
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(np.isfinite(result), finite)
        result, exact = np.where(finite, result, 0), np.where(finite, exact, 0)
        if amp is None:
            assert_close(result, exact)
        else:
            np.testing.assert_allclose(result, exact, atol=0.02 * abs(exact).max())


@pytest.mark.parametrize("seed", range(120))
def test_grouped_convolution(seed, choose):
    rng = np.random.default_rng(seed)
    channels, outputs = choose([(1, 1)] * 6 + [(1, 2), (2, 1), (4, 4), (3, 5), (8, 8), (1, 20), (19, 3), (24, 40)])
    groups = choose([2, 5, 16, 35, 300] if channels * outputs == 1 else [2, 3, 9])
    kernel = np.array(choose([(3, 3), (3, 3), (1, 1), (2, 2), (5, 5), (7, 7), (1, 19), (4, 1)]))
    stride, dilation = np.array(choose([(1, 1), (1, 1), (2, 2), (1, 3), (5, 2)])), choose([1, 1, 1, 2, 3, 9])
    reach = (kernel - 1) * dilation + 1
    padding = np.array(choose([reach // 2, reach // 2, (0, 0), (1, 4)]))
    more = choose([(0, 0), (6, 6), (9, 14), (0, 130), (3, 60), (37, 3)])
    image, batch = np.maximum(reach - 2 * padding, 1) + more, choose([1, 3])
    shapes = [
        (batch, groups * channels, *image),
        (groups * outputs, channels, *kernel),
        (batch, groups * outputs, *((image + 2 * padding - reach) // stride + 1)),
    ]
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    if seed % 4 == 0:
        arrays[0][-1, 1, -1, -1] = np.inf
    options = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    compare(lambda x, w: ht.conv2d_op(x, w, **options), arrays, choose([None, None, None, "bf16", "fp16"]))


@pytest.mark.parametrize("seed", range(3))
def test_depthwise_convolution_of_images_that_pass_the_cache(seed, choose):
    rng, (stride, dilation) = np.random.default_rng(seed), [(1, 1), (2, 1), (1, 2)][seed]
    shapes = (2, 70, 82, 90), (70, 1, 3, 3), (2, 70, 82 // stride, 90 // stride)
    options = {"padding": dilation, "stride": stride, "dilation": dilation, "groups": 70}
    compare(lambda x, w: ht.conv2d_op(x, w, **options), [rng.standard_normal(shape, np.float32) for shape in shapes])


def test_a_depthwise_filter_gradient_sums_many_like_terms(cpu):
    x, gradient = (ht.init.constant((4, 2, 512, 512), value) for value in (0.1, 0.7))
    filters = ht.init.ones((2, 1, 1, 1))
    (result,) = run(ht.Executor(ht.gradients(ht.conv2d_op(x, filters, groups=2), [filters], gradient), ctx=cpu))
    np.testing.assert_allclose(result, 0.07 * 2**20, rtol=2e-5)


@pytest.mark.parametrize("seed", range(45))
def test_resize(seed, choose):
    rng = np.random.default_rng(seed)
    images = (choose([1, 3]), choose([1, 3, 7, 16, 37]), *choose([(1, 1), (5, 9), (16, 12), (33, 20)]))
    size = choose([(1, 2), (7, 9), (40, 13), (2 * images[2], 2 * images[3]), (images[2], 50)])
    mode = [("nearest",), ("bilinear",), ("bilinear", True)][seed % 3]
    arrays = [rng.standard_normal(shape, np.float32) for shape in (images, (*images[:2], *size))]
    if seed % 4 == 0:
        arrays[0][0, 0, 0, -1] = arrays[1][0, -1, -1, 0] = np.inf
    compare(lambda x: ht.resize_op(x, size, None, *mode), arrays)


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_resize_between_products_in_half_precision(amp, rng):
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((2, 19, 5, 6), (19, 19, 1, 1), (2, 19, 11, 9))]
    compare(lambda x, w: ht.conv2d_op(ht.resize_op(ht.conv2d_op(x, w), (11, 9)), w), arrays, amp)
