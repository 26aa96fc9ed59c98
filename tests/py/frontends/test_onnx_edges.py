"""Exported and imported models agree with Hetu at ties and at the edges of domains."""

import math
from fractions import Fraction

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate
from moved_probabilities import MASK, MOVES, fixed, saturating_logits
from onnx_helpers import in_hetu, in_onnx_runtime, onnx, parse

INF = np.inf


def compare_with_export(build, array, ctx, path):
    x = ht.Variable("x")
    ys = build(x)
    executor = ht.Executor(ys, ctx=ctx)
    expected = executor.run(feed_dict={x: array}, convert_to_numpy_ret_vals=True)
    ht.onnx.hetu2onnx.export(executor, [x], ys, path)
    for results in (in_onnx_runtime(path, array), in_hetu(onnx.load(path), ctx, array)):
        for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=f"output {number}")


@pytest.mark.parametrize("name", MOVES)
def test_logits_are_found_behind_moves(name, ctx, rng, tmp_path):
    def build(z):
        p, q = MOVES[name][0](ht.sigmoid_op(z)), MOVES[name][0](ht.softmax_op(z))
        labels = ht.oneslike_op(p) * 0.25
        losses = [
            ht.binarycrossentropy_op(p, labels),
            ht.binarycrossentropy_op(q, labels),
            ht.crossentropy_op(q, labels),
        ]
        return [*losses, ht.log_op(p), ht.log_op(1 - p), ht.log_op(q)]

    compare_with_export(build, saturating_logits(rng), ctx, tmp_path / "m.onnx")


def test_probabilities_of_mixed_origin(ctx, rng, tmp_path):
    def build(z):
        padded = ht.pad_op(ht.softmax_op(z), [[1, 0], [0, 0]], constant_values=0.25)
        p = ht.concatenate_op([ht.where_op(fixed(MASK), ht.sigmoid_op(z), abs(z) / 400), padded])
        return [ht.log_op(p), ht.binarycrossentropy_op(p[:5], ht.oneslike_op(p[:5]))]

    compare_with_export(build, saturating_logits(rng), ctx, tmp_path / "m.onnx")


ELEMENTWISE = "abs sign sqrt rsqrt log exp reciprocal relu erf round floor silu gelu fast_gelu tanh sigmoid"


def test_elementwise_operators_at_the_edges(ctx, tmp_path):
    def build(x):
        return [
            *(getattr(ht, f"{name}_op")(x) for name in ELEMENTWISE.split()),
            *(ht.gelu_op(x, approximate=True), ht.leaky_relu_op(x, 0.1), ht.log_op(x, 0.5)),
            *(ht.clamp_op(x, min=0, max=1), ht.max_op(x, 0), ht.min_op(x, x[::-1]), x**2, x**0.5, x != x[::-1]),
            ht.binarycrossentropy_op(ht.clamp_op(x * 1, min=0, max=1), ht.oneslike_op(x) * 0.25),
            ht.binarycrossentropywithlogits_op(x, ht.oneslike_op(x)),
        ]

    edges = np.float32([-INF, -1e30, -50, -5, -1e-30, 0, 1e-30, 0.5, 1, 2.5, 50, 1e30, INF, np.nan])
    compare_with_export(build, edges, ctx, tmp_path / "m.onnx")


def test_rows_at_the_edges(ctx, tmp_path):
    def build(x):
        classes = fixed(np.array([1, 0, -1, 1, 2, 0]))
        labels = ht.one_hot_op(classes, 3)
        return [
            *(ht.softmax_op(x), ht.log_softmax_op(x), ht.logsumexp_op(x, 1), ht.logsumexp_op(x)),
            *(ht.norm_op(x, 1, p, False) for p in (0.5, 1, 2, 3, INF)),
            *(ht.softmaxcrossentropy_op(x, labels), ht.softmaxcrossentropy_sparse_op(x, classes)),
            *(ht.crossentropy_op(ht.softmax_op(x), labels), ht.crossentropy_sparse_op(ht.softmax_op(x), classes)),
        ]

    rows = [[-INF] * 3, [0, -INF, 0], [0] * 3, [1e30, 2e30, -1e30], [1e-30, 0, 2e-30], [-200, 0, 200]]
    compare_with_export(build, np.float32(rows), ctx, tmp_path / "m.onnx")


def test_imported_logarithms_and_ties(ctx):
    model = ht.onnx.import_model(
        parse("""(float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] d) {
            one = Constant<value = float {1}>()
            p = Sigmoid(x) a = Log(p) rest = Sub(one, p) b = Log(rest) q = Softmax(x) c = Log(q) d = Max(x, one)
        }""")
    )
    x, (a, b, c, d) = model.inputs["x"], model.outputs.values()
    results = evaluate([a, b, c, *ht.gradients(d, [x])], ctx, {x: np.float32([-200, 1, 200])})
    near = -np.log1p(np.exp(-1))
    assert_close(results, [[-200, near, 0], [0, near - 1, -200], [-400, -199, 0], [0, 0.5, 1]])


@pytest.mark.parametrize("factors", [(2, 2), (1, 7), (4, 3)], ids=str)
@pytest.mark.parametrize(
    ("options", "transform"),
    [
        ('nearest_mode = "floor"', "asymmetric"),
        ('nearest_mode = "round_prefer_floor"', "half_pixel"),
        ('nearest_mode = "round_prefer_ceil"', "half_pixel"),
        *(('mode = "linear"', transform) for transform in ("half_pixel", "pytorch_half_pixel", "align_corners")),
    ],
)
def test_images_are_enlarged_by_whole_factors_in_one_step(options, transform, factors, cpu, rng):
    resize = f'Resize<{options}, coordinate_transformation_mode = "{transform}">(x, "", s)'
    model = parse(f"(float[N, 3, H, W] x) => (float[] y) {{ y = {resize} }}", s=np.float32([1, 1, *factors]))
    x = rng.standard_normal((2, 3, 5, 6), np.float32)
    assert_close(in_hetu(model, cpu, x)[0], in_onnx_runtime(model, x)[0])
    imported = ht.onnx.import_model(model)
    plan = ht.Executor([imported.outputs["y"]], ctx=cpu).explain(feed_dict={imported.inputs["x"]: x})
    assert "resize f32" in str(plan)


@pytest.mark.parametrize("given", ["sizes", "scales"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("prefers", ["floor", "ceil"])
def test_nearest_resizing_breaks_its_ties_as_told(prefers, transform, given, ctx):
    options = f'nearest_mode = "round_prefer_{prefers}", coordinate_transformation_mode = "{transform}"'
    inputs = 'x, "", "", s' if given == "sizes" else 'x, "", s'
    for old, new in [(20, 6), (14, 12), (26, 6), (6, 20), (18, 14), (22, 12)]:
        s = np.array([new]) if given == "sizes" else np.float32([new / old])
        model = parse(f"(float[N] x) => (float[M] y) {{ y = Resize<{options}>({inputs}) }}", s=s)
        half = Fraction(1, 2)
        shift = half if transform == "half_pixel" else 0
        places = [(line + shift) * Fraction(old, new) - shift for line in range(new)]
        nearest = [math.floor(x + half) if prefers == "ceil" else math.ceil(x - half) for x in places]
        assert_equal(in_hetu(model, ctx, np.arange(old, dtype=np.float32))[0], np.clip(nearest, 0, old - 1))
