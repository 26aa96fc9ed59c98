"""Convolution kernels are picked by shape, so many shapes are compared with the portable float64 kernels."""

import os
import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, in_new_process, run

SHAPES = 2 * int(os.environ.get("HETU_TEST_GRAPHS", "150"))


def convolution_and_gradients(ctx, dtype, arrays, optimize=True, **options):
    x, filters, gradient = nodes = [ht.Variable(name, dtype=dtype) for name in ("x", "filters", "gradient")]
    y = ht.conv2d_op(x, filters, **options)
    executor = ht.Executor([y, *ht.gradients(y, [x, filters], gradient)], ctx=ctx, optimize=optimize)
    # Whatever a kernel fails to write then shows as NaN.
    run(executor, {node: array * np.nan for node, array in zip(nodes, arrays, strict=True)})
    return run(executor, dict(zip(nodes, arrays, strict=True)))


def compare_with_float64(ctx, rng, images, filters, settings=(True,), *, padding, stride=1, dilation=1, groups=1):
    """`settings` are the values of `optimize` to try."""
    reach = (np.array(filters[2:]) - 1) * dilation + 1
    outputs = (images[0], filters[0], *((np.array(images[2:]) + 2 * padding - reach) // stride + 1))
    arrays = [rng.standard_normal(shape, np.float32) for shape in (images, filters, outputs)]
    options = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    expected = convolution_and_gradients(ht.cpu(0), np.float64, arrays, **options)
    for optimize in settings:
        results = convolution_and_gradients(ctx, np.float32, arrays, optimize, **options)
        for actual, exact in zip(results, expected, strict=True):
            assert np.isfinite(exact).all()
            assert_close(actual, exact)


@pytest.fixture
def set_threads():
    before = ht.get_num_threads()
    yield ht.set_num_threads
    ht.set_num_threads(before)


@pytest.mark.parametrize("seed", range(SHAPES))
def test_float32_convolution_agrees_with_float64(seed, ctx):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    groups = choose([1, 1, 1, 1, 2, 4])
    channels, outputs = choose([1, 2, 3, 5, 8, 12, 16, 33]), choose([1, 3, 8, 12, 16, 33])
    kernel = np.array(choose([(1, 1), (1, 1), (2, 2), (3, 3), (5, 5), (1, 3), (4, 2), (7, 7)]))
    stride, padding = (
        np.array(choose([(1, 1), (2, 2), (3, 3), (1, 2)])),
        np.array(choose([(0, 0), (0, 0), (1, 1), (3, 2)])),
    )
    dilation, batch = choose([1, 1, 1, 2]), choose([1, 2, 5])
    reach = (kernel - 1) * dilation + 1
    image = np.maximum(reach - 2 * padding, 1) + rng.integers(12, size=2)
    images, filters = (batch, groups * channels, *image), (groups * outputs, channels, *kernel)
    options = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    compare_with_float64(ctx, rng, images, filters, (True, False), **options)


@pytest.mark.parametrize("seed", range(SHAPES // 3))
def test_shapes_that_suit_winograd(seed, cpu, set_threads, monkeypatch):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    monkeypatch.setenv("HETU_SIMD", choose(["baseline", "avx2", "avx512"]))
    set_threads(choose([1, 2, 3, 5]))
    channels, outputs = (choose([7, 16, 19, 24, 40, 67, 135]) for _ in range(2))
    kernel = choose([3, 3, 5])
    padding = np.array(choose([(kernel // 2,) * 2, (kernel // 2,) * 2, (0, 0), (0, 1), (kernel + 1, 2)]))
    image = np.maximum(kernel - 2 * padding, 1) + rng.integers(choose([5, 20]), size=2)
    images = (choose([1, 3, 7]), channels, *image)
    compare_with_float64(cpu, rng, images, (outputs, channels, kernel, kernel), padding=padding)


@pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(1, 1, 1), (1, 2, 1), (3, 2, 1), (3, 4, 2), (4, 3, 2)])
def test_direct_kernels_over_many_blocks(kernel, stride, dilation, level, cpu, rng, set_threads, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    set_threads(3)
    options = {"padding": kernel // 2, "stride": stride, "dilation": dilation}
    compare_with_float64(cpu, rng, (3, 37, 23, 26), (83, 37, kernel, kernel), **options)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize(("images", "outputs"), [((2, 512, 8, 8), 32), ((48, 16, 32, 32), 16)], ids=["deep", "long"])
def test_long_sums_stay_accurate(images, outputs, kernel, cpu, rng):
    compare_with_float64(cpu, rng, images, (outputs, images[1], kernel, kernel), padding=kernel // 2)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_pixel_spoils_its_windows_and_at_most_their_tiles(bad, kernel, cpu, rng):
    images, filters = rng.standard_normal((2, 32, 24, 24), np.float32), rng.standard_normal((32, 32, kernel, kernel))
    images[0, 5, 10, 13] = bad
    y = ht.conv2d_op(ht.Variable("x", value=images), ht.Variable("filters", value=filters), padding=kernel // 2)
    spoilt = ~np.isfinite(run(ht.Executor([y], ctx=cpu))[0])

    def around(distance):
        return np.s_[0, :, 10 - distance : 11 + distance, 13 - distance : 14 + distance]

    assert spoilt[around(kernel // 2)].all()
    spoilt[around(4)] = False
    assert not spoilt.any()


def compare_on_two_threads():
    ht.set_num_threads(2)
    compare_with_float64(ht.cpu(0), np.random.default_rng(0), (4, 21, 14, 14), (42, 21, 5, 5), (True, False), padding=2)


def test_fewer_threads_than_were_asked_for(cpu):
    in_new_process(compare_on_two_threads, environment={"OMP_THREAD_LIMIT": "1"})
