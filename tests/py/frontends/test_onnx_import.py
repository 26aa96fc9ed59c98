"""Imported graphs: sizes that stay free, training, and what is refused."""

import importlib
import pickle
import sys

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total
from onnx_helpers import in_hetu, in_onnx_runtime, named, onnx, open_session, parse


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def sequence_model():
    """Positions, two heads and a causal mask, all from the shape of the ids."""
    return parse(
        """(int64[B, T] ids, float scale) => (float[B, T, 4] y, int64 length, bool[T, T] seen)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] heads = {2, -1}, float hidden = {-1e9}> {
          shape = Shape(ids)
          length = Gather(shape, one)
          end = Unsqueeze(length, first)
          used = Slice(places, first, end, first)
          rows = Gather(table, ids)
          x = Add(rows, used)
          split = Concat<axis = 0>(shape, heads)
          parts = Reshape(x, split)
          q = Transpose<perm = [0, 2, 1, 3]>(parts)
          k = Transpose<perm = [0, 2, 3, 1]>(parts)
          products = MatMul(q, k)
          scores = Mul(products, scale)
          times = Range(zero, length, one)
          square = Concat<axis = 0>(end, end)
          columns = Expand(times, square)
          lines = Transpose(columns)
          seen = LessOrEqual(columns, lines)
          masked = Where(seen, scores, hidden)
          weights = Softmax(masked)
          mixed = MatMul(weights, q)
          joined = Transpose<perm = [0, 2, 1, 3]>(mixed)
          whole = Shape(x)
          y = Reshape(joined, whole)
        }""",
        table=floats(9, 4),
        places=floats(16, 4),
    )


def test_one_graph_serves_every_size(ctx, optimize, rng):
    model = sequence_model()
    (ids, scale), outputs = ht.onnx.onnx2hetu.from_onnx(model)
    executor = ht.Executor(outputs, ctx=ctx, optimize=optimize)
    for shape in [(1, 1), (3, 7), (2, 16), (3, 7)]:
        feeds = [rng.integers(-9, 9, shape), np.array(0.5, np.float32)]
        for ours, theirs in zip(
            run(executor, {ids: feeds[0], scale: 0.5}), in_onnx_runtime(model, *feeds), strict=True
        ):
            assert ours.dtype == theirs.dtype
            assert_close(ours, theirs)
    with refused(IndexError, -10):
        run(executor, {ids: np.array([[-10]]), scale: 1})
    with refused(ValueError, "ids", "[?,?]"):
        run(executor, {ids: np.array([1, 2]), scale: 1})


def test_fine_tuned_model_goes_back_to_onnx_and_to_a_model_file(ctx, rng, tmp_path):
    model = ht.onnx.import_model(sequence_model(), trainable=lambda name: name != "places")
    (ids, scale), y = model.inputs.values(), model.outputs["y"]
    assert {name: weight.trainable for name, weight in model.weights.items()} == {"table": True, "places": False}
    loss = ht.reduce_mean_op((y - 1) ** 2, [0, 1, 2])
    executor = ht.Executor({"train": [loss, ht.optim.AdamOptimizer(0.1).minimize(loss)], "test": [y]}, ctx=ctx)
    batches = [{ids: rng.integers(9, size=(4, 3 + step % 3)), scale: np.array(0.5, np.float32)} for step in range(30)]
    losses = [float(run(executor, batch, "train")[0]) for batch in batches]
    assert losses[-1] < losses[0] / 2

    ht.onnx.export(executor, model.inputs, {"y": y}, tmp_path / "a.onnx", dynamic_axes={ids: {0: "batch", 1: "length"}})
    executor.export(tmp_path / "a.hetu", [ids, scale], [y])
    feeds = {ids: rng.integers(9, size=(2, 11)), scale: np.array(0.25, np.float32)}
    (expected,) = run(executor, feeds, "test")
    assert_close(in_onnx_runtime(tmp_path / "a.onnx", *feeds.values())[0], expected)
    assert_close(ht.load_model(tmp_path / "a.hetu")(*feeds.values())[0], expected)
    again = ht.onnx.import_model(tmp_path / "a.onnx")
    assert {name: weight.trainable for name, weight in again.weights.items()} == {"table": True, "places": False}


IMAGES = [(2, 4, 9, 8), (1, 4, 6, 11)]
LINES = [(5, 4, 7), (3, 4, 10)]
STEPS = [(5, 2, 3), (1, 4, 3)]
NORM = {name: floats(4, seed=seed) ** 2 for seed, name in enumerate("smbv")}

# The node, its opset, the shapes of x to try, and its initializers. ONNX's node tests have the newest opset alone.
LAYERS = [
    (
        "Conv<pads = [0, 1, 2, 0], strides = [2, 1], group = 2>(x, w, b)",
        9,
        IMAGES,
        {"w": floats(6, 2, 3, 2), "b": floats(6)},
    ),
    ('Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)', 11, IMAGES, {"w": floats(2, 4, 4, 3)}),
    ("Conv<pads = [2, 2], dilations = [2]>(x, w)", 11, LINES, {"w": floats(3, 4, 3)}),
    (
        "Conv<pads = [1, 0, 1, 1, 0, 1], strides = [2, 1, 1], group = 2>(x, w)",
        11,
        [(2, 4, 5, 4, 3)],
        {"w": floats(2, 2, 3, 2, 2)},
    ),
    (
        "ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0]>(x, w)",
        11,
        IMAGES,
        {"w": floats(4, 2, 3, 3)},
    ),
    ("MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, pads = [1, 0, 1, 0]>(x)", 12, IMAGES, {}),
    ("AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", 7, IMAGES, {}),
    ("AveragePool<kernel_shape = [3], strides = [3], ceil_mode = 1>(x)", 19, LINES, {}),
    ("GlobalAveragePool(x)", 7, IMAGES, {}),
    ("BatchNormalization(x, s, b, m, v)", 9, IMAGES, NORM),
    ("InstanceNormalization(x, s, b)", 9, LINES, {"s": floats(4), "b": floats(4, seed=1)}),
    ("LayerNormalization(x, s)", 17, STEPS, {"s": floats(3)}),
    ("Softmax<axis = 2>(x)", 9, IMAGES, {}),
    ("LogSoftmax<axis = 1>(x)", 13, LINES, {}),
    ("Gemm<alpha = 0.5, beta = 2.0, transB = 1>(x, w, b)", 9, [(2, 4), (5, 4)], {"w": floats(3, 4), "b": floats(3)}),
    ("Concat<axis = 1>(x, x, x)", 9, LINES, {}),
    ("Slice<starts = [1, -3], ends = [99, -1], axes = [0, 2]>(x)", 9, LINES, {}),
    ("Pad<pads = [0, 1, 0, 0, 2, -1], value = 1.5>(x)", 9, LINES, {}),
    ("Clip<min = -0.5>(x)", 9, LINES, {}),
    ("ReduceLogSumExp<axes = [-1], keepdims = 0>(x)", 13, LINES, {}),
    ("Flatten<axis = 2>(x)", 9, IMAGES, {}),
    ("Elu(x)", 9, LINES, {}),
    ("Atan(x)", 9, LINES, {}),
    ("Softplus(x)", 9, LINES, {}),
    ("HardSwish(x)", 14, LINES, {}),
    ("Upsample(x, scales)", 9, IMAGES, {"scales": np.float32([1, 1, 2, 3])}),
    (
        'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", scales)',
        13,
        IMAGES,
        {"scales": np.float32([1, 1, 1.7, 1.7])},
    ),
    ('GridSample<padding_mode = "reflection">(x, grid)', 16, IMAGES[1:], {"grid": floats(1, 3, 5, 2)}),
    ('GridSample<mode = "bicubic", align_corners = 1>(x, grid)', 16, IMAGES[1:], {"grid": floats(1, 3, 5, 2)}),
    ('Resize<mode = "linear">(x, scales)', 10, IMAGES, {"scales": np.float32([1, 1, 2, 2])}),
    ('Resize<mode = "cubic">(x, "", scales)', 13, IMAGES, {"scales": np.float32([1, 1, 0.5, 2])}),
    ('Einsum<equation = "...ij,kj">(x, w)', 12, STEPS, {"w": floats(6, 3)}),
    (
        'LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b)',
        14,
        STEPS,
        {"w": floats(2, 8, 3), "r": floats(2, 8, 2), "b": floats(2, 16)},
    ),
    (
        'GRU<hidden_size = 2, linear_before_reset = 1, direction = "reverse">(x, w, r, b)',
        14,
        STEPS,
        {"w": floats(1, 6, 3), "r": floats(1, 6, 2), "b": floats(1, 12)},
    ),
]


each_layer = pytest.mark.parametrize(
    ("node", "opset", "shapes", "weights"), LAYERS, ids=[row[0][:24] for row in LAYERS]
)


def layer_model(node, opset, rank, weights, element="float"):
    return parse(f"({element}[{', '.join('ABCDE'[:rank])}] x) => ({element}[] y) {{ y = {node} }}", opset, **weights)


@each_layer
def test_layer_agrees_with_onnx_runtime_in_and_out(node, opset, shapes, weights, ctx, tmp_path):
    model = layer_model(node, opset, len(shapes[0]), weights)
    x, y = ht.onnx.from_onnx(model)
    executor, path = ht.Executor([y], ctx=ctx), tmp_path / "again.onnx"
    axes = {x: dict(enumerate("ABCDE"[: len(shapes[0])]))}
    ht.onnx.export(executor, [x], [y], path, dynamic_axes=axes, feed_dict={x: floats(*shapes[0])})
    for array in (floats(*shape, seed=1) for shape in shapes):
        (expected,) = in_onnx_runtime(model, array)
        assert_close(run(executor, {x: array})[0], expected, 2e-5)
        assert_close(in_onnx_runtime(path, array)[0], expected, 2e-5)


@each_layer
def test_layer_has_its_gradient(node, opset, shapes, weights, ctx, rng):
    doubles = {name: array if name == "scales" else array.astype(np.float64) for name, array in weights.items()}
    x, y = ht.onnx.from_onnx(layer_model(node, opset, len(shapes[0]), doubles, "double"))
    loss = total(ht.sin_op(y))
    executor = ht.Executor([loss, *ht.gradients(loss, [x])], ctx=ctx)
    array, direction = rng.normal(size=(2, *shapes[0]))
    (behind, _), (_, gradient), (ahead, _) = (run(executor, {x: array + step * direction}) for step in (-1e-6, 0, 1e-6))
    assert_close([np.sum(gradient * direction)], (ahead - behind) / 2e-6, 1e-6)


def test_sequences_of_several_lengths(ctx):
    model = parse(
        """(float[T, B, 3] x, int32[B] n) => (float[] y, float[] h, float[] c) {
          y, h, c = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, "", n) }""",
        w=floats(2, 8, 3),
        r=floats(2, 8, 2),
    )
    feeds = floats(5, 3, 3), np.int32([5, 1, 3])
    for ours, theirs in zip(in_hetu(model, ctx, *feeds), in_onnx_runtime(model, *feeds), strict=True):
        assert_close(ours, theirs)


def test_statistics_and_scales_are_not_trained(ctx):
    text = '(float[N, 4, H, W] x) => (float[] y) { n = BatchNormalization(x, s, b, m, v) y = Resize(n, "", scales) }'
    model = ht.onnx.import_model(parse(text, scales=np.float32([1, 1, 2, 2]), **NORM))
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize(total(model.outputs["y"]))], ctx=ctx)
    run(executor, {model.inputs["x"]: floats(2, 4, 3, 3)})
    state = executor.state_dict()
    assert {name: np.array_equal(state[name], NORM[name]) for name in state} == dict(s=False, b=False, m=True, v=True)


def test_a_tiled_weight_is_regularised_like_any_other(ctx):
    text = "(float[N, 1] x) => (float[] y) { t = Tile(w, counts) y = Mul(t, x) }"
    model = ht.onnx.import_model(parse(text, w=np.ones((2, 1), np.float32), counts=np.int64([2, 1])))
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1, l2reg=1).minimize(total(model.outputs["y"]))], ctx=ctx)
    run(executor, {model.inputs["x"]: np.ones((4, 1))})
    assert_close(executor.state_dict()["w"], [[0.7], [0.7]])


def test_integers_are_exact(ctx):
    model = parse(
        """(int64[N] a, int64[N] b) => (int64[N] product, int64[N] quotient, int64 sum, int32[N] low, int64[N] chosen)
        <int64 large = {9007199254740993}> {
          product = Mul(a, b)
          quotient = Div(a, b)
          sum = ReduceSum<keepdims = 0>(a)
          low = Cast<to = 6>(a)
          more = Greater(a, large)
          chosen = Where(more, a, large)
        }"""
    )
    a, b = np.array([2**53 + 2, -7, 2**60 + 1]), np.array([3, 2, -5])
    expected = [
        a * b,
        [(2**53 + 2) // 3, -3, -((2**60 + 1) // 5)],
        a.sum(),
        a.astype(np.int32),
        np.maximum(a, 2**53 + 1),
    ]
    for result, wanted in zip(in_hetu(model, ctx, a, b), expected, strict=True):
        assert_equal(result, wanted)


def test_branches_follow_data_or_shapes(ctx):
    model = parse(
        """(float[N, M] x) => (float[N, M] y, float[] z) <float zero = {0}, int64[1] one = {1}> {
          sum = ReduceSum<keepdims = 0>(x)
          positive = Greater(sum, zero)
          y = If(positive) <then_branch = a () => (float[N, M] t) { t = Mul(x, w) },
                            else_branch = b () => (float[N, M] e) { e = Neg(x) }>
          width = Shape<start = 1>(x)
          narrow = Equal(width, one)
          z = If(narrow) <then_branch = c () => (float[] t) { t = Squeeze(x, one) },
                          else_branch = d () => (float[] e) { e = Identity(x) }>
        }""",
        w=np.float32([3]),
    )
    for x in (np.float32([[1], [2]]), np.float32([[1, -4]])):
        for ours, theirs in zip(in_hetu(model, ctx, x), in_onnx_runtime(model, x), strict=True):
            assert_equal(ours, theirs)


def test_functions_and_unsorted_nodes(ctx):
    model = parse(
        """(float[N] x) => (float[N] y) { y = my.Leak(half) half = my.Leak<slope = 0.5>(x) }
        <domain: "my", opset_import: ["": 19]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    )
    assert_equal(in_hetu(model, ctx, np.float32([-8, 2]))[0], [-1, 2])


def test_inputs_can_be_nodes_or_fixed(ctx):
    model = parse("(float[N] x, int64[2] sizes) => (float[A, B] y) { y = Reshape(x, sizes) }")
    with refused(ht.onnx.UnsupportedError, "depend on data", "'sizes'"):
        ht.onnx.from_onnx(model)
    with refused(ValueError, "no input 'size'"):
        ht.onnx.from_onnx(model, inputs={"size": [2, -1]})
    source = ht.arange_op(0, 6)
    x, y = ht.onnx.from_onnx(model, inputs={"x": source, "sizes": [2, -1]})
    assert x is source
    assert_equal(evaluate([y], ctx)[0], [[0, 1, 2], [3, 4, 5]])


def test_all_that_is_unsupported_is_listed():
    model = parse(
        """(float[T, B, 3] x, string[1] words) => (float[] y) {
          a = my.Secret(x)
          b = NonZero(a)
          c = LSTM<hidden_size = 1, clip = 2.0, input_forget = 1>(a, w, r)
          d = Relu<shiny = 1>(c)
          e = Resize<mode = "lanczos">(x, "", w)
          f = Cast<to = 14>(d)
          y = Det(d)
        }""",
        w=floats(1, 4, 3),
        r=floats(1, 4, 1),
    )
    with pytest.raises(ht.onnx.UnsupportedError, match="NonZero") as caught:
        ht.onnx.from_onnx(model)
    assert caught.value.problems == [
        *("Cast: the type complex64", "Det", "LSTM: the attribute clip", "LSTM: the attribute input_forget"),
        *("NonZero", "Relu: the attribute shiny", "Resize: mode='lanczos'", "my.Secret", "the type string"),
    ]


def test_external_data(ctx, tmp_path):
    model, ids = sequence_model(), np.array([[1, 2, 8]])
    session = open_session(model)
    expected = session.run(None, named(session, [ids, np.array(1.0)]))[0]
    (tmp_path / "weights").mkdir()
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="weights/all", size_threshold=0)
    assert_close(in_hetu(tmp_path / "a.onnx", ctx, ids, 1)[0], expected)
    with refused(OSError, "weights/all", "path"):
        ht.onnx.from_onnx(onnx.load(tmp_path / "a.onnx", load_external_data=False))


def test_long_chain_does_not_recurse(ctx):
    nodes = " ".join(f"x{i + 1} = Neg(x{i})" for i in range(3000))
    assert_equal(in_hetu(parse(f"(float[N] x0) => (float[N] x3000) {{ {nodes} }}"), ctx, np.float32([2]))[0], [2])


def test_missing_package_names_its_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("hetu.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"\[onnx\].*pip install onnx"):
        importlib.import_module("hetu.onnx")


def test_the_norm_of_a_zero_row_has_a_gradient(ctx):
    x, y = ht.onnx.from_onnx(parse("(float[2, 2] x) => (float[2, 1] y) { y = ReduceL2<axes = [1]>(x) }", opset=13))
    norms, gradient = evaluate([y, *ht.gradients(total(y), [x])], ctx, {x: np.float32([[0, 0], [3, 4]])})
    assert_close(norms, [[0], [5]])
    assert_close(gradient, [[0, 0], [0.6, 0.8]])


def test_the_error_for_shapes_from_data_survives_pickling():
    with pytest.raises(ht.HetuError, match="depend on data") as caught:
        ht.onnx.import_model(parse("(float[4] x, int64[2] sizes) => (float[A, B] y) { y = Reshape(x, sizes) }"))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.names, copy.problems) == (str(caught.value), ["sizes"], caught.value.problems)
