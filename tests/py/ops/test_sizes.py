"""Declared shapes with unknown sizes, and sizes as values."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, refused, run
from hetu import static


def test_unknown_sizes_propagate_and_known_ones_are_checked_at_once():
    x = ht.Variable("x", shape=(None, 128))
    y = x @ ht.init.ones((128, 10))
    assert (x.shape, y.shape, y.sum(0).shape, y.mean().shape, y[:100].shape) == (
        (None, 128),
        (None, 10),
        (10,),
        (),
        (None, 10),
    )
    assert (y.ndim, y.dtype, ht.Variable("free").shape, ht.Variable("free").dtype) == (2, np.float32, None, None)
    assert x.reshape(x.size(0), 4, x.size(1) // 4).shape == (None, 4, 32)
    with refused(ValueError, "128", "64"):
        ht.matmul_op(x, ht.init.ones((64, 10)))


def test_a_feed_must_have_the_declared_shape(ctx):
    x, scale = ht.Variable("x", shape=(None, 3)), ht.Variable("scale", shape=())
    executor = ht.Executor([x * scale, scale], ctx=ctx)
    assert [result.shape for result in run(executor, {x: np.ones((5, 3)), scale: 2.0})] == [(5, 3), ()]
    for wrong in np.ones((5, 4)), np.ones(3):
        with pytest.raises(ht.HetuError, match=r'"x".*declared'):
            run(executor, {x: wrong, scale: 2.0})
    with refused(ValueError, "declared"):
        ht.Variable("w", value=np.ones(3), shape=(4,))


def uses_of_sizes(x):
    rows = x.size(0)
    return [
        x.reshape(rows * 2, -1),
        x[: rows // 2, rows % 3 :],
        ht.arange_op(1, rows, dtype="int64"),
        ht.pad_op(x, [[0, 7 - rows], [1, 0]]),
        ht.slice_op(x, [rows - 1, 0], [1, -1]),
        ht.full_op([rows, 2], 3),
        ht.tile_op(x[0], [rows]),
        ht.broadcast_shape_op(x[0], ht.shape_op(x)),
        x.sum() / rows,
    ]


def expected_uses(x):
    n = len(x)
    padded = np.pad(x, [[0, 7 - n], [1, 0]])
    return [
        x.reshape(n * 2, -1),
        x[: n // 2, n % 3 :],
        np.arange(1, n),
        padded,
        x[-1:],
        np.full((n, 2), 3),
        np.tile(x[0], n),
        x[[0] * n],
        x.sum() / n,
    ]


@pytest.mark.parametrize("shape", [None, (None, 4)])
def test_a_size_is_a_value(shape, ctx, tmp_path):
    x = ht.Variable("x", shape=shape)
    executor = ht.Executor(nodes := uses_of_sizes(x), ctx=ctx)
    executor.export(tmp_path / "sizes.hetu", x, nodes)
    model = ht.load_model(tmp_path / "sizes.hetu")
    for rows in (2, 5):
        array = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
        for ours, loaded, expected in zip(run(executor, {x: array}), model(array), expected_uses(array), strict=True):
            assert_equal(ours, expected)
            assert_equal(loaded, expected)


def test_sizes_stay_free_in_onnx(cpu, tmp_path):
    from onnx_helpers import in_onnx_runtime, onnx

    x = ht.Variable("x", shape=(None, 4))
    executor = ht.Executor(nodes := uses_of_sizes(x), ctx=cpu)
    ht.onnx.export(executor, [x], nodes, tmp_path / "sizes.onnx", feed_dict={x: np.ones((3, 4), np.float32)})
    array = np.arange(20, dtype=np.float32).reshape(5, 4)
    for result, expected in zip(
        in_onnx_runtime(onnx.load(tmp_path / "sizes.onnx"), array), expected_uses(array), strict=True
    ):
        assert_equal(result, expected)


def test_a_size_cannot_depend_on_data(ctx):
    x, n = ht.Variable("x"), ht.Variable("count")
    with refused(ValueError, "must follow from shapes", '"count"'):
        evaluate([x.reshape(n, -1)], ctx, {x: np.ones(6), n: [2]})
    with refused(TypeError, "integers"):
        evaluate([x.reshape(x.size(0) / 2, -1)], ctx, {x: np.ones(6)})


def test_a_custom_operator_can_compute_with_unknown_sizes(ctx):
    x = ht.Variable("x", shape=(None, 3))
    doubled = ht.custom_op(lambda a: np.tile(a, (2, 1)), x, shape=lambda shape: (shape[0] * 2, shape[1]))
    head = ht.custom_op(lambda a: a[:2], x, shape=lambda shape: (min(shape[0], 2), shape[1]))
    assert (doubled.shape, head.shape) == ((None, 3), None)
    assert [result.shape for result in evaluate([doubled, head], ctx, {x: np.ones((4, 3))})] == [(8, 3), (2, 3)]


@pytest.mark.parametrize("width", [11, 64, 768])
def test_static_programs_have_the_same_unknown_sizes(width):
    with static.program_guard(static.Program(), static.Program()):
        rows = ht.array_reshape_op(static.data("x", [None]), (-1, width))
        assert (static.nn.fc(rows, 3).shape, rows[:100].shape) == ((-1, 3), (-1, width))
