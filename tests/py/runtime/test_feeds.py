"""Whatever holds a feed, and however it is laid out, it reads as a plain copy would."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run

PLAIN = np.arange(35, dtype=np.float32).reshape(5, 7)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def record_field(array):
    """Its strides are not multiples of the element size."""
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


NUMERIC_TYPES = ["float16", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FEEDS = {
    "transposed": PLAIN.T,
    "fortran": np.asfortranarray(PLAIN),
    "reversed": PLAIN[::-1, ::-1],
    "strided": PLAIN[1::2, ::3],
    "broadcast": np.broadcast_to(PLAIN[0], (4, 7)),
    "big-endian": PLAIN.astype(">f4"),
    "big-endian-int64": PLAIN.astype(">i8"),
    "read-only": read_only(PLAIN),
    "unaligned": unaligned(PLAIN),
    "record-field": record_field(PLAIN),
    "list": PLAIN.tolist(),
    "tuple-of-integers": ((1, 2), (3, 4)),
    "bool": PLAIN % 3 == 0,
    **{name: PLAIN.astype(name) for name in NUMERIC_TYPES},
}


def check_feed(feed, plain, ctx, optimize=True):
    x = ht.Variable("x")
    nodes = [x * 0.5, ht.matmul_op(x, x, trans_B=True), ht.reduce_mean_op(x, 0)]
    results = evaluate(nodes, ctx, {x: feed}, optimize=optimize)
    for result, expected in zip(results, [plain * 0.5, plain @ plain.T, plain.mean(0)], strict=True):
        assert result.dtype == np.float32
        assert_close(result, expected)


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_numpy_layouts_and_types(feed, ctx, optimize):
    check_feed(feed, np.array(feed, np.float64), ctx, optimize)


def test_ndarray_from_either_device(ctx):
    x = ht.Variable("x")
    executor = ht.Executor([x + 1], ctx=ctx)
    for rows, source in enumerate([ht.cpu(0), ctx, ht.cpu(0), ctx], start=1):
        assert_equal(run(executor, {x: ht.array(PLAIN[:rows], source)})[0], PLAIN[:rows] + 1)


def test_result_can_be_fed_back(ctx):
    x = ht.Variable("x")
    executor = ht.Executor([ht.transpose_op(x) * 2], ctx=ctx)
    value = PLAIN
    for _ in range(3):
        (value,) = executor.run(feed_dict={x: value})
    assert_equal(value.asnumpy(), PLAIN.T * 8)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("layout", ["transposed", "strided", "float64"])
def test_dlpack_producer(layout, ctx):
    check_feed(OnlyDLPack(FEEDS[layout]), np.array(FEEDS[layout], np.float64), ctx)


def test_torch_tensor(ctx):
    torch = pytest.importorskip("torch")
    check_feed(torch.tensor(PLAIN).t(), PLAIN.T, ctx)


@pytest.mark.parametrize("scalar", [3, 3.0, np.float32(3), np.array(3.0)], ids=repr)
def test_scalar_becomes_one_element(scalar, ctx):
    x = ht.Variable("x")
    assert_equal(evaluate([x * 2], ctx, {x: scalar})[0], [6])


def test_layout_and_type_may_change_between_runs(ctx):
    x = ht.Variable("x")
    executor = ht.Executor([x * 2], ctx=ctx)
    for feed in FEEDS.values():
        assert_equal(run(executor, {x: feed})[0], np.array(feed, np.float64) * 2)


def test_feed_is_never_written_and_is_read_anew(ctx, optimize):
    x = ht.Variable("x")
    executor = ht.Executor([ht.relu_op(-x + 10)], ctx=ctx, optimize=optimize)
    for feed in (PLAIN.copy(), ht.array(PLAIN, ctx)):
        for offset in range(3):
            feed[:] = PLAIN + offset
            assert_equal(run(executor, {x: feed})[0], np.maximum(10 - PLAIN - offset, 0))
            assert_equal(feed, PLAIN + offset)


def test_one_array_for_two_inputs(ctx):
    x, y = ht.Variable("x"), ht.Variable("y")
    executor = ht.Executor([x - 2 * y], ctx=ctx)
    assert_equal(run(executor, {x: PLAIN, y: PLAIN})[0], -PLAIN)
    assert_equal(run(executor, {y: PLAIN + 1, x: PLAIN})[0], -PLAIN - 2)


def test_integers_stay_exact_through_shape_operators(ctx, optimize):
    x, value = ht.Variable("x"), 2**60 + np.arange(6).reshape(2, 3)
    moved = ht.slice_op(ht.transpose_op(ht.concat_op(x, x[::-1], 1)), (1, 0), (4, 2))
    (result,) = evaluate([ht.array_reshape_op(moved, [-1])], ctx, {x: value}, optimize=optimize)
    assert result.dtype == np.int64
    assert_equal(result, np.concatenate([value, value[::-1]], 1).T[1:5].ravel())


def test_bytes_are_widened_for_arithmetic(ctx):
    x, y = ht.Variable("x"), ht.Variable("y")
    quotient, product = evaluate([x / y, x * x], ctx, {x: np.array([200], np.uint8), y: np.array([16], np.uint8)})
    assert (quotient.dtype, product.dtype) == (np.float32, np.int64)
    assert (quotient.tolist(), product.tolist()) == ([12.5], [40000])


def test_declared_dtype_converts_the_feed(ctx):
    double, single = ht.Variable("double", dtype=np.float64), ht.Variable("single", dtype=np.float32)
    results = evaluate([double, single], ctx, {double: [0.1], single: np.array([3])})
    assert [(result.dtype, result.tolist()) for result in results] == [(np.float64, [0.1]), (np.float32, [3])]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_sparse_matrices_of_changing_density(layout, ctx, rng):
    scipy_sparse = pytest.importorskip("scipy.sparse")
    a, x = ht.Variable("a"), ht.Variable("x")
    executor = ht.Executor([ht.csrmm_op(a, x)], ctx=ctx)
    for density in (0.2, 1, 0, 0.5):
        dense = rng.normal(size=(6, 5)) * (rng.random((6, 5)) < density)
        feeds = {a: scipy_sparse.coo_matrix(dense).asformat(layout), x: PLAIN}
        assert_close(run(executor, feeds)[0], dense @ PLAIN)
