"""Every link against NumPy, and what all links promise."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, refused
from hetu import cpu_links
from hetu import gpu_links as links
from hetu.gpu_links import _graphs
from links_table import ROWS, Csr, Out, Rows, normal

NOT_IN_ALL = {"add_l2_regularization", "instance_normalization2d_gradient"}
# Their output's shape is the only one that they are given.
ANY_OUTPUT_SHAPE = {"array_set", "normal_init", "truncated_normal_init", "uniform_init"}

each_row = pytest.mark.parametrize(("name", "arguments"), ROWS, ids=[name for name, _ in ROWS])


def on_device(value, ctx, dtype=np.float32):
    if isinstance(value, Out):
        return on_device(np.full(value.expected.shape, np.nan) if value.before is None else value.before, ctx, dtype)
    if isinstance(value, Csr):
        return ht.sparse_array(value.dense[value.dense != 0], np.nonzero(value.dense), value.dense.shape, ctx)
    if isinstance(value, Rows):
        return ht.IndexedSlices(ht.array(value.indices, ctx), ht.array(value.values, ctx, dtype), value.dense_shape)
    if isinstance(value, np.ndarray):
        return ht.array(value, ctx, np.uintc if value.dtype == np.uintc else dtype)
    return value


def contents(value):
    parts = [value.indices, value.values] if isinstance(value, ht.IndexedSlices) else [value]
    return [part.asnumpy().tobytes() for part in parts if isinstance(part, ht.NDArray)]


def check(arguments, ctx, call, dtype=np.float32, tolerance=None):
    placed = [on_device(value, ctx, dtype) for value in arguments.values()]
    before = [contents(value) for value in placed]
    assert call(*placed) is None
    for given, value, old in zip(arguments.values(), placed, before, strict=True):
        if isinstance(given, Out):
            assert_close(value.asnumpy(), given.expected, tolerance)
        else:
            assert contents(value) == old


def test_every_link_has_a_row():
    assert {name for name, _ in ROWS} == set(links.__all__) | NOT_IN_ALL
    assert not NOT_IN_ALL & set(links.__all__)


def test_cpu_links_have_all_other_names():
    assert ht.gpu_links is links
    assert set(cpu_links.__all__) > set(links.__all__)
    own = {name for name, _ in ROWS if getattr(cpu_links, name) is not getattr(links, name)}
    assert all(name.startswith(("conv2d", "dropout", "reduce_sum_axis_zero")) for name in own)


@each_row
def test_matches_numpy_and_keeps_its_inputs(name, arguments, ctx):
    link = getattr(links, name)
    parameters = inspect.signature(link).parameters
    assert list(parameters)[: len(arguments)] == list(arguments)
    assert parameters["stream"].default is None
    assert link.__doc__
    check(arguments, ctx, link)


@each_row
def test_takes_float64_handles_and_a_stream(name, arguments, ctx):
    def call(*placed):
        handles = [value.handle if isinstance(value, ht.NDArray) else value for value in placed]
        stream = ht.stream.create_stream_handle(ctx)
        return getattr(links, name)(**dict(zip(arguments, handles, strict=True)) | {"stream": stream})

    # A sparse matrix holds float32, which the table's values fit exactly.
    check(arguments, ctx, call, np.float64, tolerance=1e-9)


@each_row
def test_an_output_of_the_wrong_shape_is_refused(name, arguments, ctx):
    outputs = [] if name in ANY_OUTPUT_SHAPE else [key for key, value in arguments.items() if isinstance(value, Out)]
    for key in outputs:
        placed = [on_device(value, ctx) for value in (arguments | {key: np.ones((7, 11))}).values()]
        before = [contents(value) for value in placed]
        with refused(ValueError, f"{name}: "):
            getattr(links, name)(*placed)
        assert [contents(value) for value in placed] == before


@pytest.mark.parametrize("bad", [4, -1, np.nan])
def test_a_bad_id_writes_nothing_and_names_this_line(ctx, bad):
    table, rows, state = (ht.array(np.ones(shape), ctx) for shape in ((4, 3), (2, 3), (4, 3)))
    links.embedding_lookup(table, ht.array([0, 1], ctx), rows)
    ids = ht.array([1, bad], ctx)
    with refused(IndexError, "embedding_lookup: the id"):
        links.embedding_lookup(table, ids, rows)
    with refused(IndexError, "embedding_lookup_gradient"):
        links.embedding_lookup_gradient(rows, ids, table)
    with refused(IndexError, "adagrad_update"):
        links.adagrad_update(table, ht.IndexedSlices(ids, rows), state, 0.1, 0.1)
    with refused(IndexError, "indexedslice_oneside_add"):
        links.indexedslice_oneside_add(ht.IndexedSlices(ids, rows), table)
    assert all((array.asnumpy() == 1).all() for array in (table, rows, state))


BAD_CALLS = [
    ("relu", "NDArray", lambda x: (np.ones((2, 2)), x)),
    ("relu", "stream", lambda x: (x, x, 3)),
    ("array_set", "number", lambda x: (x, "1")),
    ("pad", "mode", lambda x: (x, x, [[0, 0]], "LINEAR_RAMP")),
    ("matrix_transpose_simple", "gpu_buf", lambda x: (x, x, x)),
    ("matrix_elementwise_add_lazy", "strides", lambda x: (x, x, x, ht.array([1, 2, 2, 1, 2, 1], x.ctx, np.uintc))),
    ("CuSparse_Csrmv", "ND_Sparse_Array", lambda x: (x, False, x, x)),
    ("CuSparse_Csrmm", "columns", lambda x: (on_device(Csr(np.eye(2)), x.ctx), False, x, False, x, None, 1, 3)),
    ("CuSparse_Csrmm", "transA", lambda x: (on_device(Csr(np.eye(2)), x.ctx), True, x, False, x, None, 0, 2)),
    ("layer_normalization", "eps", lambda x: (x, x, x, x, x, x, -1)),
    ("CuDNN_Batch_Normalization", "batch", lambda x: (ht.empty((1, 4, 1, 1), x.ctx), *[x] * 7)),
    ("sgd_update", "finite", lambda x: (x, x, np.nan)),
    ("sgd_update", "floats", lambda x: (ht.empty((2, 2), x.ctx, np.int32), x, 1)),
    ("sgd_update", "NDArray", lambda x: (x, ht.IndexedSlices(), 1)),
    ("adagrad_update", "share", lambda x: (x, x, x, 0.1, 0.1)),
    ("adam_update", "beta1t", lambda x: (x, x, x, x, 0.1, 0.9, 0.9, 1, 0.9, 0.1)),
]


@pytest.mark.parametrize(("name", "word", "arguments"), BAD_CALLS, ids=[f"{n}-{w}" for n, w, _ in BAD_CALLS])
def test_bad_arguments_are_refused(ctx, name, word, arguments):
    x = ht.array(np.eye(2), ctx)
    with refused(ValueError, name, word):
        getattr(links, name)(*arguments(x))
    assert_equal(x.asnumpy(), np.eye(2))


def test_arrays_on_two_devices_are_refused(ctx):
    x = ht.array([1.0], ctx)
    if x.ctx == ht.cpu(0):
        pytest.skip("needs a second device")
    with refused(RuntimeError, "relu", "cpu(0)", "gpu(0)"):
        links.relu(x, ht.empty((1,), ht.cpu(0)))


def test_an_enclosing_context_does_not_move_a_link(ctx):
    x = ht.array(np.full(13, -1), ctx)
    with ht.context("elsewhere:gpu:7"):
        links.matrix_opposite(x, x)
        assert_equal(x.asnumpy(), np.ones(13))
        links.uniform_init(x, 2, 2, 0)


def test_outputs_may_be_inputs(ctx):
    values = normal(40, 40)
    x = ht.array(values, ctx)
    links.matrix_transpose(x, x, [1, 0])
    links.matrix_multiply(x, False, x, False, x)
    links.sgd_update(x, x, 0.25)
    assert_close(x.asnumpy(), 0.75 * values.T @ values.T)


def test_a_result_is_computed_in_its_output_unless_that_overlaps_an_input(ctx, monkeypatch):
    results, run = [], _graphs._Graph.run
    monkeypatch.setattr(_graphs._Graph, "run", lambda *given: results.extend(run(*given)) or results[-1:])
    values = np.arange(9.0).reshape(3, 3)
    x, y = ht.array(values, ctx), ht.empty((3, 3), ctx)
    links.matrix_multiply(x, False, x, False, y)
    links.matrix_multiply(x, False, y, False, y)
    assert [ht._core.address_of(result) == ht._core.address_of(y.handle) for result in results] == [True, False]
    assert_close(y.asnumpy(), values @ values @ values)


def test_writes_to_numpy_memory():
    x, out = np.array([-1, 2], np.float32), np.zeros(2, np.float64)
    cpu_links.relu(ht.ndarray.numpyasdlarrayhandle(x), ht.ndarray.numpyasdlarrayhandle(out))
    cpu_links.sgd_update(ht.numpyasdlarrayhandle(x), ht.numpyasdlarrayhandle(out), 1)
    assert (x.tolist(), out.tolist()) == ([-1, 0], [0, 2])


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_scalars_empty_arrays_and_halves(ctx, shape, dtype):
    x, y = ht.empty(shape, ctx, dtype), ht.empty(shape, ctx, dtype)
    links.array_set(x, 3)
    links.matrix_elementwise_add_by_const(x, 1, y)
    links.sgd_update(x, y, 0.5)
    assert_equal(x.asnumpy(), np.ones(shape))


def test_waits_for_earlier_work_on_the_stream(ctx):
    stream, x = ht.stream.create_stream_handle(ctx), ht.array(np.zeros(1 << 22), ctx)
    total = ht.empty((1,), ctx)
    x.async_h2d(ht.array(np.ones(1 << 22)), stream)
    links.reduce_sum(x, total, [0], stream)
    assert float(total) == 1 << 22


def test_multiplies_indexed_slices(ctx):
    source = on_device(Rows(np.array([2.0, 0]), np.ones((2, 3)), (4, 3)), ctx)
    result = ht.IndexedSlices(values=ht.empty((2, 3), ctx))
    links.matrix_elementwise_multiply_by_const(source, 2, result)
    links.matrix_elementwise_multiply_by_const(source, 4, source)
    assert_equal(2 * result.to_dense(), source.to_dense())
    assert result.to_dense().sum() == 12


def test_equal_shapes_keep_their_own_memory(ctx):
    gradient = ht.array(np.ones(5), ctx)
    kept = [ht.array(np.zeros(5), ctx) for _ in range(2)]
    for step in range(1, 4):
        for parameter in [*kept, ht.array(np.full(5, step - 1), ctx)]:
            links.sgd_update(parameter, gradient, -1)
            assert_equal(parameter.asnumpy(), np.full(5, step))


def test_threads_share_a_link(ctx):
    def work(start):
        x = ht.array(np.full(9, start), ctx)
        for _ in range(50):
            links.matrix_elementwise_add_by_const(x, start, x)
        return x.asnumpy()[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [1, 2, 3])) == [51, 102, 153]


@pytest.fixture
def cached(monkeypatch):
    monkeypatch.setattr(_graphs, "CACHE", type(_graphs.CACHE)())
    return _graphs.CACHE.graphs


def test_changing_scalars_need_no_new_plan(ctx, cached):
    p, g, m, v = (ht.array(np.ones(4), ctx) for _ in range(4))
    for step in range(1, 5):
        links.array_set(g, step)
        links.matrix_elementwise_multiply_by_const(g, step, g)
        links.dropout_gradient(g, 0.5, g, step)
        links.adam_update(p, g, m, v, 1 / step, 0.9, 0.99, 0.9**step, 0.99**step, 1e-7)
    assert len(cached) == 4


def test_a_sparse_update_needs_no_room_for_the_table(ctx, cached):
    p, m, v = (ht.array(np.ones((100_000, 8)), ctx) for _ in range(3))
    rows = on_device(Rows(np.array([7.0, 7]), np.ones((2, 8)), p.shape), ctx)
    links.adam_update(p, rows, m, v, 0.1, 0.9, 0.99, 0.9, 0.99, 1e-7)
    links.indexedslice_oneside_add(rows, p)
    assert all(graph.arena_bytes < 100_000 for graph in cached.values())


def test_the_cache_is_bounded(ctx, cached, monkeypatch):
    monkeypatch.setattr(_graphs, "MAX_GRAPHS", 3)
    for size in range(1, 6):
        links.array_set(ht.empty((size,), ctx), 0)
    assert len(cached) == 3
    monkeypatch.setattr(_graphs, "MAX_ARENA_BYTES", 0)
    for size in (100, 200):
        links.sgd_update(ht.array(np.ones(size), ctx), ht.array(np.ones(size), ctx), 1)
    assert len(cached) == 1
