"""Packed weights, against NumPy on what the manual says of their format."""

import itertools
import random

import numpy as np
import pytest
from safetensors.numpy import load_file

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run
from hetu import nn

BITS = {"int4": 4, "int8": 8, "bf16": 16, "float32": 32}


def unpack(packed, scales, rows, columns):
    """As docs/quantization.md describes it."""
    tiles, groups, bits, _ = packed.shape
    words, values = packed.view(np.uint32), np.zeros((tiles, 16, groups, 32), np.float32)
    for k in range(32):
        shift = k % 4 * 8 + k // 4 % 2 * 4 if bits == 4 else k * bits % 32
        codes = words[:, :, k * bits // 32] >> shift & (2**bits - 1)
        wide = (codes << (32 - bits)).view(np.float32) if bits > 8 else (codes - 2.0 ** (bits - 1)) * scales
        values[..., k] = wide.swapaxes(1, 2)
    return values.reshape(tiles * 16, groups * 32)[:rows, :columns]


def rounded(x, bits):
    x = x.astype(np.float32)
    if bits == 16:
        mantissa, exponent = np.frexp(x)
        return np.ldexp(np.rint(mantissa * 256) / 256, exponent)
    if bits == 32:
        return x
    groups = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    largest = np.maximum(np.abs(groups).max(2, keepdims=True), np.float32(1e-30))
    return (np.rint(groups * (np.float32(127) / largest)) * (largest / 127)).reshape(len(x), -1)[:, : x.shape[1]]


def weights_of(model, name, shape):
    state = model.state_dict()
    return unpack(state[f"{name}.packed"], state[f"{name}.scales"], *shape)


@pytest.fixture
def choose(seed, monkeypatch):
    draw, before = random.Random(seed).choice, ht.get_num_threads()
    monkeypatch.setenv("HETU_SIMD", ["baseline", "avx2", "avx512"][seed % 3])
    ht.set_num_threads(draw([1, 2, 3, 7]))
    yield draw
    ht.set_num_threads(before)


@pytest.mark.parametrize("seed", range(48))
def test_matmul_and_lookup_read_the_packed_form(ctx, seed, choose, rng):
    weights, rounds = list(BITS)[seed // 3 % 4], seed // 12 % 2 == 0
    rows, inner, columns = (
        choose([1, 2, 3, 5, 6, 7, 20, 131]),
        choose([32, 45, 96, 1100]),
        choose([1, 16, 23, 100, 215]),
    )
    transposed = choose([False, True])
    values = rng.standard_normal((columns, inner)).astype(np.float32)
    weight, x, ids = ht.Variable("w", values.T if transposed else values), ht.Variable("x"), ht.Variable("ids")
    table = weight.T if transposed else weight
    outputs = [ht.matmul_op(x, weight, trans_B=not transposed), ht.embedding_lookup_op(table, ids, padding_idx=0)]
    executor = ht.Executor(outputs, ctx=ctx)
    model = executor.quantize([x, ids], outputs, exceptions={weight: weights}, round_inputs=rounds)

    narrow = weights_of(model, "w", values.shape)
    assert np.abs(narrow - values).max() <= {4: 0.2, 8: 0.012, 16: 0.004, 32: 0}[BITS[weights]] * np.abs(values).max()
    inputs, wanted = rng.standard_normal((rows, inner)).astype(np.float32), rng.integers(columns, size=(2, 9))
    product, looked_up = model(inputs, wanted)
    assert_close(product, (rounded(inputs, BITS[weights]) if rounds else inputs).astype(float) @ narrow.T, 1e-5)
    assert_equal(looked_up, narrow[wanted] * (wanted != 0)[..., None])


def test_tiny_weights_keep_their_values(cpu, rng):
    values, x = (rng.standard_normal((16, 64)) * 1e-6).astype(np.float32), ht.Variable("x")
    y = ht.matmul_op(x, ht.Variable("w", values), trans_B=True)
    assert np.abs(weights_of(ht.Executor([y]).quantize([x], [y]), "w", values.shape) - values).max() < 6e-8


def linear_layers(rng, frozen=False):
    first, second = (
        ht.Variable(name, rng.standard_normal(shape) / 8, trainable=not frozen)
        for name, shape in [("first", (64, 96)), ("second", (96, 40))]
    )
    x = ht.Variable("x", shape=(None, 64))
    return x, first, second, ht.tanh_op(x @ first) @ second


@pytest.mark.parametrize("weights", ["int4", "int8", "bf16"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_that_is_not_finite_reaches_only_its_row(ctx, weights, bad, rng):
    x, first, _, _ = linear_layers(rng)
    y = x @ first
    inputs = rng.standard_normal((3, 64)).astype(np.float32)
    inputs[1, 40], inputs[2] = bad, 0
    (result,) = ht.Executor([y], ctx=ctx).quantize([x], [y], weights)(inputs)
    assert np.isfinite(result[0]).all() and not np.isfinite(result[1]).any() and not result[2].any()


def test_a_trained_model_keeps_its_other_state_and_saves_small(ctx, rng, tmp_path):
    x, ids = ht.Variable("x"), ht.Variable("ids")
    layers = nn.Sequential(nn.Linear(128, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128))
    y = layers(x + nn.Embedding(300, 128)(ids))
    executor = ht.Executor([ht.optim.AdamOptimizer(0.01).minimize(((y - 1) ** 2).mean())], ctx=ctx)
    inputs = [rng.standard_normal((20, 128)).astype(np.float32) + 2, rng.integers(300, size=20)]
    for _ in range(20):
        executor.run(feed_dict=dict(zip([x, ids], inputs, strict=True)))
    executor.export(tmp_path / "wide", [x, ids], [y])
    (expected,) = ht.load_model(tmp_path / "wide", ctx)(*inputs)
    for weights, tolerance, share in ("int8", 0.02, 0.3), ("int4", 0.2, 0.22):
        model = executor.quantize([x, ids], [y], weights)
        (found,) = model(*inputs)
        assert_close(found, expected, tolerance)
        model.save(tmp_path / weights)
        assert (tmp_path / weights).stat().st_size < share * (tmp_path / "wide").stat().st_size
        loaded = ht.load_model(tmp_path / weights, ctx)
        assert_equal(loaded(*inputs)[0], found)
        bits = [array.shape[2] for name, array in load_file(tmp_path / weights).items() if name.endswith(".packed")]
        assert sorted(bits) == [BITS[weights], BITS[weights], 8]
    executor.run(feed_dict=dict(zip([x, ids], inputs, strict=True)))
    assert_equal(model(*inputs)[0], found)


def test_packed_weights_stay_in_their_file(cpu, rng, tmp_path):
    x, _, _, y = linear_layers(rng)
    ht.Executor([y]).quantize([x], [y]).save(tmp_path / "mapped")
    model = ht.load_model(tmp_path / "mapped")
    with open("/proc/self/maps") as mappings:
        assert str(tmp_path / "mapped") in mappings.read()
    (before,) = model(np.ones((1, 64)))
    model.save(tmp_path / "mapped")
    assert_equal(model(np.ones((1, 64)))[0], before)
    assert_equal(ht.load_model(tmp_path / "mapped")(np.ones((1, 64)))[0], before)


@pytest.mark.parametrize("rows", [2, 30])
@pytest.mark.parametrize("amp", [None, "bf16"])
def test_adapters_train_over_frozen_narrow_weights(ctx, rows, amp, optimize, rng):
    x, first, second, _ = linear_layers(rng, frozen=True)
    down, up = (
        ht.Variable("down", rng.standard_normal((64, 4)) / 8),
        ht.Variable("up", rng.standard_normal((4, 96)) / 8),
    )
    loss = ((ht.tanh_op(x @ first + x @ down @ up) @ second - 1) ** 2).mean()
    (narrow,) = ht.quantize_frozen([loss], "int4", round_inputs=False)
    feeds = {x: rng.standard_normal((rows, 64))}
    nodes = [narrow, *ht.gradients(narrow, [down, up])]
    executor = ht.Executor(
        {"look": nodes, "train": [narrow, ht.optim.AdamOptimizer(0.02).minimize(narrow)]},
        ctx=ctx,
        amp=amp,
        optimize=optimize,
    )
    assert set(executor.state_dict()) == {
        "down",
        "up",
        "first.packed",
        "first.scales",
        "second.packed",
        "second.scales",
    }

    wide = [
        ht.Variable(name, weights_of(executor, name, shape).T)
        for name, shape in [("first", (96, 64)), ("second", (40, 96))]
    ]
    reference = ((ht.tanh_op(x @ wide[0] + x @ down @ up) @ wide[1] - 1) ** 2).mean()
    expected = evaluate([reference, *ht.gradients(reference, [down, up])], ctx, feeds)
    for ours, theirs in zip(executor.run("look", feed_dict=feeds), expected, strict=True):
        assert_close(ours.asnumpy(), theirs, 0.02 if amp else 1e-5)
    losses = [float(executor.run("train", feed_dict=feeds)[0]) for _ in range(30)]
    assert losses[-1] < 0.6 * losses[0]


def test_wide_weights_are_not_kept(cpu, rng):
    x = hidden = ht.Variable("x")
    for _ in range(12):
        hidden = hidden @ ht.Variable("w", rng.standard_normal((256, 256)), trainable=False)
    (loss,) = ht.quantize_frozen([hidden.sum()])
    plan = ht.Executor(ht.gradients(loss, [x])).explain(feed_dict={x: np.ones((2, 256))})
    assert plan.peak_bytes < 5 * 256 * 256 * 4


@pytest.mark.parametrize(("by_column", "unsigned", "transposed"), list(itertools.product([False, True], repeat=3)))
def test_bytes_times_a_scale_are_not_widened(cpu, by_column, unsigned, transposed, rng):
    values = rng.integers(-128, 128, (200, 90)) + 128 * unsigned
    scales = rng.uniform(0.01, 0.02, 90 if by_column else 1).astype(np.float32)
    zeros = rng.integers(100, 150, scales.shape) * unsigned
    dtype = np.uint8 if unsigned else np.int8
    stored = ht.Variable("w", (values.T if transposed else values).astype(dtype), trainable=False)
    along = (lambda array: array[:, None]) if transposed else (lambda array: array)
    weight = (stored.astype("float32") - along(zeros).astype(np.float32) if unsigned else stored) * along(scales)
    x, inputs = ht.Variable("x"), rng.standard_normal((3, 200)).astype(np.float32)
    executor = ht.Executor([ht.matmul_op(x, weight, trans_B=transposed)])
    assert_close(run(executor, {x: inputs})[0], inputs.astype(float) @ ((values - zeros) * scales), 1e-5)
    plan = executor.explain(feed_dict={x: inputs})
    assert any(step.startswith("packed_matmul") for step in plan.steps)


def test_what_cannot_be_quantized_is_refused(cpu, rng):
    x, first, _, y = linear_layers(rng)
    train = ht.optim.SGDOptimizer(0.1).minimize(y.sum())
    executor = ht.Executor([y, train])
    with refused(TypeError, "'int8'", "int3"):
        executor.quantize([x], [y], "int3")
    with refused(ValueError, "trains the wide weights"):
        executor.quantize([x], [y, train])
    with refused(ValueError, "do not read it"):
        executor.quantize([x], [y], exceptions={ht.init.ones((2,)): None})
    with refused(ValueError, "is no variable"):
        executor.quantize([x], [y], exceptions={y: None})
    executor.load_state_dict({"first": np.full((64, 96), np.nan)}, strict=False)
    with refused(ValueError, '"first"', "not finite"):
        executor.quantize([x], [y])
    assert "first" in executor.quantize([x], [y], exceptions={first: None}).state_dict()
    with refused(ValueError, "starts from an initializer"):
        ht.quantize_frozen([x @ ht.init.ones((64, 64), trainable=False)])


@pytest.mark.parametrize("seed", range(18))
def test_bytes_times_bytes_are_multiplied_as_integers(cpu, seed, choose, rng):
    rows, inner, columns = choose([1, 2, 5, 7, 131]), choose([3, 32, 45, 1100]), choose([1, 16, 23, 100, 215])

    def factor(name, shape, along, fed):
        dtype = choose([np.int8, np.uint8])
        values, zeros = (rng.integers(0, 256, each).astype(dtype) for each in (shape, choose([along, (1, 1)])))
        node = ht.Variable(name, dtype=dtype) if fed else ht.Variable(name, values, trainable=False)
        return node, values, node.astype("float32") - zeros.astype(np.float32), values - zeros.astype(float)

    x, inputs, left, a = factor("x", (rows, inner), (rows, 1), True)
    _, _, right, b = factor("w", (inner, columns), (1, columns), False)
    executor = ht.Executor([left @ right], ctx=cpu)
    assert_close(run(executor, {x: inputs})[0], a @ b, 1e-6)
    assert any(step.startswith("byte_matmul") for step in executor.explain(feed_dict={x: inputs}).steps)
