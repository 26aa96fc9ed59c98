"""Plans that are made with no device, job or weights, and their counts."""

from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import in_new_process


def regression(width):
    x = ht.Variable("x")
    hidden = ht.tanh_op(x @ ht.init.xavier_normal((width, width), name="first"))
    loss = ht.reduce_mean_op((hidden @ ht.init.xavier_normal((width, 8), name="second")) ** 2, [0, 1])
    return [loss, ht.optim.AdamOptimizer(0.1).minimize(loss)], x


@pytest.mark.parametrize("options", [{}, {"amp": "bf16"}, {"optimize": False}])
def test_the_plan_is_the_executors(ctx, options):
    nodes, x = regression(64)
    batch = np.zeros((40, 64), np.float32)
    expected = ht.Executor(nodes, ctx=ctx, **options).explain(feed_dict={x: batch})
    for feed in batch, ht.TensorSpec(batch.shape):
        plan = ht.explain(nodes, {x: feed}, ctx=ctx, **options)
        assert plan.steps == expected.steps
        for name in "flops", "bytes_moved", "launches", "waits":
            assert getattr(plan, name) == getattr(expected, name)


def test_a_matmul_counts_its_operands_once():
    a, b = ht.Variable("a"), ht.Variable("b")
    plan = ht.explain([a @ b], {a: ht.TensorSpec((30, 50)), b: ht.TensorSpec((50, 70))}, ctx=ht.cpu(0))
    assert plan.flops == 2 * 30 * 50 * 70
    assert plan.bytes_moved == 4 * (30 * 50 + 50 * 70 + 30 * 70) == sum(cost.bytes for cost in plan.costs)
    assert "matmul" in plan.summary()


def test_a_lookup_counts_the_rows_that_it_reads():
    ids = ht.Variable("ids", dtype=np.int64)
    rows = ht.embedding_lookup_op(ht.init.zeros((10**6, 64)), ids)
    plan = ht.explain([rows], {ids: ht.TensorSpec((100,), np.int64)}, ctx=ht.cpu(0))
    assert 2 * 100 * 64 * 4 <= plan.bytes_moved < 3 * 100 * 64 * 4
    assert plan.peak_bytes > 10**6 * 64 * 4


def plan_for_a_terabyte():
    nodes, x = regression(300_000)
    plan = ht.explain(nodes, {x: ht.TensorSpec((4096, 300_000))}, ctx=ht.cpu(0))
    # Unlike getrusage's peak, this one does not start at the parent process's.
    return plan.peak_bytes, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def test_no_weight_is_made():
    planned, used = in_new_process(plan_for_a_terabyte)
    assert planned > 10**12 > 500 * used


@pytest.mark.parametrize(("grad_dtype", "size"), [(None, 4), ("bf16", 2)])
def test_replicas_send_what_a_ring_does(grad_dtype, size):
    nodes, x = regression(256)
    plan = ht.explain(nodes, {x: ht.TensorSpec((16, 256))}, ranks=8, ctx=ht.cpu(0), grad_dtype=grad_dtype)
    assert plan.bytes_sent == pytest.approx(2 * 7 / 8 * size * 256 * (256 + 8), rel=0.01)


def test_bad_input_is_refused():
    nodes, x = regression(8)
    with pytest.raises(ht.HetuError, match="ranks is 0"):
        ht.explain(nodes, {x: ht.TensorSpec((2, 8))}, ranks=0)
    with pytest.raises(ht.HetuError, match="all sizes of a feed"):
        ht.explain(nodes, {x: ht.TensorSpec((-1, 8))})
    with pytest.raises(ht.HetuError, match="one group"):
        ht.explain({"train": nodes, "validate": nodes[:1]})
    with pytest.raises(ht.HetuError, match="cannot multiply"):
        ht.explain(nodes, {x: ht.TensorSpec((2, 9))})
    for dtype in ("int8", "fp16"):
        with pytest.raises(ValueError, match="grad_dtype"):
            ht.explain(nodes, {x: ht.TensorSpec((2, 8))}, grad_dtype=dtype)
