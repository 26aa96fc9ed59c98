"""Tensors of more than 2^31 elements. Their rows repeat, so a small run of the same graph gives the right result."""

import os

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run, total

pytestmark = pytest.mark.skipif(
    os.environ.get("HETU_TEST_HUGE") != "1", reason="needs HETU_TEST_HUGE=1, and 20 GB of memory"
)

# The period divides no power of two, so that an offset which has wrapped shows.
PERIOD = np.random.default_rng(0).integers(0, 8, (251, 256)).astype(np.float32)
PERIODS = 2**31 // PERIOD.size + 2
ROWS = PERIODS * len(PERIOD)


def repeated(dtype=np.float32):
    rows = np.empty((PERIODS, *PERIOD.shape), dtype)
    rows[:] = PERIOD
    return rows.reshape(ROWS, -1)


def assert_repeats(result, period):
    """Checks every 97th period, and the last ones, which lie beyond 2^31."""
    periods = result.reshape(PERIODS, *period.shape)
    for chosen in (periods[::97], periods[-3:]):
        assert_close(chosen, np.broadcast_to(period, chosen.shape))


def weight(*shape):
    return ht.Variable("weight", np.random.default_rng(1).normal(size=shape) / 16)


def images(x):
    return ht.array_reshape_op(x, [-1, 4, 8, 8])


ROW_BY_ROW = {
    "elementwise": lambda x: ht.tanh_op(x * 0.1) + weight(256),
    "sum": lambda x: ht.reduce_sum_op(x, [1]),
    "argmax": lambda x: ht.argmax_op(x, 1),
    "softmax": ht.softmax_op,
    "layer norm": lambda x: ht.layer_normalization_op(x, weight(256), weight(256)),
    # All of its columns would be a third tensor of 8 GB.
    "cumsum": lambda x: ht.cumsum_with_bias_op(x, 0, 1)[:, 15::16],
    "narrow product": lambda x: x @ weight(256, 3),
    "wide product": lambda x: x[:, :2] @ weight(2, 256),
    "batched product": lambda x: ht.array_reshape_op(x, [-1, 16, 16]) @ ht.array_reshape_op(x[:, :16], [-1, 16, 1]),
    "transpose": lambda x: ht.transpose_op(images(x), [0, 2, 3, 1]),
    "reversal": lambda x: x[:, ::-1],
    "concatenation": lambda x: ht.concat_op(x[:, 100:], x[:, :100], 1),
    "one-hot": lambda x: ht.one_hot_op(x[:, 0], 256),
    "lookup": lambda x: ht.embedding_lookup_op(weight(8, 256), x[:, 0]),
    "pooling": lambda x: ht.max_pool2d_op(images(x), 4, 4, 0, 4),
    "convolution": lambda x: ht.conv2d_op(images(x), weight(2, 4, 4, 4), 0, 4),
}


class TestFeeds:
    @pytest.fixture(scope="class")
    @classmethod
    def rows(cls):
        return repeated()

    @pytest.mark.parametrize("name", ROW_BY_ROW)
    def test_each_row_is_computed(self, name, rows, cpu):
        x = ht.Variable("x")
        executor = ht.Executor([ROW_BY_ROW[name](x)], ctx=cpu)
        assert_repeats(run(executor, {x: rows})[0], run(executor, {x: PERIOD})[0])

    def test_all_rows_are_reduced(self, rows, cpu):
        x = ht.Variable("x")
        nodes = [total(x), ht.reduce_mean_op(x, [0]), ht.matmul_op(x, x[:, :2], trans_A=True)]
        whole, means, product = evaluate(nodes, cpu, {x: rows})
        exact = PERIOD.astype(np.float64)
        assert_close(whole, [exact.sum() * PERIODS])
        assert_close(means, exact.mean(0))
        # BLAS adds a product's terms in float32.
        assert_close(product, exact.T @ exact[:, :2] * PERIODS, 1e-3)

    def test_a_vector_is_read_beyond_2_to_the_31(self, rows, cpu):
        x, flat = ht.Variable("x"), rows.reshape(-1)
        before, flat[-5] = flat[-5], 100
        try:
            largest, tail = evaluate([ht.reduce_max_op(x, [0]), x[-6:-3]], cpu, {x: flat})
            assert_equal(tail, flat[-6:-3])
        finally:
            flat[-5] = before
        assert largest.item() == 100

    def test_argmax_refuses_places_that_int32_cannot_hold(self, rows, cpu):
        x = ht.Variable("x")
        with pytest.raises(ht.HetuError, match="from 1 to 2147483647 elements"):
            evaluate([ht.argmax_op(x, 0)], cpu, {x: rows.reshape(-1)})

    def test_dropout_draws_anew_beyond_2_to_the_31(self, rows, cpu):
        x = ht.Variable("x")
        kept = ht.array_reshape_op(ht.dropout_op(x + 1, 0.5), [-1])
        parts = evaluate([kept[:50_000], kept[2**31 : 2**31 + 50_000]], cpu, {x: rows}, training=True, seed=1)
        first, late = (part != 0 for part in parts)
        assert abs(late.mean() - 0.5) < 0.02 and abs((first == late).mean() - 0.5) < 0.02


def test_any_side_of_a_product_may_pass_2_to_the_31(cpu):
    x, values = ht.Variable("x"), np.zeros(2**31 + 100, np.float32)
    values[[1, -2]] = 3, 4
    row, column, two = ht.array_reshape_op(x, [1, -1]), ht.array_reshape_op(x, [-1, 1]), ht.init.constant((1, 1), 2)
    assert_equal(evaluate([row @ column], cpu, {x: values})[0], [[25]])
    for product in (two @ row, column @ two):
        flat = ht.array_reshape_op(product, [-1])
        assert_equal(np.concatenate(evaluate([flat[:3], flat[-3:]], cpu, {x: values})), [0, 6, 0, 0, 8, 0])


def test_the_last_rows_of_a_table_are_trained(cpu):
    table, ids = ht.init.ones((ROWS, 256), name="table"), ht.Variable("ids")
    rows = ht.embedding_lookup_op(table, ids)
    executor = ht.Executor([rows, ht.optim.SGDOptimizer(1).minimize(total(rows))], ctx=cpu)
    run(executor, {ids: np.array([ROWS - 1, ROWS - 1])})
    after = run(executor, {ids: np.array([ROWS - 1, ROWS - 2, ROWS - 1 - 2**31 // 256])})[0]
    assert_equal(after, np.broadcast_to([[-1], [1], [1]], after.shape))


def test_a_checkpoint_holds_all_elements(cpu, tmp_path):
    table = ht.Variable("table", repeated(np.uint8), trainable=False, dtype=np.uint8)
    executor = ht.Executor({"default": [table], "clear": [ht.fill_op(table, 0)]}, ctx=cpu)
    executor.save_checkpoint(path := tmp_path / "model")
    executor.run("clear")
    executor.load_checkpoint(path)
    path.unlink()
    assert_repeats(run(executor)[0], PERIOD)
