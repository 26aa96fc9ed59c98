"""NDArray, DLPack, sparse arrays, IndexedSlices and streams."""

import gc
import weakref

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, refused
from hetu import ndarray, stream

VALUE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_a_result_of_one_element_is_formatted_as_a_number(ctx):
    (loss,) = ht.Executor([ht.init.ones((1,)) / 3], ctx=ctx).run()
    assert (f"{loss:.2f}", f"{loss}") == ("0.33", repr(loss))


@pytest.mark.parametrize("name", ["NDArray", "ND_Sparse_Array", "IndexedSlices", "array", "empty", "cpu", "gpu"])
def test_ndarray_module_has_the_same_objects(name):
    assert getattr(ndarray, name) is getattr(ht, name)


def test_attributes(ctx):
    array = ht.array(VALUE, ctx=ctx)
    assert isinstance(array, ht.NDArray)
    assert (array.shape, tuple(array.stride), array.ctx) == ((2, 3, 4), (12, 4, 1), ctx)
    assert array.handle is not None


def test_array_and_asnumpy_copy(ctx):
    source = VALUE.copy()
    array = ht.array(source, ctx)
    source[:] = -1
    array.asnumpy()[:] = -2
    assert_equal(array.asnumpy(), VALUE)


@pytest.mark.parametrize("source", [VALUE.astype(int), VALUE.astype(">f8"), VALUE.T, VALUE[:0], VALUE.tolist()])
def test_array_is_float32_by_default(source, ctx):
    result = ht.array(source, ctx).asnumpy()
    assert result.dtype == np.float32
    assert_equal(result, source)


@pytest.mark.parametrize(("dtype", "value"), [(np.int32, 2**24 + 1), (np.int64, 2**60 + 1), (np.float64, 0.1)])
def test_data_type_is_honoured(dtype, value, ctx):
    result = ht.array(np.array([value]), ctx, data_type=dtype).asnumpy()
    assert (result.dtype, result.tolist()) == (dtype, [value])


def test_empty(ctx):
    assert ht.empty((2, 3)).ctx == ht.cpu(0)
    assert ht.empty([2, 0], ctx).shape == (2, 0)
    assert ht.empty((2, 3), ctx=ctx).asnumpy().dtype == np.float32
    assert ht.empty([], ctx).asnumpy().size == 1


def test_assignment_copies(ctx):
    array, other = ht.empty(VALUE.shape, ctx), ht.array(VALUE + 1, ht.cpu(0))
    array[:] = VALUE[::-1].astype(np.float64)
    assert_equal(array.asnumpy(), VALUE[::-1])
    array[:] = other
    other[:] = VALUE
    assert_equal(array.asnumpy(), VALUE + 1)


def test_bad_assignment_changes_nothing(ctx):
    array = ht.array(VALUE, ctx)
    with refused(ValueError):
        array[:] = np.zeros((4, 3, 2))
    with refused((ValueError, TypeError, IndexError)):
        array[1:] = np.zeros(VALUE.shape)
    with refused(ValueError):
        ht.array(np.zeros(5), ctx).copyto(array)
    assert_equal(array.asnumpy(), VALUE)


def test_copyto(ctx):
    source, target = ht.array(VALUE, ht.cpu(0)), ht.empty(VALUE.shape, ctx)
    assert source.copyto(target) is target
    fresh = source.copyto(ctx)
    source[:] = -VALUE
    assert fresh.ctx == ctx
    assert_equal(target.asnumpy(), VALUE)
    assert_equal(fresh.asnumpy(), VALUE)


def test_array_protocol(ctx):
    array = ht.array(VALUE, ctx)
    assert_equal(np.asarray(array), VALUE)
    assert np.asarray(array, dtype=np.float64).dtype == np.float64
    np.array(array, copy=True)[:] = -1
    assert_equal(array.asnumpy(), VALUE)


def test_dlpack_export_shares_memory_and_keeps_it_alive(cpu):
    array = ht.array(VALUE, cpu)
    view = np.from_dlpack(array)
    array[:] = VALUE + 1
    del array
    gc.collect()
    ht.array(np.zeros_like(VALUE), cpu)  # would take over the memory, had it been released
    assert_equal(view, VALUE + 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint8"])
def test_dlpack_import_shares_memory(dtype):
    source = VALUE.astype(dtype)
    array = ht.from_dlpack(source)
    source += 1
    assert array.asnumpy().dtype == dtype
    assert_equal(array.asnumpy(), VALUE + 1)
    array[:] = VALUE
    assert_equal(source, VALUE)


def test_dlpack_import_holds_its_source_exactly_as_long_as_needed():
    source = VALUE.copy()
    alive, array = weakref.ref(source), ht.from_dlpack(source)
    del source
    gc.collect()
    assert alive() is not None
    del array
    gc.collect()
    assert alive() is None


def test_dlpack_with_torch(cpu):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUE)
    round_trip = torch.from_dlpack(ht.from_dlpack(tensor))
    assert round_trip.data_ptr() == tensor.data_ptr()
    assert_equal(torch.from_dlpack(ht.array(VALUE, cpu)).numpy(), VALUE)


def test_sparse_array_is_csr_with_duplicates_added(ctx):
    matrix = ht.sparse_array(np.array([1.0, 2.0, 3.0, 4.0]), ([2, 0, 2, 2], [3, 1, 0, 3]), shape=(3, 4), ctx=ctx)
    assert isinstance(matrix, ht.ND_Sparse_Array)
    assert (matrix.nrow, matrix.ncol, matrix.shape) == (3, 4, (3, 4))
    assert_equal(matrix.row, [0, 1, 1, 3])
    assert_equal(matrix.col, [1, 0, 3])
    assert_equal(matrix.data, [2, 3, 5])
    a = ht.Variable("a")
    (dense,) = evaluate([ht.csrmm_op(a, ht.Variable("identity", value=np.eye(4)))], ctx, {a: matrix})
    assert_equal(dense, [[0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 0, 5]])


@pytest.mark.parametrize("indices", [([3], [0]), ([0], [4]), ([-1], [0]), ([0, 1], [0, 1]), ([0], [0, 1])], ids=str)
def test_sparse_array_checks_its_indices(indices, ctx):
    with refused((IndexError, ValueError)):
        ht.sparse_array(np.ones(1), indices, (3, 4), ctx)


def test_indexed_slices_attributes(ctx):
    slices = ht.IndexedSlices()
    assert (slices.indices, slices.values, slices.dense_shape) == (None, None, None)
    slices.update(ht.array(np.array([3, 1]), ctx), ht.array(VALUE[0, :2], ctx), (5, 4))
    assert (tuple(slices.get_dense_shape()), tuple(slices.get_sparse_shape())) == ((5, 4), (2, 4))
    assert_equal(slices.indices.asnumpy(), [3, 1])
    assert_equal(slices.to_dense()[[3, 1]], VALUE[0, :2])


@pytest.mark.parametrize("id_type", [np.float32, np.int64])
@pytest.mark.parametrize("on_stream", [False, True])
def test_deduplicate_sorts_ids_and_sums_repeats(on_stream, id_type, ctx):
    where = ctx if on_stream else ht.cpu(0)
    ids = ht.array(np.array([[3, 1, 3], [0, 1, 3]]), where, data_type=id_type)
    slices = ht.IndexedSlices(indices=ids, values=ht.array(VALUE, where), dense_shape=(5, 4))
    if on_stream:
        handle = stream.create_stream_handle(ctx)
        slices.deduplicate(handle)
        handle.sync()
    else:
        slices.cpu_deduplicate()
    vectors = VALUE.reshape(6, 4)
    assert_equal(slices.indices.asnumpy(), [0, 1, 3])
    assert_equal(slices.values.asnumpy(), [vectors[3], vectors[[1, 4]].sum(0), vectors[[0, 2, 5]].sum(0)])


@pytest.mark.parametrize("wait_on", ["stream", "recorded event", "the copy's event"])
def test_asynchronous_copies_run_in_order(wait_on, ctx):
    value = np.arange(1_000_000, dtype=np.float32)
    handle, event = stream.create_stream_handle(ctx), stream.create_event_handle(ctx)
    source, on_device, back = ht.array(value, ht.cpu(0)), ht.empty(value.shape, ctx), ht.empty(value.shape)
    on_device.async_h2d(source, handle)
    back.async_d2h(on_device, handle, event if wait_on == "the copy's event" else None)
    if wait_on == "recorded event":
        event.record(handle)
    (handle if wait_on == "stream" else event).sync()
    assert_equal(back.asnumpy(), value)
