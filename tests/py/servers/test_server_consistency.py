"""Clocks, versions and waits on one server, whose workers this test plays message by message."""

import numpy as np
import pytest

from roles_by_hand import Cluster
from server_wire import (
    BEAT,
    CONTINUED,
    ENDS_STEP,
    FINISH,
    HELD,
    REQUEST,
    REST,
    Refusal,
    barrier,
    create,
    finish,
    join,
    pull,
    push,
    set_rule,
)

BSP = ENDS_STEP | HELD


@pytest.fixture(scope="module")
def workers():
    with Cluster(workers=3) as cluster:
        workers = join(cluster, 3)
        yield workers
        finish(cluster, workers)


def test_bsp_updates_once_by_the_sum_and_all_read_that_step(workers):
    first, second, third = workers
    first.ask(*create(0, 4))
    first.ask(*set_rule(0, "adagrad", eps=0.0))
    for worker in [third, first]:
        worker.send(REQUEST, *push(0, [1], [2], BSP, rate=1.0), *pull(0, [1, 2], staleness=0))
    first.send(REQUEST, *push(0, [1], [100], BSP, rate=1.0))
    assert first.is_silent() and third.is_silent(0)

    # In two pieces. One step of AdaGrad moves by the rate whatever the gradient, and three would move further.
    assert second.ask(*push(0, [1], [1], BSP | CONTINUED, rate=1.0), *pull(0, [1])).block() == [0]
    assert second.ask(*push(0, [2], [-7], BSP, rate=1.0), *pull(0, [1, 2], staleness=0)).block() == [-1, 1]
    assert first.receive().block() == third.receive().block() == [-1, 1]

    assert second.ask(*pull(0, [1], staleness=0)).block() == [-1]
    for worker in [second, third]:
        worker.send(REQUEST, *push(0, [], [], BSP, rate=1.0))
    for worker in workers:
        worker.receive()
    assert second.ask(*pull(0, [1])).block() == pytest.approx([-1 - 100 / np.hypot(5, 100)])


def test_bsp_sums_in_the_order_of_ranks_whatever_the_order_of_arrival(workers):
    workers[0].ask(*create(1, 1))
    workers[0].ask(*set_rule(1, "sgd"))
    for rank, gradient in [(2, 1), (1, -1e8), (0, 1e8)]:
        workers[rank].send(REQUEST, *push(1, [0], [gradient], BSP, rate=1.0), *pull(1, [0], staleness=0))
        assert rank == 0 or workers[rank].is_silent(0.1)
    assert [worker.receive().block() for worker in workers] == [[-1]] * 3


def test_staleness_bounds_the_lead_and_a_wait_holds_up_no_other_tensor(workers):
    fast, *slow = workers
    fast.ask(*create(2, 1), *create(3, 1))
    step = (*push(2, [0], [1], ENDS_STEP), *pull(2, [0], staleness=2))
    assert [fast.ask(*step).block() for _ in range(2)] == [[1], [2]]
    fast.send(REQUEST, *step)
    assert fast.is_silent()
    assert fast.ask(*pull(3, [0])).number == fast.number
    slow[0].ask(*step)
    assert fast.is_silent()
    slow[1].ask(*step)
    assert fast.receive().block() == [5]


def test_only_rows_that_are_staler_than_the_bound_travel(workers):
    worker = workers[0]
    worker.ask(*create(4, 4))
    worker.ask(*push(4, [0, 1, 2], [10, 11, 12], counts=[2, 3, 9]))
    reply = worker.ask(*pull(4, [0, 1, 2, 3], versions=[0, 0, 7, -1], bound=2))
    assert (reply.list(), reply.list(), reply.block()) == ([1, 1], [3, 0], [11, 0])

    worker.ask(*set_rule(4, "momentum", momentum=0.5, nesterov=0.0))
    worker.ask(*push(4, [0], [2], rate=1.0))
    worker.ask(*push(4, [], [], ENDS_STEP, rate=1.0))
    reply = worker.ask(*pull(4, [0], versions=[4]))
    assert (reply.list(), reply.list(), reply.block()) == ([0], [5], [7])


def test_nobody_waits_for_a_worker_that_has_finished():
    with Cluster(workers=2) as cluster:
        staying, leaving = workers = join(cluster, 2)
        staying.ask(*create(0, 1))
        staying.send(REQUEST, *push(0, [0], [3], BSP), *pull(0, [0], staleness=0))
        assert staying.is_silent()
        leaving.scheduler.send(FINISH)
        assert staying.receive().block() == [3]
        staying.ask(*barrier())
        finish(cluster, workers)


def test_a_worker_that_vanishes_after_its_last_executor_has_finished():
    """As a child of `multiprocessing` does, which runs no exit handlers."""
    with Cluster(workers=2) as cluster:
        staying, leaving = join(cluster, 2)
        leaving.scheduler.send(REST, 1)
        leaving.scheduler.receive()
        leaving.scheduler.socket.close()
        staying.ask(*barrier())
        finish(cluster, [staying])


def test_workers_that_wait_for_each_other_are_named():
    with Cluster(workers=2) as cluster:
        stepping, resting = workers = join(cluster, 2)
        stepping.ask(*create(0, 1))
        stepping.send(REQUEST, *push(0, [0], [3], BSP))
        resting.send(REQUEST, *barrier())
        while cluster.roles[1].process.poll() is None:
            for worker in workers:
                worker.scheduler.send(BEAT, 2.0, "")
            assert stepping.is_silent(0.1)
        cause = "worker 0 waits for worker 1 to take a step; worker 1 waits for worker 0 to reach a barrier"
        with pytest.raises(Refusal, match=cause):
            resting.scheduler.receive()
        for role in cluster.roles:
            role.fails(cause)
