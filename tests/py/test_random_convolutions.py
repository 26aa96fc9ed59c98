"""A library picks its convolution kernel by shape, so many shapes are compared with the portable float64 kernels."""

import os
import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run

SHAPES = 2 * int(os.environ.get("HETU_TEST_GRAPHS", "150"))


def convolution_and_gradients(ctx, dtype, arrays, **options):
    x, filters, gradient = nodes = [ht.Variable(name, dtype=dtype) for name in ("x", "filters", "gradient")]
    y = ht.conv2d_op(x, filters, **options)
    executor = ht.Executor([y, *ht.gradients(y, [x, filters], gradient)], ctx=ctx)
    # Whatever a kernel fails to write then shows as NaN.
    run(executor, {node: array * np.nan for node, array in zip(nodes, arrays, strict=True)})
    return run(executor, dict(zip(nodes, arrays, strict=True)))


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
    shapes = [
        (batch, groups * channels, *image),
        (groups * outputs, channels, *kernel),
        (batch, groups * outputs, *((image + 2 * padding - reach) // stride + 1)),
    ]
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    options = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}

    expected = convolution_and_gradients(ht.cpu(0), np.float64, arrays, **options)
    for actual, exact in zip(convolution_and_gradients(ctx, np.float32, arrays, **options), expected, strict=True):
        assert np.isfinite(exact).all()
        assert_close(actual, exact)
