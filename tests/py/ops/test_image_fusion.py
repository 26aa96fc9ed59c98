"""What `fuse_images` joins gives the results of the plain graph, and leaves no step of its own."""

from collections import Counter

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run

IMAGES = (3, 19, 11, 9)
CHANNELS = IMAGES[1]
TOLERANCE = 2e-5  # of a few layers


@pytest.fixture
def weight(rng):
    def make(*shape, scale=1.0):
        return ht.Variable("weight", value=scale * rng.standard_normal(shape, np.float32))

    return make


@pytest.fixture(params=[1, 3, 5], ids="{0}x{0}".format)
def conv(request, weight):
    """Keeps the shape of its images, by the direct method or by Winograd's."""
    side = request.param
    return lambda x: ht.conv2d_op(x, weight(CHANNELS, CHANNELS, side, side, scale=0.2 / side), padding=side // 2)


@pytest.fixture
def norm(weight):
    return lambda x: ht.batch_normalization_op(x, weight(CHANNELS), weight(CHANNELS), momentum=0.5)


def steps_of(executor, name="default"):
    """How often each kernel writes whole images, or pooled ones. A product of their pixels is a convolution."""
    pixels = f"matmul f32[{np.prod(IMAGES) // CHANNELS},{CHANNELS}]"
    images = f"tiled_conv f32[{IMAGES[0]},{CHANNELS},]"
    lines = [line.replace(pixels, images).split() for line in executor.explain(name, {}).steps]
    return Counter(words[0] for words in lines if f"[{IMAGES[0]},{CHANNELS}," in words[1])


def fused_steps(nodes, ctx, training=None):
    """Compares results and state with those of the plain graph."""
    plain, fused = (ht.Executor(nodes, ctx=ctx, optimize=optimize) for optimize in (False, True))
    for actual, expected in zip(run(fused, training=training), run(plain, training=training), strict=True):
        if expected is not None:
            assert_close(actual, expected, TOLERANCE)
    for name, expected in plain.state_dict().items():
        assert_close(fused.state_dict()[name], expected, TOLERANCE)
    return steps_of(fused)


def training_step(y, weight):
    loss = ht.reduce_mean_op(y * weight(*y.shape), [0, 1, 2, 3])
    return [loss, ht.optim.SGDOptimizer(1.0).minimize(loss)]


def test_a_convolution_takes_in_bias_residual_and_relu(conv, weight, cpu):
    x = weight(*IMAGES)
    y = conv(x)
    y = ht.relu_op(y + ht.conv2d_broadcastto_op(weight(CHANNELS), y) + x - weight(1, CHANNELS, 1, 1))
    steps = fused_steps([y], cpu)
    assert (steps["tiled_conv"], steps["elementwise"]) == (1, 0)


@pytest.mark.parametrize(
    "after",
    [
        lambda y, x, bias: ht.relu_op(y) + x,
        lambda y, x, bias: ht.relu_op(y) * bias,
        lambda y, x, bias: (y + x) * bias,
        lambda y, x, bias: bias - y,
        lambda y, x, bias: y + x + x,
        lambda y, x, bias: y + y,
        lambda y, x, bias: ht.relu_op(y) * y,
        lambda y, x, bias: ht.relu_gradient_op(y, x),
        lambda y, x, bias: ht.relu_gradient_op(x, y) + bias,
    ],
)
def test_work_in_another_order_stays_outside(after, conv, norm, weight, cpu):
    x = weight(*IMAGES)
    assert fused_steps([after(conv(x), x, weight(1, CHANNELS, 1, 1))], cpu)["elementwise"] >= 1
    fused_steps([after(norm(x), x, weight(1, CHANNELS, 1, 1))], cpu, training=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_data_gradient_takes_in_accumulation_and_the_relu_before(stride, conv, weight, cpu):
    x = weight(*IMAGES)
    hidden = ht.relu_op(conv(x))
    y = sum(ht.conv2d_op(hidden, weight(8, CHANNELS, side, side), side // 2, stride) for side in (3, 1))
    steps = fused_steps(ht.gradients(y, [x], weight(*y.shape)), cpu)
    assert (steps["tiled_conv"], steps["elementwise"]) == (4, 0)


def test_a_transposed_convolution_takes_in_a_scale(weight, cpu):
    y = ht.conv2d_gradient_of_data_op(weight(8, CHANNELS, 4, 4), weight(3, 8, 5, 6), padding=1, stride=2)
    assert fused_steps([y * weight(1, CHANNELS, 1, 1)], cpu)["elementwise"] == 0


def test_a_residual_block_trains_with_one_pass_after_each_statistic(conv, norm, weight, cpu):
    x = ht.relu_op(conv(weight(*IMAGES)))
    y = conv(ht.relu_op(norm(conv(ht.relu_op(norm(conv(x))))) + x))
    steps = fused_steps(training_step(y, weight), cpu)
    assert (steps["normalise"], steps["batch_norm"]) == (2, 0)
    # The loss and its gradient, and the updates of the images and of the loss's weights.
    assert steps["elementwise"] <= 4


@pytest.mark.parametrize("rows", [3, 700])
def test_batch_norm_of_a_matrix(rows, norm, weight, cpu):
    x = ht.tanh_op(weight(rows, CHANNELS))
    y = ht.relu_op(norm(x) + x)
    fused_steps([y * y, *training_step(ht.array_reshape_op(y, (1, 1, rows, -1)), weight)], cpu)


@pytest.mark.parametrize("outlier", [0, 1])
def test_statistics_do_not_depend_on_which_rows_are_sampled(outlier, cpu, rng, optimize):
    x = 1000 + rng.standard_normal((20_000, 3), np.float32)
    x[outlier] += 1e5
    ones = ht.init.ones((3,))
    y = ht.batch_normalization_op(ht.Variable("x", value=x), ones, ones, eps=0)
    exact = x.astype(np.float64)
    assert_close(evaluate([y], cpu, training=True, optimize=optimize)[0], (exact - exact.mean(0)) / exact.std(0) + 1)


def test_inference_folds_batch_norm_into_weights_that_keep_changing(conv, norm, weight, cpu):
    x = weight(*IMAGES)
    y = ht.relu_op(norm(conv(ht.relu_op(norm(conv(x))))) + x)
    groups = {"train": training_step(y, weight), "infer": [y]}
    plain, fused = (ht.Executor(groups, ctx=cpu, optimize=optimize) for optimize in (False, True))
    for _ in range(2):
        assert_close(run(fused, name="infer")[0], run(plain, name="infer")[0], TOLERANCE)
        run(fused, name="train")
        run(plain, name="train")
    steps = steps_of(fused, "infer")
    assert (steps["tiled_conv"], steps["elementwise"]) == (2, 0)


def test_a_scale_that_is_fed_stays_out_of_the_filter(conv, weight, cpu):
    scale = ht.Variable("scale")
    executor = ht.Executor([conv(weight(*IMAGES)) * scale], ctx=cpu)
    steps = executor.explain("default", {scale: np.ones((1, CHANNELS, 1, 1), np.float32)}).steps
    assert [line.split()[1] for line in steps if line.startswith("elementwise")] == ["f32[3,19,11,9]"]


@pytest.mark.parametrize(("kernel", "padding", "stride"), [(2, 0, 2), (3, 1, 2), (2, 0, 3)])
def test_relu_moves_behind_max_pooling(kernel, padding, stride, ctx, rng):
    values = rng.integers(-3, 2, IMAGES).astype(np.float32)
    values[0, 0, 0, 0] = np.nan
    x = ht.Variable("x", value=values)
    relu = ht.relu_op(x)
    y = ht.max_pool2d_op(relu, kernel, kernel, padding, stride)
    gradient = ht.Variable("gradient", value=rng.integers(1, 9, y.shape).astype(np.float32))
    # The ReLU's own gradient would show that windows without a positive pixel now pick another.
    for targets, moves in [([x], True), ([x, relu], False)]:
        nodes = [y, *ht.gradients(y, targets, gradient)]
        for actual, expected in zip(evaluate(nodes, ctx), evaluate(nodes, ctx, optimize=False), strict=True):
            assert_equal(actual, expected)
        steps = ht.Executor(nodes, ctx=ctx).explain("default", {}).steps
        assert any(line.startswith("elementwise f32[3,19,11,9]") for line in steps) != moves


def test_nan_passes_every_fused_relu(conv, norm, cpu, rng):
    values = rng.standard_normal(IMAGES, np.float32)
    values[1, 2, 3, 4] = np.nan
    x = ht.Variable("x", value=values)
    after_conv, after_norm = evaluate([ht.relu_op(conv(x)), ht.relu_op(norm(x))], cpu, training=True)
    assert np.isnan(after_conv[1, :, 3, 4]).all()
    assert np.isnan(after_norm[:, 2]).all()


@pytest.mark.parametrize(
    ("channels", "side", "method"),
    [(1, 3, "direct"), (32, 1, "matmul"), (32, 3, "Winograd 4x4"), (32, 5, "Winograd 2x2")],
)
def test_winograd_is_for_filters_with_enough_channels(channels, side, method, weight, cpu):
    y = ht.conv2d_op(weight(4, channels, 16, 16), weight(32, channels, side, side), padding=side // 2)
    assert method in str(ht.Executor([y], ctx=cpu).explain("default", {}))
