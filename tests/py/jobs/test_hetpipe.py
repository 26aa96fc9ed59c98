"""Pipelines whose replicas meet at the parameter servers."""

import numpy as np

import hetu as ht
import test_pipelines
from jobs import rank, run_job
from parallel_models import assert_same_state


def train_one_replica():
    return test_pipelines.train("hetpipe", test_pipelines.placed([[0], [1]]))[1]


def test_one_replica_is_pipedream():
    for state in run_job(train_one_replica, workers=2, servers=2).values:
        assert_same_state(state, test_pipelines.simulate("pipedream", 2)[1])


def add_up_replicas():
    """Each micro-batch adds its input, 1 or 10 by replica, to the weight of both stages."""
    with ht.context([ht.cpu(0), ht.cpu(1)]):
        amount = ht.dataloader_op([ht.Dataloader(np.tile([1.0, 10.0], 4), 1)])
        first = ht.init.zeros((1,), name="first")
        hidden = first * amount
    with ht.context([ht.cpu(2), ht.cpu(3)]):
        second = ht.init.zeros((1,), name="second")
        step = ht.optim.SGDOptimizer(1).minimize(-hidden - second * amount)
        executor = ht.Executor([step], pipeline="hetpipe", grad_reduce="sum")
    servers, own = executor.ps_comm, executor.config.placeholder_to_arr_map[first if rank() < 2 else second]

    def take_turns(batches):
        """What this worker has after its replica's turn, and how many messages that took."""
        for turn in (0, 1):
            if executor.config.replica == turn:
                before = servers.traffic().messages
                executor.run(batch_num=batches)
                seen = own.asnumpy().item(), servers.traffic().messages - before
            servers.BarrierWorker()
        return seen

    executor.run(batch_num=1)
    servers.BarrierWorker()
    trained = take_turns(5)
    executor.load_state_dict({"first": [100], "second": [100]})
    return trained, take_turns(2)


def test_replicas_add_up_their_changes_every_few_micro_batches():
    ahead, behind = ((16, 3), (102, 1)), ((66, 3), (122, 1))
    assert run_job(add_up_replicas, workers=4, servers=1).values == [ahead, behind, ahead, behind]


def test_hetpipe_hosts_servers_if_the_launcher_starts_none():
    assert run_job(add_up_replicas, workers=4).values == run_job(add_up_replicas, workers=4, servers=1).values
