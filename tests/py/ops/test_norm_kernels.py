"""The CPU's norms, softmax and cross-entropy, however they are fused, cut among threads and stored."""

from collections import Counter

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate

EPS = 1e-3


@pytest.fixture(params=[("baseline", 2), ("avx2", 1), ("avx512", 1), ("avx512", 5)], ids="{0[0]}-{0[1]}".format)
def machine(request, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", request.param[0])
    before = ht.get_num_threads()
    ht.set_num_threads(request.param[1])
    yield
    ht.set_num_threads(before)


def variables(*arrays):
    return [ht.Variable("v", value=array, dtype=array.dtype) for array in arrays]


def kernels_of(nodes, ctx, shape, **options):
    """How often each kernel writes a tensor of that shape."""
    lines = [line.split() for line in ht.Executor(nodes, ctx=ctx, **options).explain("default", {}).steps]
    return Counter(words[0] for words in lines if words[1].rstrip(",").endswith(f"[{','.join(map(str, shape))}]"))


def training(nodes, weight):
    """The nodes, in a group that uses the statistics of its batch."""
    return [*nodes, ht.optim.SGDOptimizer(0.0).minimize(ht.reduce_sum_op(weight, [0]), var_list=[weight])]


def exact_norm(x, scale, bias, g, mean):
    """y and the gradients of x, scale and bias, where `mean` averages what is normalised together."""
    x = x.astype(np.float64)
    centred = x - mean(x) if bias is not None else x
    inverse = (mean(centred**2) + EPS) ** -0.5
    unit, scaled = centred * inverse, g * scale.astype(np.float64)
    dx = (scaled - (mean(scaled) if bias is not None else 0) - unit * mean(scaled * unit)) * inverse
    axes = tuple(axis for axis in range(x.ndim) if scale.shape[axis] == 1)
    sums = [terms.sum(axes, np.float64).ravel() for terms in (g * unit, g)]
    return [unit * scale + (bias if bias is not None else 0), dx, *sums]


def channel_norm(groups, x, scale, bias):
    if groups is None:
        return ht.batch_normalization_op(x, scale, bias, eps=EPS)
    return ht.group_normalization_op(x, scale, bias, groups, EPS)


@pytest.mark.parametrize(
    ("shape", "groups", "dtype"),
    [((3, 24, 20, 30), 4, np.float32), ((1, 3, 101, 103), 1, np.float32), ((10, 19, 7, 29), 19, np.float32),
     ((2, 530, 53), 5, np.float32), ((3, 6, 2), 2, np.float32), ((2, 10, 31, 33), 2, np.float64),
     ((4, 24, 20, 30), None, np.float32), ((131, 530), None, np.float32), ((3, 1, 97, 101), None, np.float64)],
)  # fmt: skip
def test_norms_of_channels(shape, groups, dtype, machine, cpu, rng):
    def mean(values):
        if groups is None:
            return values.mean((0, *range(2, len(shape))), keepdims=True)
        rows = values.reshape(shape[0], groups, -1)
        return np.broadcast_to(rows.mean(2, keepdims=True), rows.shape).reshape(shape)

    x, g = rng.standard_normal((2, *shape)).astype(dtype)
    scale, bias = rng.standard_normal((2, 1, shape[1], *[1] * (len(shape) - 2))).astype(dtype)
    x += 3 * bias
    *leaves, seed = variables(x, scale.ravel(), bias.ravel(), g)
    y = channel_norm(groups, *leaves)
    results = evaluate([y, *ht.gradients(y, leaves, seed)], cpu, training=True)
    for actual, expected in zip(results, exact_norm(x, scale, bias, g, mean), strict=True):
        assert_close(actual, expected, 1e-5 if dtype == np.float32 else 1e-12)


def test_a_large_mean_costs_a_group_norm_nothing(machine, cpu, rng):
    x = (1e4 + rng.standard_normal((2, 6, 70, 70))).astype(np.float32)
    x[1, :, 0, 0] += 1e3
    (y,) = evaluate([ht.instance_normalization2d_op(*variables(x), 0)], cpu)
    exact = x.astype(np.float64)
    assert_close(y, (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True))


ACTIVATIONS = {
    "relu": ht.relu_op,
    "relu6": lambda y: ht.clamp_op(y, min=0, max=6),
    "clamp": lambda y: ht.clamp_op(y, min=-0.5, max=1),
    "silu": ht.silu_op,
    "gelu": ht.gelu_op,
    "leaky": lambda y: ht.leaky_relu_op(y, 0.1),
    "hardswish": lambda y: y * ht.clamp_op(y + 3, min=0, max=6) / 6,
    "shrink": lambda y: ht.where_op(ht.clamp_op(y, min=-1, max=1) == y, ht.zeroslike_op(y), y),
}


@pytest.mark.parametrize("groups", [None, 3])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_both_passes_take_in_the_activation(activation, groups, machine, cpu, rng):
    shape = (3, 21, 18, 25)
    x, g = rng.standard_normal((2, *shape), np.float32)
    scale, bias = rng.standard_normal((2, shape[1]), np.float32)
    # Whole channels lie on the bounds.
    scale[:4], bias[:4] = 0, (0, 6, -0.5, 1)
    *leaves, seed = variables(x, scale, bias, g)
    z = ACTIVATIONS[activation](channel_norm(groups, *leaves))
    nodes = training([z, *ht.gradients(z, leaves, seed)], leaves[1])
    for actual, expected in zip(evaluate(nodes, cpu)[:4], evaluate(nodes, cpu, optimize=False)[:4], strict=True):
        assert_close(actual, expected)
    kernels = kernels_of(nodes, cpu, shape)
    assert (kernels["normalise"], kernels["normalise_gradient"], kernels["elementwise"]) == (1, 1, 0)
    interpreted = "interpreter" in str(ht.Executor(nodes, ctx=cpu).explain("default", {}))
    assert interpreted == (activation not in ("relu", "relu6", "clamp", "silu"))


@pytest.mark.parametrize(
    "after",
    [
        lambda y, x, dx: [ht.silu_op(y + x)],
        lambda y, x, dx: [ht.silu_op(y), y],
        lambda y, x, dx: [ht.relu_op(y) * x],
        lambda y, x, dx: [ht.relu_op(y), ht.tanh_op(ht.relu_op(y))],
        lambda y, x, dx: [ht.tanh_op(y) + dx],
        lambda y, x, dx: [y + dx],
        lambda y, x, dx: [y * y],
    ],
)
def test_other_readers_still_get_their_values(after, cpu, rng):
    x, g, scale = variables(*rng.standard_normal((2, 2, 6, 5, 7), np.float32), rng.standard_normal(6, np.float32))
    y = channel_norm(2, x, scale, scale)
    outputs = after(y, x, ht.gradients(y, [x], g)[0])
    for nodes in (outputs, outputs + ht.gradients(outputs[0], [x, scale], g)):
        for actual, expected in zip(evaluate(nodes, cpu), evaluate(nodes, cpu, optimize=False), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("shape", [(3, 70, 97), (9, 5001), (4000, 5)])
def test_norms_of_rows_take_in_the_gradient_of_a_residual(shape, centres, machine, cpu, rng):
    x, g = rng.standard_normal((2, *shape), np.float32)
    scale, bias = rng.standard_normal((2, *[1] * (len(shape) - 1), shape[-1]), np.float32)
    *leaves, seed = variables(x, scale.ravel(), bias.ravel(), g)
    leaves = leaves if centres else leaves[:2]
    y = (ht.layer_normalization_op if centres else ht.rms_normalization_op)(*leaves, EPS)
    nodes = [y, *ht.gradients(leaves[0] + y, leaves, seed)]
    exact = exact_norm(x, scale, bias if centres else None, g, lambda values: values.mean(-1, keepdims=True))
    exact[1] += g
    for actual, expected in zip(evaluate(nodes, cpu), exact, strict=False):
        assert_close(actual, expected)
    assert "added_norm_gradient" in str(ht.Executor(nodes, ctx=cpu).explain("default", {}))


HALF_LAYERS = {
    "batch": lambda x, s: ht.clamp_op(channel_norm(None, x, s, s), min=-50, max=50),
    "residual": lambda x, s: ht.tanh_op(channel_norm(None, x, s, s) + x),
    "group": lambda x, s: ht.silu_op(channel_norm(3, x, s, s)),
    "layer": lambda x, s: x + ht.layer_normalization_op(x, s, s),
    "rms": lambda x, s: x + ht.rms_normalization_op(x, s),
    "computed scale": lambda x, s: ht.rms_normalization_op(x, s[None] @ (s[:, None] * s) / 20),
}


@pytest.mark.parametrize(("amp", "tolerance"), [("bf16", 4e-2), ("fp16", 5e-3)])
@pytest.mark.parametrize("layer", HALF_LAYERS)
def test_operands_in_half_precision(layer, amp, tolerance, machine, cpu, rng):
    side = 21
    x, w, scale = variables(*(rng.standard_normal(s, np.float32) for s in [(3, side, 9, side), (side, side), side]))
    (classes,) = variables(rng.integers(-1, side, (3, side, 9)))
    logits = HALF_LAYERS[layer](x @ w, scale) @ (w * 0.05)
    loss = ht.softmaxcrossentropy_sparse_op(logits, classes)
    nodes = [loss, *ht.gradients(loss, [x, w, scale])]
    for actual, expected in zip(
        evaluate(nodes, cpu, training=True, amp=amp), evaluate(nodes, cpu, training=True), strict=True
    ):
        assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()


def logits_with_gaps(shape, rng):
    """In the first row whole pieces are hidden, and the others are far below zero. The last of many is all hidden."""
    x = 4 * rng.standard_normal(shape, np.float32)
    x[0] -= 1000
    x[0, : shape[1] // 2] = -np.inf
    if shape[0] > 1:
        x[-1] = -np.inf
    return x


@pytest.mark.parametrize("shape", [(1, 20011), (3, 6145), (45, 2049), (77, 301), (1003, 7)])
def test_softmax_and_its_relatives(shape, machine, cpu, rng):
    x, g = logits_with_gaps(shape, rng), rng.standard_normal(shape, np.float32)
    classes = rng.integers(shape[1] // 2, shape[1], shape[0])
    classes[1:2] = -1
    logits, seed, row_seed, labels = variables(x, g, g[:, 0].copy(), classes)
    nodes = [ht.softmax_op(logits), ht.log_softmax_op(logits), ht.softmaxcrossentropy_sparse_op(logits, labels)]
    nodes += [ht.gradients(y, [logits], each)[0] for y, each in zip(nodes, [seed, seed, row_seed], strict=True)]

    shown = np.isfinite(x).any(1, keepdims=True)
    exact = np.where(shown, x, 0).astype(np.float64)
    exact -= exact.max(1, keepdims=True)
    logarithms = np.where(shown, exact - np.log(np.exp(exact).sum(1, keepdims=True)), -np.inf)
    p, chosen = np.exp(logarithms), (np.arange(shape[1]) == classes[:, None]) & shown
    expected = [
        p,
        logarithms,
        -np.where(chosen, logarithms, 0).sum(1),
        (g - (g * p).sum(1, keepdims=True)) * p,
        (g - p * g.sum(1, keepdims=True, dtype=np.float64)) * shown,
        (p * chosen.any(1, keepdims=True) - chosen) * g[:, :1],
    ]
    for actual, wanted in zip(evaluate(nodes, cpu), expected, strict=True):
        assert_equal(np.isfinite(actual), np.isfinite(wanted))
        assert_close(np.nan_to_num(actual, neginf=0), np.nan_to_num(wanted, neginf=0))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spoils_all_of_a_long_row(bad, machine, cpu, rng):
    x = logits_with_gaps((2, 9000), rng)
    x[:, -1] = bad
    (logits,) = variables(x)
    for y in evaluate([ht.softmax_op(logits), ht.log_softmax_op(logits)], cpu):
        assert np.isnan(y).all()


def test_the_logits_are_held_once(cpu, rng):
    rows, vocabulary = 512, 4001
    x, w = variables(rng.standard_normal((rows, 8), np.float32), rng.standard_normal((8, vocabulary), np.float32))
    loss = ht.softmaxcrossentropy_sparse_op(x @ w, *variables(rng.integers(vocabulary, size=rows)))
    nodes = [loss, *ht.gradients(loss, [x, w])]
    full, half = (ht.Executor(nodes, ctx=cpu, amp=amp).explain("default", {}) for amp in (None, "bf16"))
    assert full.arena_bytes < 1.5 * rows * vocabulary * 4
    assert f"f32[{rows},{vocabulary}]" not in str(half)


@pytest.mark.parametrize("groups", [None, 4])
def test_the_backward_pass_makes_the_results_of_norms_again(groups, cpu, rng):
    shape, depth = (4, 16, 33, 35), 6
    x, g = variables(*rng.standard_normal((2, *shape), np.float32))
    weights = variables(*(0.2 * rng.standard_normal((16, 16, side, side), np.float32) for side in [1, 3] * depth))
    (scale,) = variables(rng.standard_normal(16, np.float32))
    y = x
    for first, second in zip(weights[::2], weights[1::2], strict=True):
        hidden = ht.silu_op(channel_norm(groups, ht.conv2d_op(y, first), scale, scale))
        y = ht.tanh_op(channel_norm(groups, ht.conv2d_op(hidden, second, 1), scale, scale) + y)
    nodes = training(ht.gradients(y, [x, *weights], g), scale)
    for actual, expected in zip(evaluate(nodes, cpu)[:-1], evaluate(nodes, cpu, optimize=False)[:-1], strict=True):
        assert_close(actual, expected, 1e-4)
    # Each hidden image, and every other sum: it needs the one before.
    assert kernels_of(nodes, cpu, shape)["renormalise"] == depth + depth // 2


@pytest.mark.parametrize("name", ["log_softmax", "rms", "batch"])
def test_a_statistic_of_the_inputs_type_does_not_overwrite_it(name, cpu, rng):
    shape = (3, 8) if name == "batch" else (8, 1)
    x, (scale,) = ht.Variable("x"), variables(rng.standard_normal(shape[-1], np.float32))
    doubled = x * 2
    if name == "log_softmax":
        nodes = [ht.log_softmax_op(doubled)]
    elif name == "rms":
        nodes = [ht.rms_normalization_op(doubled, scale)]
    else:
        nodes = [ht.tanh_op(ht.batch_normalization_op(doubled, scale, scale))]
    feeds = {x: rng.standard_normal(shape, np.float32)}
    assert_close(*(evaluate(nodes, cpu, feeds, training=True, optimize=optimize)[0] for optimize in (True, False)))
