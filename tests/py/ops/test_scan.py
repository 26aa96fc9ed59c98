"""ht.scan, against the same steps unrolled."""

import collections

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total


@pytest.fixture(params=[True, False], ids=["optimised", "plain"])
def options(request, ctx):
    return {"ctx": ctx, "optimize": request.param}


def fixed(value):
    return ht.Variable("fixed", value=value, trainable=False)


def unrolled(length):
    def scan(step, carry, xs, reverse=False):
        ys = [None] * length
        for t in range(length)[:: -1 if reverse else 1]:
            carry, y = step(carry, xs[t] if isinstance(xs, ht.Op) else [x[t] for x in xs])
            ys[t] = y[None]
        return carry, ht.concatenate_op(ys, 0)

    return scan


def elman(scan, h, xs, w):
    def step(h, x):
        h = ht.tanh_op(x + h @ w)
        return h, h

    return scan(step, h, xs)


def backwards_with_two_carries(scan, h, xs, w):
    scale = ht.sigmoid_op(w[0])

    def step(carry, x):
        a, b = carry
        return (b * x[0] * scale, ht.tanh_op(a @ w.T + x[1]) @ w), a.sum(1)

    (a, b), ys = scan(step, (h, h * 2), [xs, xs * xs], reverse=True)
    return a + b, ys


def with_branches(scan, h, xs, w):
    def step(h, x):
        h = ht.cond(x.sum() > 0, lambda: ht.tanh_op(h @ w) * x, lambda: h + x)
        return h, h * h

    return scan(step, h, xs)


def nested(scan, h, xs, w):
    def step(h, x):
        last, rows = ht.scan(lambda c, row: (ht.tanh_op(c @ w + row), c * row), h[:1], x[:, None])
        return h * last, rows

    return scan(step, h, xs)


def with_layers(scan, h, xs, w):
    def step(h, x):
        y = ht.recurrence_op(ht.softmax_op(h + x)[:, None], w, "tanh")[0]
        return y[:, 0], w[0]

    return scan(step, h, xs)


def passing_through(scan, h, xs, w):
    return scan(lambda h, x: (h, x), h + w[0], xs)


def within_a_branch(scan, h, xs, w):
    return ht.cond((h * h).sum() > 0, lambda: list(elman(scan, h, xs, w)), lambda: [h, xs])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "model", [elman, backwards_with_two_carries, with_branches, nested, with_layers, passing_through, within_a_branch]
)
def test_values_and_two_derivatives_are_those_of_the_unrolled_steps(model, dtype, options, rng):
    shapes = {"h": (2, 3), "xs": (4, 2, 3), "w": (3, 3)}
    h, xs = (ht.Variable(name, dtype=dtype) for name in ("h", "xs"))
    w = ht.Variable("w", value=rng.normal(size=shapes["w"]) / 2, dtype=dtype)
    feeds = {node: rng.normal(size=shapes[node.name]) for node in (h, xs)}

    def results(scan):
        last, ys = model(scan, h, xs, w)
        first = ht.gradients(total(ht.sin_op(last)) + total(ys * ys), [h, xs, w])
        second = ht.gradients(sum(total(each * each) for each in first), [h, xs, w])
        return evaluate([last, ys, *first, *second], feeds=feeds, **options)

    for actual, expected in zip(results(ht.scan), results(unrolled(4)), strict=True):
        assert_close(actual, expected)


def test_structures_and_numbers(options):
    pair = collections.namedtuple("pair", "count sum")
    xs = ht.Variable("xs", dtype="float64")
    last, ys = ht.scan(
        lambda c, x: (pair(c.count + 1, c.sum + x["a"]), {"twice": (x["a"] * 2, None)}), pair(0, 0), {"a": xs}
    )
    assert ys["twice"][1] is None
    count, added, twice = evaluate([*last, ys["twice"][0]], feeds={xs: [1.0, 2, 4]}, **options)
    assert (count.dtype, added.dtype) == (np.int64, np.float64)
    assert_equal([count, added], [3, 7])
    assert_equal(twice, [2, 4, 8])
    nothing, squares = ht.scan(lambda _, x: (None, x * x), None, xs)
    power, none = ht.scan(lambda c, _: (c * 2, None), 1, length=10)
    assert (nothing, none) == (None, None)
    results = evaluate([squares, *ht.gradients(squares, [xs]), power], feeds={xs: [3.0]}, **options)
    assert [result.tolist() for result in results] == [[9], [6], 1024]
    _, sums = ht.scan(lambda c, x: (c + x, c + x), 0.0, xs)
    assert_equal(evaluate([sums], feeds={xs: [1.0, 2, 4]}, **options)[0], [1, 3, 7])


def test_types_are_known_before_a_run():
    last, ys = ht.scan(lambda c, x: (c + x, c[0]), ht.init.zeros((2, 3)), ht.Variable("xs", shape=(None, 3)))
    assert (last.shape, ys.shape) == ((2, 3), (None, 3))


def test_any_length_has_the_same_steps(ctx):
    h, xs, w = ht.init.ones((2, 3)), ht.Variable("xs"), ht.init.random_normal((3, 3))
    last, ys = elman(ht.scan, h, xs, w)
    executor = ht.Executor([last, ys, *ht.gradients(total(last) + total(ys), [h, w])], ctx=ctx)
    steps = [len(executor.explain(feed_dict={xs: np.ones((length, 2, 3))}).steps) for length in (3, 3000)]
    assert steps[0] == steps[1]
    last, ys, dh, dw = run(executor, {xs: np.ones((0, 2, 3))})
    assert_equal([last, dh], np.ones((2, 2, 3)))
    assert (ys.shape, dw.any()) == ((0, 2, 3), False)


@pytest.mark.parametrize("amp", [None, "bf16"])
def test_training_sees_each_update(amp, ctx, rng):
    ids, data = ht.Variable("ids", dtype="int64"), rng.integers(50, size=(5, 4))
    table = ht.Variable("table", value=rng.normal(size=(50, 80)))
    w = ht.Variable("w", value=rng.normal(size=(80, 80)) / 9)

    def losses(scan):
        def step(h, row):
            h = ht.tanh_op(ht.embedding_lookup_op(table, row) + h @ transposed)
            return h, h

        transposed = w.T
        loss = (scan(step, ht.full_op((4, 80), 0), ids)[1] ** 2).mean()
        executor = ht.Executor([loss, ht.optim.SGDOptimizer(2).minimize(loss)], ctx=ctx, amp=amp)
        return [run(executor, {ids: data})[0] for _ in range(4)]

    np.testing.assert_allclose(losses(ht.scan), losses(unrolled(5)), rtol=1e-2 if amp else 1e-5)


@pytest.mark.parametrize("reverse", [False, True])
def test_each_step_has_a_mask_of_its_own_which_the_gradient_sees(reverse, options):
    xs = ht.Variable("xs")
    _, ys = ht.scan(lambda _, x: (None, ht.dropout_op(x, 0.5)), None, xs, reverse=reverse)
    executor = ht.Executor([ys, *ht.gradients(ys, [xs])], seed=0, **options)
    runs = [run(executor, {xs: np.ones((5, 64))}, training=True) for _ in range(2)]
    assert len({row.tobytes() for ys, _ in runs for row in ys}) == 10
    for ys, gradient in runs:
        assert_equal(gradient, ys)
    assert_equal(run(executor, {xs: np.ones((5, 64))}, training=False)[0], np.ones((5, 64)))


def test_the_host_is_called_once_in_each_step(options):
    calls, xs, w = [], ht.Variable("xs"), ht.Variable("w", value=[1.0])

    def forward(x):
        calls.append(x.item())
        return x * x

    # Nothing asks for the gradient of xs, so the call needs no backward function.
    last, _ = ht.scan(lambda c, x: (c + ht.custom_op(forward, x) * w, None), 0.0, xs)
    results = evaluate([last, *ht.gradients(last, [w])], feeds={xs: [[1.0], [2]]}, **options)
    assert [result.tolist() for result in results] == [5, [5]]
    assert calls == [1, 2]
    last, _ = ht.scan(lambda c, x: (c + ht.custom_op(np.exp, x, lambda x, y, g: y * g), None), 0.0, xs)
    assert_close(evaluate(ht.gradients(last, [xs]), feeds={xs: [[0.0], [1]]}, **options)[0], np.exp([[0], [1]]))


def test_a_model_file_holds_it(ctx, rng, tmp_path):
    h, xs, w = ht.Variable("h"), ht.Variable("xs"), ht.init.random_normal((3, 3), name="w")
    outputs = [*backwards_with_two_carries(ht.scan, h, xs, w), *nested(ht.scan, h, xs, w)]
    outputs += ht.gradients(outputs[0], [w])
    executor, feeds = ht.Executor(outputs, ctx=ctx), {h: rng.normal(size=(2, 3)), xs: rng.normal(size=(4, 2, 3))}
    expected = run(executor, feeds)
    executor.export(tmp_path / "model", [h, xs], outputs)
    loaded = ht.load_model(tmp_path / "model", ctx=ctx)(*feeds.values())
    for actual, value in zip(loaded, expected, strict=True):
        assert_equal(actual, value)


def test_onnx_refuses_it(ctx, tmp_path):
    pytest.importorskip("onnx")
    xs = ht.Variable("xs", shape=(3, 1))
    last, _ = ht.scan(lambda c, x: (c + x, None), 0.0, xs)
    with pytest.raises(ht.HetuError, match="scan, as at test_scan"):
        ht.onnx.hetu2onnx.export(ht.Executor([last], ctx=ctx), [xs], [last], tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        (lambda c, x: (ht.concatenate_op([c, x]), None), ValueError, ["carry 0", "f32[2]", "f32[4]"]),
        (lambda c, x: (c > x, None), TypeError, ["carry 0", "f32[2]", "bool[2]"]),
        (lambda c, x: (ht.cast_op(c, "float64"), None), TypeError, ["carry 0", "f64[2]"]),
        (lambda c, x: ((c, x), None), ValueError, ["from node into [node, node]"]),
        (lambda c, x: c + x, TypeError, ["a pair"]),
        (lambda c, x: (c, "y"), TypeError, ["what step returns"]),
    ],
)
def test_a_step_that_does_not_fit_is_refused(step, kind, words):
    with refused(kind, *words):
        ht.scan(step, ht.init.zeros((2,)), ht.init.zeros((3, 2)))


def test_other_errors(ctx):
    xs, w = ht.init.zeros((3, 2)), ht.init.zeros((2,))
    with refused(ValueError, "f32[3,2]", "f32[2]", "equally long"):
        ht.scan(lambda c, x: (c, None), 0, [xs, w])
    with refused(ValueError, "first axis"):
        ht.scan(lambda c, x: (c, None), 0, xs.sum())
    with refused(ValueError, "at least one"):
        ht.scan(lambda c, x: (c, None), 0, [])
    _, assigned = ht.scan(lambda c, x: (c, ht.assign_op(w, x)), 0, xs)
    with pytest.raises(ValueError, match="changes state"):
        evaluate([assigned], ctx)


@pytest.mark.parametrize("reported", ["carry", "loss"])
def test_a_carry_that_needs_no_gradient_is_not_differentiated(options, reported):
    """The root of 0 has an infinite derivative, which a seed of zeros would turn into NaN."""
    w, xs = ht.Variable("w", value=np.float32([2, 3])), fixed(np.float32([[0, 0], [3, 4]]))

    def step(carry, x):
        h, energy, norms = carry
        h = h + x * w
        length = ht.sqrt_op((h * h).sum() if reported == "carry" else energy)
        return (h, energy + (x * x).sum(), norms + length), None

    (h, _, norms), _ = ht.scan(step, (fixed(np.zeros(2, np.float32)), 0.0, 0.0), xs)
    loss = h.sum() if reported == "carry" else h.sum() + norms
    (gradient,) = evaluate(ht.gradients(loss, [w]), **options)
    assert_equal(gradient, np.float32([3, 4]))


def test_shared_sums_are_planned_once(ctx):
    w = ht.Variable("w", value=np.float32([1]))

    def step(carry, x):
        v = w
        for _ in range(40):
            v = v + v
        return carry + v * x, None

    last, _ = ht.scan(step, fixed(np.float32([0])), fixed(np.float32([[1], [2]])))
    assert_equal(evaluate(ht.gradients(last, [w]), ctx)[0], np.float32([3 * 2.0**40]))


def test_gradients_within_the_step(ctx):
    w, xs = ht.Variable("w", value=np.float32([3])), fixed(np.float32([[1], [2]]))
    _, slopes = ht.scan(lambda c, x: (c, ht.gradients(w * w * x + c, [w])[0]), w, xs)
    assert_equal(evaluate([slopes], ctx)[0], np.float32([[6], [12]]))
    square = w * w
    with refused(ValueError, '"w"', "before the loop"):
        ht.scan(lambda c, x: (c, ht.gradients(square * x + w, [w])[0]), 0, xs)


def test_flops_count_every_step(ctx):
    w = ht.init.ones((4, 4))
    last, _ = ht.scan(lambda c, _: (c @ w, None), ht.init.ones((3, 4)), length=5)
    assert ht.Executor([last], ctx=ctx).explain().flops == 5 * 2 * 3 * 4 * 4


@pytest.mark.parametrize(("length", "kind"), [(-1, ValueError), (2.5, TypeError)])
def test_a_bad_length_is_named(length, kind):
    with refused(kind, "length"):
        ht.scan(lambda c, _: (c, None), 0, length=length)
