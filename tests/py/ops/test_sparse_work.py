"""The CPU's fused row updates and kept transposes give what the plain steps do."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run, total

OPTIMIZERS = {
    "sgd": lambda: ht.optim.SGDOptimizer(0.1),
    "adagrad": lambda: ht.optim.AdaGradOptimizer(0.1, initial_accumulator_value=0.1),
    "adam": lambda: ht.optim.AdamOptimizer(0.1, epsilon=0.1),
    "adamw": lambda: ht.optim.AdamWOptimizer(0.1, epsilon=0.1),
}


def beside_ones(rows):
    flat = ht.array_reshape_op(rows, (61, -1))
    return total(ht.tanh_op(ht.concat_op(flat, ht.oneslike_op(flat), 1)))


# Each leaves the gradient of the rows in another layout.
READERS = {
    "compact": lambda rows: total(ht.tanh_op(rows)),
    "uniform": total,
    "columns": beside_ones,
    "reversed": lambda rows: total(ht.tanh_op(ht.transpose_op(rows)[::-1])),
}


def train_table(optimizer, reader, width, ctx, dtype=np.float32, **options):
    rng = np.random.default_rng(1)
    table, ids = ht.Variable("table", value=rng.normal(size=(997, width)), dtype=dtype), ht.Variable("ids")
    loss = READERS[reader](ht.embedding_lookup_op(table, ids, padding_idx=2))
    executor = ht.Executor([OPTIMIZERS[optimizer]().minimize(loss * 0.01)], ctx=ctx, **options)
    for _ in range(3):
        feeds = {ids: rng.zipf(1.2, (61, 37)) % 997}
        run(executor, feeds)
    return executor.state_dict()["table"], str(executor.explain(feed_dict=feeds))


@pytest.mark.parametrize(
    ("optimizer", "reader", "width", "dtype"),
    [
        *((optimizer, "compact", 16, dtype) for optimizer in OPTIMIZERS for dtype in (np.float32, np.float64)),
        *(("sgd", reader, width, np.float32) for reader in READERS for width in (1, 5, 37)),
        ("adam", "columns", 1031, np.float32),
    ],
)
def test_a_sparse_update_is_one_step(optimizer, reader, width, dtype, cpu):
    fused, plan = train_table(optimizer, reader, width, cpu, dtype)
    assert plan.count("update_rows") == 1
    assert "merge_rows" not in plan
    assert_close(fused, train_table(optimizer, reader, width, cpu, dtype, optimize=False)[0])


@pytest.fixture
def threads():
    before = ht._core.num_threads()
    yield ht.set_num_threads
    ht.set_num_threads(before)


@pytest.mark.parametrize("level", ["baseline", "avx512"])
def test_sparse_updates_agree_with_numpy_at_any_thread_count(level, cpu, optimize, threads, rng, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    start, ids, slopes = rng.normal(size=(5000, 21)), rng.zipf(1.2, 4001) % 5000, rng.normal(size=(4001, 21))
    table, index, weights = ht.Variable("table", value=start), ht.Variable("ids"), ht.Variable("weights")
    train = ht.optim.SGDOptimizer(0.5).minimize(total(ht.embedding_lookup_op(table, index) * weights))
    np.subtract.at(start, ids, 0.5 * slopes)
    results = []
    for count in (1, 2, 5):
        threads(count)
        executor = ht.Executor([train], ctx=cpu, optimize=optimize)
        run(executor, {index: ids, weights: slopes})
        results.append(executor.state_dict()["table"])
        assert_equal(results[-1], results[0])
    assert_close(results[0], start)


def random_matrix(rng, rows=211, columns=157):
    dense = (rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.1)).astype(np.float32)
    dense[3] = dense[:, 5] = 0
    return dense, ht.sparse_array(dense[dense != 0], np.nonzero(dense), dense.shape)


@pytest.mark.parametrize("width", [1, 7, 8, 10, 64, 67, 130, 300])
def test_sparse_products_of_any_width(width, cpu, rng):
    dense, matrix = random_matrix(rng)
    a, x, y = (ht.Variable(name) for name in "axy")
    feeds = {a: matrix, x: rng.normal(size=(157, width)), y: rng.normal(size=(211, width))}
    feeds[x][0, 0] = np.nan
    expected = np.maximum(dense @ np.nan_to_num(feeds[x]), 0)
    expected[dense[:, 0] != 0, 0] = np.nan
    rectified, transposed = evaluate([ht.relu_op(ht.csrmm_op(a, x)), ht.csrmm_op(a, y, trans_A=True)], cpu, feeds)
    assert_close(rectified, expected)
    assert_close(transposed, dense.T @ feeds[y])


def test_a_kept_transpose_notices_changes_in_place(cpu, rng):
    _, matrix = random_matrix(rng)
    a, x = ht.Variable("a"), ht.Variable("x", value=rng.normal(size=(211, 19)))
    executor = ht.Executor([ht.csrmm_op(a, x, trans_A=True)], ctx=cpu)
    factor = executor.state_dict()["x"].astype(np.float64)
    for array, place, value in [(matrix.data, 0, 1), (matrix.data, -1, 9), (matrix.col, -1, 5), (matrix.row, 1, 2)]:
        changed = array.asnumpy()
        changed[place] = value
        array[:] = changed
        dense = np.zeros(matrix.shape)
        rows = np.repeat(np.arange(211), np.diff(matrix.row.asnumpy()))
        np.add.at(dense, (rows, matrix.col.asnumpy()), matrix.data.asnumpy())
        for _ in range(2):
            assert_close(run(executor, {a: matrix})[0], dense.T @ factor)


@pytest.mark.parametrize("level", ["baseline", "avx512"])
def test_a_transposed_product_does_not_depend_on_earlier_runs(level, cpu, rng, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    first, second = random_matrix(rng)[1], random_matrix(rng)[1]
    a, x = ht.Variable("a"), ht.Variable("x", value=rng.normal(size=(211, 19)))
    executor = ht.Executor([ht.csrmm_op(a, x, trans_A=True)], ctx=cpu)
    results = [run(executor, {a: matrix})[0] for matrix in (first, second, second, first, first)]
    assert_equal(results[1], results[2])
    assert_equal(results[0], results[3])
    assert_equal(results[0], results[4])


@pytest.mark.parametrize("columns", [3, 600_000], ids=["narrow", "mostly empty"])
def test_a_long_column_sums_accurately_and_alike_in_every_run(columns, cpu):
    rows = 300_000

    def column_of(value):
        return ht.sparse_array(np.full(rows, value, np.float32), (np.arange(rows), np.ones(rows, int)), (rows, columns))

    matrices = {value: column_of(value) for value in (0.1, 0.3)}
    a = ht.Variable("a")
    executor = ht.Executor([ht.csrmm_op(a, ht.init.ones((rows, 2)), trans_A=True)], ctx=cpu)
    results = [run(executor, {a: matrices[value]})[0] for value in (0.1, 0.3, 0.3, 0.1)]
    assert_equal(results[0], results[3])
    assert_equal(results[1], results[2])
    np.testing.assert_allclose(results[1][1], 0.3 * rows, rtol=1e-5)
