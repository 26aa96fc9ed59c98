"""Matrix products at sizes that reach every edge of their kernel, and what the passes make of them."""

import itertools
import re

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, in_new_process, run

# (rows, inner, columns): every count of rows in a tile, vectors, short and long sums, and several blocks each way.
SIZES = [
    *((rows, 19, 37) for rows in range(1, 14)),
    *((9, 5, columns) for columns in [1, 2, 8, 15, 16, 24, 33, 64, 130]),
    (1, 1, 1),
    (7, 0, 20),
    (1, 0, 20),
    (40, 1, 70),
    (1, 2500, 70),
    (1, 30, 4200),
    (4200, 30, 1),
    (70, 2500, 1),
    (4, 300, 160),
    (23, 700, 290),
    (150, 130, 600),
    (10, 9000, 11),
]


def steps_of(nodes, ctx, feeds=None, **options):
    """The kind and shape of each step, such as `matmul f32[2,3]`."""
    explanation = ht.Executor(nodes, ctx=ctx, **options).explain(feed_dict=feeds or {})
    return re.findall(r"^\s+(\w+ \w+\[[\d,]*\])", str(explanation), re.MULTILINE)


def count(steps, kind):
    return sum(step.startswith(kind) for step in steps)


def weight(rng, *shape):
    return ht.Variable("weight", value=rng.uniform(-1, 1, shape).astype(np.float32))


def check_products(threads, device):
    ht.set_num_threads(threads)
    rng, ctx = np.random.default_rng(threads), getattr(ht, device)(0)
    for (rows, inner, columns), *flips in itertools.product(SIZES, [False, True], [False, True]):
        shapes = [(rows, inner), (inner, columns), (columns,), (rows, columns), (rows, columns)]
        a, b, bias, residual, sign = arrays = [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
        exact = a.astype(np.float64) @ b
        arrays[:2] = [x.T.copy() if flip else x for x, flip in zip([a, b], flips, strict=True)]
        nodes = [ht.Variable("x") for _ in arrays]
        product = ht.matmul_op(*nodes[:2], *flips)
        fixed = ht.matmul_op(nodes[0], ht.Variable("b", value=arrays[1]), *flips)
        column_sums = ht.reduce_sum_op(nodes[1], [int(flips[1])])
        # Its operands are transposed, or repeat along a row.
        strided = product + ht.transpose_op(ht.Variable("t", value=residual.T.copy())) + nodes[4][:, :1]
        executor = ht.Executor(
            {
                "plain": [product],
                "finished": [ht.relu_op(product + nodes[2] + nodes[3]), column_sums],
                "gated": [ht.relu_gradient_op(nodes[4], fixed + ht.tanh_op(nodes[3]))],
                "strided": [strided],
            },
            ctx=ctx,
        )
        expected = {
            "plain": [exact],
            "finished": [np.maximum(exact + bias + residual, 0), b.sum(0, np.float64)],
            "gated": [np.where(sign > 0, exact + np.tanh(residual), 0)],
            "strided": [exact + residual + sign[:, :1]],
        }
        for name, values in expected.items():
            for actual, value in zip(run(executor, dict(zip(nodes, arrays, strict=True)), name), values, strict=True):
                assert_close(actual, value)
    return True


@pytest.mark.parametrize(("threads", "level"), [(1, None), (2, "avx2"), (3, "baseline"), (6, None)])
def test_products_agree_with_numpy(threads, level, cpu):
    assert in_new_process(check_products, threads, "cpu", environment={"HETU_SIMD": level})


def test_nan_reaches_only_its_row_and_column(ctx, rng):
    a, b = rng.uniform(1, 2, (13, 40)).astype(np.float32), rng.uniform(1, 2, (40, 21)).astype(np.float32)
    a[12, 39] = b[0, 20] = np.nan
    (result,) = evaluate([ht.relu_op(ht.matmul_op(ht.Variable("a", value=a), ht.Variable("b", value=b)))], ctx)
    assert_equal(np.isnan(result), np.isnan(a @ b))


def assert_passes_change_nothing(nodes, ctx, feeds=None):
    for actual, expected in zip(evaluate(nodes, ctx, feeds), evaluate(nodes, ctx, feeds, optimize=False), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("batch", [(14,), (2, 7)])
def test_a_residual_block_and_its_gradients_are_only_products(batch, cpu, rng):
    x, seed = weight(rng, *batch, 20), weight(rng, *batch, 20)
    weights = [weight(rng, 20, 35), weight(rng, 35), weight(rng, 35, 20), weight(rng, 20)]
    y = x + (ht.relu_op(x @ weights[0] + weights[1]) @ weights[2] + weights[3])
    nodes = [y, *ht.gradients(y, [x, *weights], insert_grad=seed)]
    steps = steps_of(nodes, cpu, disabled_passes=["pack_weights"])
    assert len(steps) == count(steps, "matmul") == 6, steps
    assert_passes_change_nothing(nodes, cpu)


def test_a_sum_stays_apart_from_a_product_that_needs_it(ctx, rng):
    x = ht.tanh_op(weight(rng, 9, 9))
    nodes = [ht.matmul_op(weight(rng, 9, 9) * ht.reduce_sum_op(x, [0]), x)]
    assert count(steps_of(nodes, ctx), "sum") == 1
    assert_passes_change_nothing(nodes, ctx)


def recurrent_loss(rng, length, inputs=3, hidden=80):
    x, h = ht.Variable("x"), None
    weights = [weight(rng, inputs, hidden), weight(rng, hidden, hidden), weight(rng, hidden)]
    for t in range(length):
        gates = x[:, t] @ weights[0] + weights[2]
        h = ht.tanh_op(gates if h is None else gates + h @ weights[1]) * 0.1
    return ht.reduce_sum_op(h, [0, 1]), weights, {x: rng.uniform(-1, 1, (50, length, inputs)).astype(np.float32)}


def test_a_weight_that_every_time_step_reads_is_packed_once_each_way(cpu, rng):
    loss, weights, feeds = recurrent_loss(rng, 12)
    nodes = [loss, ht.optim.SGDOptimizer().minimize(loss)]
    assert count(steps_of(nodes, cpu, feeds), "pack_matrix") == 2
    assert count(steps_of(nodes, cpu, feeds, disabled_passes=["pack_weights"]), "pack_matrix") == 0
    assert_passes_change_nothing([loss, *ht.gradients(loss, weights)], cpu, feeds)


def test_the_gradient_of_a_shared_weight_grows_as_its_terms_arrive(ctx, rng):
    loss, weights, feeds = recurrent_loss(rng, 12)
    steps = steps_of(ht.gradients(loss, weights), ctx, feeds)
    letters = {"elementwise f32[50,80]": "e", "matmul f32[3,80]": "w"}
    kinds = "".join(letters.get(step, "") for step in steps)
    assert kinds.count("w") == 12
    assert "www" not in kinds


def test_the_input_and_the_state_of_a_cell_meet_in_one_product(cpu, rng):
    loss, weights, feeds = recurrent_loss(rng, 12, hidden=80)
    gates = [step for step in steps_of([loss], cpu, feeds) if step.startswith("matmul")]
    # Copying both costs more here than writing the gates twice.
    assert len(gates) == 23

    x, h = ht.Variable("x"), weight(rng, 50, 30)
    weights = [weight(rng, 7, 120), weight(rng, 30, 120), weight(rng, 120)]
    for t in range(6):
        gates = x[:, t] @ weights[0] + weights[2] + h @ weights[1]
        i, f, g, o = (ht.tanh_op(gates[:, 30 * k : 30 * k + 30] * 0.3) for k in range(4))
        h = i * f + g * o
    feeds = {x: rng.uniform(-1, 1, (50, 6, 7)).astype(np.float32)}
    assert count(steps_of([h], cpu, feeds), "matmul") == 6
    assert count(steps_of([h], cpu, feeds, disabled_passes=["merge_products"]), "matmul") == 12
    nodes = [h, *ht.gradients(h, weights)]
    # So do the gradients of their weights.
    assert count(steps_of(nodes, cpu, feeds), "matmul f32[37,120]") == 6
    assert count(steps_of(nodes, cpu, feeds), "matmul f32[7,120]") == 0
    assert_passes_change_nothing(nodes, cpu, feeds)


def test_a_thin_product_reads_the_pieces_of_a_concatenation(cpu, rng):
    pieces, w = [weight(rng, 130, 150), weight(rng, 130, 41)], weight(rng, 191, 2)
    y = ht.tanh_op(ht.matmul_op(ht.concat_op(ht.softmax_op(pieces[0]), ht.relu_op(pieces[1]), 1), w))
    nodes = [y, *ht.gradients(y, [*pieces, w])]
    assert not [step for step in steps_of(nodes, cpu) if "[130,191]" in step]
    assert count(steps_of(nodes, cpu, disabled_passes=["split_products"]), "matmul f32[130,191]") == 1
    assert_passes_change_nothing(nodes, cpu)


def test_packed_weights_follow_their_variable(cpu, rng):
    x, w = ht.Variable("x"), weight(rng, 70, 90)
    y, feeds = ht.matmul_op(x, w), {x: rng.uniform(-1, 1, (5, 70)).astype(np.float32)}
    assert count(steps_of([y], cpu, feeds), "pack_matrix") == 1
    train = ht.optim.SGDOptimizer(0.1).minimize(ht.reduce_sum_op(y * y, [0, 1]))
    executor = ht.Executor({"train": [train], "infer": [y]}, ctx=cpu)
    for _ in range(2):
        for _ in range(2):
            assert_close(run(executor, feeds, "infer")[0], feeds[x] @ executor.state_dict()["weight"])
        run(executor, feeds, "train")


def repeats_exactly(threads):
    ht.set_num_threads(threads)
    rng = np.random.default_rng(0)
    a, b = weight(rng, 301, 523), weight(rng, 523, 203)
    y = ht.tanh_op(ht.matmul_op(a, b) * 0.1)
    executor = ht.Executor([y, *ht.gradients(y, [a, b])], ctx=ht.cpu(0))
    first = run(executor)
    return all(np.array_equal(x, y) for _ in range(30) for x, y in zip(run(executor), first, strict=True))


@pytest.mark.parametrize("threads", [2, 5])
def test_results_do_not_depend_on_which_thread_helps(threads, cpu):
    assert in_new_process(repeats_exactly, threads, environment={"OMP_WAIT_POLICY": None})


@pytest.mark.parametrize(("rows", "packs"), [(16, 2), (256, 0)])
def test_a_frozen_weight_is_kept_packed_in_training_only_for_few_rows(rows, packs, cpu):
    x, frozen = ht.init.random_normal((rows, 96)), ht.init.random_normal((96, 96), trainable=False)
    train = ht.optim.SGDOptimizer().minimize(ht.tanh_op(x @ frozen).sum())
    assert sum(step.startswith("pack_matrix") for step in ht.Executor([train], ctx=cpu).explain().steps) == packs
