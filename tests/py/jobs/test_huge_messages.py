"""Transfers of more than 2^31 elements, and backlogs of gigabytes."""

import os

import numpy as np
import pytest

import hetu as ht
from hetu.communicator import ncclRedOp_t
from jobs import run_job

pytestmark = pytest.mark.skipif(
    os.environ.get("HETU_TEST_HUGE") != "1", reason="needs HETU_TEST_HUGE=1, and 10 GB of memory"
)

# A period that divides no power of two, so that an offset which has wrapped shows.
PERIOD = np.arange(251, dtype=np.uint8)
ROWS = 2 * (2**30 // PERIOD.size + 1000)
DEADLINE_SECONDS = 600


def holds(rows, period):
    return all((rows[start : start + 4096] == period).all() for start in range(0, len(rows), 4096))


def move_huge_arrays():
    comm = ht.wrapped_mpi_nccl_init()
    rows = np.empty((ROWS, PERIOD.size), np.uint8)
    array, periods, found = ht.from_dlpack(rows), [PERIOD, PERIOD[::-1]], {}
    assert rows.size > 2**31

    def check(name, expected, call, *arguments):
        rows[:] = periods[comm.rank]
        call(*arguments)
        found[name] = all(map(holds, np.split(rows, 2), expected))

    check("send", [periods[0]] * 2, comm.dlarrayRecv if comm.rank else comm.dlarraySend, array, None, 1 - comm.rank)
    ht.mpi_nccl_finish()
    check("broadcast", [periods[1]] * 2, comm.dlarrayBroadcast, array, array, None, 1)
    check("allgather", periods, comm.dlarrayAllGather, ht.from_dlpack(np.split(rows, 2)[comm.rank]), array)
    check("sum", [sum(periods)] * 2, comm.dlarrayNcclAllReduce, array, array)
    check("max", [np.maximum(*periods)] * 2, comm.dlarrayNcclAllReduce, array, array, None, ncclRedOp_t.ncclMax)
    return found


def test_send_and_collectives_past_2_to_the_31():
    right = dict.fromkeys(["send", "broadcast", "allgather", "sum", "max"], True)
    assert run_job(move_huge_arrays, deadline=DEADLINE_SECONDS).values == [right, right]


def send_gigabytes_both_ways():
    """Each stage sends over 1 GiB and then some more, one of them forward while the other sends backward."""
    length = 2**28 + 16
    with ht.context(ht.cpu(0)):
        x, weight = ht.Variable("x"), ht.init.ones((1,), name="weight")
        before, after = x * weight, x + weight
        large = ht.broadcast_shape_op(weight, (length,)) * x
    with ht.context(ht.cpu(1)):
        loss = ht.square_op(before) + ht.reduce_mean_op(ht.square_op(large), [0]) + ht.square_op(after)
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(loss)], pipeline="1f1b", timeout=60)
    executor.run(feed_dict={x: [1.0]}, batch_num=2)
    return executor.state_dict()["weight"].item()


def test_stages_that_both_send_gigabytes_do_not_wait_for_each_other():
    assert run_job(send_gigabytes_both_ways, deadline=DEADLINE_SECONDS).values == pytest.approx([1 - 2 - 2 - 4] * 2)
