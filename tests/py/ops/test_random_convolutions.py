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


@pytest.mark.parametrize("level", ["baseline", "avx512"])
@pytest.mark.parametrize(("kernel", "side", "channels"), [(3, 22, 35), (5, 13, 32), (3, 6, 128)])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -3.4e38, 1e25])
def test_a_bad_pixel_reaches_only_its_own_windows(bad, kernel, side, channels, level, cpu, rng, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    images, filters = (3, channels, side, side), (channels, channels, kernel, kernel)
    for spoilt in (0, 2):
        arrays = [rng.uniform(-0.9, 0.9, shape).astype(np.float32) for shape in (images, filters, images)]
        # An infinite gradient stays clear of the padding, whose zeros only some kernels multiply it by.
        corner = 0 if spoilt == 0 else kernel // 2
        arrays[spoilt][0, 5, corner, corner] = arrays[spoilt][2, channels - 1, side // 2, 3] = bad
        expected = convolution_and_gradients(cpu, np.float64, arrays, padding=kernel // 2)
        results = convolution_and_gradients(cpu, np.float32, arrays, padding=kernel // 2)
        for result, reference in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, reference, rtol=1e-5, atol=1e-3)


def test_a_bad_pixel_passes_the_fused_steps(cpu, rng):
    images, filters = rng.standard_normal((2, 32, 16, 16), np.float32), rng.standard_normal((32, 32, 3, 3)) / 17
    images[1, 3, 7, 9] = np.inf
    x, scale = ht.Variable("x"), ht.Variable("scale", value=rng.uniform(1, 2, (1, 32, 1, 1)))
    y = ht.relu_op(
        ht.conv2d_op(x, ht.Variable("filters", value=filters), padding=1) * scale + 1 / scale + ht.tanh_op(x)
    )
    assert_close(*(run(ht.Executor([y], ctx=cpu, optimize=optimize), {x: images})[0] for optimize in (True, False)))


@pytest.mark.parametrize(
    "reader",
    [
        lambda y, conv: y > 0,
        lambda y, conv: ht.max_pool2d_op(ht.relu_op(y * 2), 2, 2, 0, 2) == 0,
        lambda y, conv: ht.sigmoid_op(y) > 0.5,
        lambda y, conv: conv(ht.clamp_op(y, min=0, max=1)) != 0,
        lambda y, conv: ht.floor_op(y),
        lambda y, conv: y % 2,
        lambda y, conv: y.astype("int32"),
        lambda y, conv: ht.sign_op(y),
        lambda y, conv: ht.where_op(y, 1.0, 2.0),
        lambda y, conv: y.argmax(3),
        lambda y, conv: 1 / (y + 1e-8),
    ],
)
def test_a_convolution_that_is_compared_or_rounded_is_exact(reader, ctx, rng):
    mask, results = np.broadcast_to(rng.random((2, 1, 32, 32)) < 0.03, (2, 16, 32, 32)), []
    for dtype in (np.float32, np.float64):
        x, ones = ht.Variable("x", dtype=dtype), ht.Variable("ones", np.ones((16, 16, 3, 3)), None, False, dtype)

        def conv(images, ones=ones):
            return ht.conv2d_op(images, ones, padding=1)

        results += run(ht.Executor([reader(conv(x), conv)], ctx=ctx), {x: mask})
    np.testing.assert_allclose(*np.float64(results), rtol=1e-6)


@pytest.mark.parametrize("amp", [None, "fp16"])
def test_activations_and_an_accuracy_leave_a_network_to_winograd(amp, cpu):
    x = ht.init.ones((4, 32, 16, 16), trainable=False)
    for activation in (ht.relu_op, lambda y: ht.leaky_relu_op(y, 0.1), lambda y: ht.clamp_op(y, min=0, max=6), abs):
        x = activation(ht.conv2d_op(x, ht.init.ones((32, 32, 3, 3)), padding=1))
    fetches = [x.argmax(1), ht.optim.AdamOptimizer().minimize(x.max(1).mean(), clip_norm=1)]
    steps = ht.Executor(fetches, ctx=cpu, amp=amp).explain("default", {}).steps
    plan = "".join(step for step in steps if step.startswith("tiled_conv"))
    # Of four convolutions and three data gradients, only the last convolution is direct.
    assert (plan.count("by Winograd"), plan.count("by direct")) == (6, 1)


def compare_on_two_threads():
    ht.set_num_threads(2)
    compare_with_float64(ht.cpu(0), np.random.default_rng(0), (4, 21, 14, 14), (42, 21, 5, 5), (True, False), padding=2)


def test_fewer_threads_than_were_asked_for(cpu):
    in_new_process(compare_on_two_threads, environment={"OMP_THREAD_LIMIT": "1"})
