"""A rank that fails in any way ends the job, with a message that names it and the collective."""

import itertools
import os
import re
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetu as ht
from helpers import refused, run
from jobs import FAILURE, Job, listening_sockets, rank, run_job

# Far longer than a test may last, so that a fault which is only found by waiting fails the test.
PATIENT = {"HETU_TIMEOUT": 3000}


def trainer():
    """Its allreduce runs beside the other steps, on the communication thread."""
    x, weight = ht.Variable("x"), ht.Variable("w", value=np.zeros(1))
    total = ht.allreduceCommunicate_op(x)
    update = ht.assign_op(weight, weight + ht.reduce_sum_op(ht.exp_op(x), [0]) + ht.reduce_sum_op(total, [0]))
    executor = ht.Executor([total, update], ctx=ht.cpu())
    return executor, lambda length=4: run(executor, {x: np.ones(length)})


def misbehave(fault, step):
    if fault == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "is stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "stalls":
        time.sleep(1000)
    elif fault == "raises":
        raise RuntimeError("a bug in the program")
    elif fault == "exits":
        sys.exit(7)
    elif fault == "brings another shape":
        step(5)
    elif fault == "brings another collective":
        ht.wrapped_mpi_nccl_init().barrier()


def train_with(fault, timeout, steps):
    comm = ht.wrapped_mpi_nccl_init()
    executor, step = trainer()
    for _ in range(steps):
        step()
    if steps > 2:  # Then the ranks have agreed on the other calls too, and announce none of them.
        for _ in range(steps):
            step(5)
            comm.barrier()
    os.environ["HETU_TIMEOUT"] = str(timeout)
    if comm.rank == 1:
        return misbehave(fault, step)
    before = executor.state_dict()["w"]
    try:
        step()
    finally:
        print("state is intact:", executor.state_dict()["w"] == before)


@pytest.mark.parametrize(
    ("fault", "workers", "timeout", "status", "pattern"),
    [
        ("is killed", 2, 3000, FAILURE, r"rank 1 has died, but rank 0 waits for it in allreduce"),
        ("raises", 3, 3000, 1, r"finish allreduce .*: rank 1 has exited with status 1"),
        ("exits", 2, 3000, 7, r"finish allreduce .*: rank 1 has exited with status 7"),
        ("misses it", 4, 3000, FAILURE, r"rank 1 has reached the end of its program, but rank \d waits .* allreduce"),
        ("brings another shape", 3, 3000, FAILURE, r"rank 1 (is )?at allreduce \(sum\) of f32\[5\]"),
        ("brings another collective", 2, 3000, FAILURE, r"rank 1 (is )?at a barrier"),
        ("stalls", 3, 1, FAILURE, r"HetuTimeoutError: .*waited 1 s for rank 1 in allreduce \(sum\) of f32\[4\]"),
        ("is stopped", 2, 1, FAILURE, r"for rank 1 in allreduce .* Rank 1 has been stopped"),
    ],
    ids=lambda value: value if isinstance(value, str) and "rank" not in value and "any" not in value else "",
)
@pytest.mark.parametrize("steps", [1, 4])
def test_fault_ends_the_job(fault, workers, timeout, status, pattern, steps):
    output = run_job(train_with, fault, timeout, steps, workers=workers, status=status).output
    assert re.search(pattern, output), output
    assert "state is intact: [False]" not in output


def wait_in_a_chain():
    comm = ht.wrapped_mpi_nccl_init()
    comm.barrier()
    os.environ["HETU_TIMEOUT"] = ["2", "3", "3000"][comm.rank]
    time.sleep(1000 * (comm.rank == 2))
    comm.dlarrayRecv(ht.empty((1,)), None, comm.rank + 1)


def test_timeout_names_the_rank_that_holds_up_the_missing_one():
    output = run_job(wait_in_a_chain, workers=3, status=FAILURE).output
    assert "for rank 1 in a receive from rank 1. Rank 1 waits for rank 2 in a receive from rank 2" in output


def disagree(about):
    comm = ht.wrapped_mpi_nccl_init()
    x = ht.Variable("x", value=np.ones(4))
    if about == "counts":
        node = ht.alltoallv_op(x, [2, 2], recv_counts=[2, 2] if comm.rank else [2, 3])
    elif comm.rank == 0:
        node = ht.pipeline_send_op(x, 1)
    else:
        node = ht.pipeline_receive_op(0, shape=(3,)) if about == "a message" else x
    run(ht.Executor([node], ctx=ht.cpu()))


@pytest.mark.parametrize(
    ("about", "text"),
    [
        ("counts", "in alltoallv of f32, rank 1 sends 2 elements to rank 0, which expects 3"),
        ("a message", "rank 1 is at a receive of f32[3] from rank 0, but that rank has sent f32[4]"),
        (
            "whether there is one",
            "rank 1 has reached the end of its program, but never received rank 0's send of f32[4]",
        ),
    ],
)
def test_disagreement_ends_the_job(about, text):
    assert text in run_job(disagree, about, environment=PATIENT, status=FAILURE).output


def swallow_a_fault():
    table, ids = ht.Variable("table", value=np.ones((2, 2))), ht.Variable("ids")
    executor = ht.Executor([ht.allreduceCommunicate_op(ht.embedding_lookup_op(table, ids))], ctx=ht.cpu())
    with pytest.raises(ht.HetuError):
        run(executor, {ids: [5 * ht.get_rank_id()]})
    time.sleep(1000 * ht.get_rank_id())


def test_catching_the_error_does_not_save_the_job():
    output = run_job(swallow_a_fault, environment=PATIENT, status=FAILURE).output
    assert re.search(r"rank 1 failed: embedding_lookup", output), output


def swallow_a_fault_of_a_micro_batch():
    """Its forward phase talks to nobody."""
    with ht.context([ht.cpu(0), ht.cpu(1)]):
        ids = ht.Variable("ids")
        loss = ht.reduce_sum_op(ht.embedding_lookup_op(ht.init.ones((2, 2)), ids), [0, 1])
        executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize(loss)], pipeline="pipedream")
    with pytest.raises(ht.HetuError):
        executor.run(feed_dict=[{ids: [0]}, {ids: [5 * rank()]}])
    time.sleep(1000 * rank())


def test_fault_between_the_updates_of_a_pipeline_ends_the_job():
    output = run_job(swallow_a_fault_of_a_micro_batch, environment=PATIENT, status=FAILURE, deadline=30).output
    assert re.search(r"rank 1 failed: embedding_lookup", output), output


def join_unless_first():
    time.sleep(1000 * (rank() == 0))
    ht.wrapped_mpi_nccl_init()


def test_timeout_at_the_start_names_both_ranks():
    output = run_job(join_unless_first, environment={"HETU_TIMEOUT": 2}, status=1).output
    assert "rank 1 has waited 2 s" in output and "while waiting for rank 0 to join" in output


def join_or_leave():
    if rank() == 1:
        ht.wrapped_mpi_nccl_init()


def test_a_rank_that_ends_without_joining_ends_the_job():
    assert "rank 0 exited without joining" in run_job(join_or_leave, environment=PATIENT, status=1, deadline=30).output


def wait_with_no_file_to_spare():
    comm = ht.wrapped_mpi_nccl_init()
    comm.barrier()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    time.sleep(0.5 * comm.rank)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        comm.barrier()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_slow_rank_is_not_taken_for_dead_by_one_that_cannot_open_files():
    run_job(wait_with_no_file_to_spare)


def use_new_groups_at_once():
    """Each thread has a group, and the ranks start them in different orders."""
    world = ht.wrapped_mpi_nccl_init()
    groups = [world.subgroup(ranks) for ranks in itertools.permutations(range(world.nrank))]

    def add_up(group):
        total = ht.array(np.ones(1), ht.cpu())
        group.dlarrayNcclAllReduce(total, total)
        return total.asnumpy().item()

    with ThreadPoolExecutor(len(groups)) as pool:
        return list(pool.map(add_up, groups[:: -1 if world.rank else 1]))


def test_threads_can_use_new_groups_at_once():
    assert run_job(use_new_groups_at_once, workers=3, environment={"HETU_TIMEOUT": 60}).values == [[3] * 6] * 3


def fork_during_a_collective():
    comm = ht.wrapped_mpi_nccl_init()
    if comm.rank == 1:
        comm.dlarrayRecv(ht.empty((1,)), None, 0)
        return comm.barrier()
    waiter = threading.Thread(target=comm.barrier)
    waiter.start()
    time.sleep(0.3)
    if (child := os.fork()) == 0:
        with refused(ht.errors.CommunicationError, "forked child"):
            comm.barrier()
        sys.exit(5)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    comm.dlarraySend(ht.empty((1,)), None, 1)
    waiter.join()
    return status


def test_forked_child_is_refused_and_leaves_the_job_alone():
    assert run_job(fork_during_a_collective, deadline=30).values == [5, None]


def exit_while_a_daemon_listens():
    comm = ht.wrapped_mpi_nccl_init()
    threading.Thread(target=comm.dlarrayRecv, args=(ht.empty((1,)), None, 1 - comm.rank), daemon=True).start()
    comm.barrier()
    time.sleep(0.2)


def test_a_rank_may_end_while_a_daemon_listens():
    run_job(exit_while_a_daemon_listens, deadline=30)


def wait_for_ctrl_c(in_a_run):
    comm = ht.wrapped_mpi_nccl_init()
    time.sleep(1000 * comm.rank)
    step = trainer()[1]
    print("waiting", flush=True)
    step() if in_a_run else comm.barrier()


@pytest.mark.parametrize("in_a_run", [True, False])
def test_ctrl_c_stops_a_wait(in_a_run):
    with Job(wait_for_ctrl_c, in_a_run, environment=PATIENT) as job:
        job.wait_for("waiting")
        time.sleep(0.3)
        os.kill(job.processes(PMI_RANK=0)[0], signal.SIGINT)
        assert "KeyboardInterrupt" in job.finish(FAILURE).output


def work_apart():
    """Ranks that share no collective never wait for each other, however short the timeout."""
    comm = ht.wrapped_mpi_nccl_init()
    pair = ht.new_group_comm([0, 1])
    comm.barrier()
    if comm.rank == 2:
        os.environ["HETU_TIMEOUT"] = "2"
        return listening_sockets()
    time.sleep(3 * comm.rank)
    pair.barrier()
    return listening_sockets()


def test_only_members_wait_and_nobody_listens():
    assert run_job(work_apart, workers=3).values == [[], [], []]


def test_info_names_the_libraries():
    info = dict(ht._core.build_info())
    assert "MPI" in info["MPI"]
    assert "unavailable" not in info["MPI"]
    assert info["NCCL"]
