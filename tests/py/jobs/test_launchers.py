"""One script under launchers other than heturun. Slurm and Open MPI are in check_slurm.py and check_open_mpi.py."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import in_new_process, refused
from jobs import FAILURE, HETURUN, Job, listening_sockets, rank, run_job, wait_until
from launched import (
    DEFAULTS,
    assert_equals_one_process,
    bare_variables,
    count_rows,
    free_port,
    named_shared_memory,
    share_mpi,
    together,
    torchrun,
    train,
    train_in_every_mode,
)

CORES = len(os.sched_getaffinity(0))


def mpiexec(workers):
    launcher = shutil.which("mpiexec.gforker", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        pytest.skip("MPICH's mpiexec.gforker is not installed")
    return [launcher, "-n", workers]


def two_torchrun_nodes():
    options = "--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    return together(*(f'{shlex.join(torchrun(*options, f"--node-rank={node}"))} "$@"' for node in range(2)))


def as_slurm_tasks():
    shared = f"SLURM_STEP_NUM_TASKS=2 SLURM_GTIDS=0,1 SLURM_JOB_ID={free_port()} SLURM_STEP_ID=0"
    return together(*(f'SLURM_PROCID={task} {shared} "$@"' for task in range(2)))


LAUNCHERS = {
    "heturun without servers": lambda: [*HETURUN, "-n", 2],
    "torchrun": lambda: torchrun("--standalone", "--nproc-per-node=2"),
    "two torchrun nodes": two_torchrun_nodes,
    "mpiexec": lambda: mpiexec(2),
    "bare variables": lambda: bare_variables(2),
    "Slurm's variables": as_slurm_tasks,
}


def train_and_look_around():
    results = train_in_every_mode()
    return results | {"files": named_shared_memory(), "sockets": listening_sockets(), "cores": os.sched_getaffinity(0)}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_job_equals_one_process(name):
    values = run_job(train_and_look_around, launcher=LAUNCHERS[name](), environment=DEFAULTS).values
    assert_equals_one_process(values, 2)
    assert CORES == 1 or not values[0]["cores"] & values[1]["cores"]
    for each in values:
        assert each["threads"] == max(CORES // 2, 1)
        assert each["files"] == set()
        assert [line for line in each["sockets"] if line.split()[3] == "0A"] == []


def serve_alone():
    for name, value in train("PS").items():
        np.testing.assert_allclose(value, train(None)[name], atol=1e-5)


def test_one_process_hosts_its_own_server():
    in_new_process(serve_alone, environment=DEFAULTS)


def threads():
    return ht.get_num_threads()


@pytest.mark.skipif(CORES < 4, reason="with fewer than four cores, a share of two ranks is 1 too")
@pytest.mark.parametrize(("given", "expected"), [(None, CORES // 2), ("1", 1)])
def test_only_a_thread_count_of_the_users_stands_under_torchrun(given, expected):
    """torchrun adds OMP_NUM_THREADS=1 to its workers' variables, but was not started with it."""
    variables = "RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none OMP_NUM_THREADS=1"
    launcher = ["sh", "-c", f'{variables} "$@"; exit', "torchrun"]
    assert run_job(threads, launcher=launcher, workers=1, environment={"OMP_NUM_THREADS": given}).values == [expected]


def test_ranks_that_never_join_share_the_cores_too():
    assert run_job(threads, launcher=mpiexec(2), environment=DEFAULTS).values == [max(CORES // 2, 1)] * 2


@pytest.mark.parametrize("mode", ["AllReduce", "Hybrid"])
def test_torchrun_goes_on_with_two_of_three_workers(mode, tmp_path):
    options = ["--nnodes=2:3", "--max-restarts=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    options += ["--rdzv-id=elastic", "--monitor-interval=0.1"]
    timing = "last_call_timeout=3,keep_alive_interval=1,keep_alive_max_attempt=5"
    agents = [torchrun(*options, f"--rdzv-conf={timing},is_host={int(node == 0)}") for node in range(3)]
    launcher = together(*(f'NODE={node} {shlex.join(agent)} "$@"' for node, agent in enumerate(agents)))
    with Job(count_rows, tmp_path, mode, 5, launcher=launcher, environment=DEFAULTS) as job:
        assert wait_until(lambda: len(list(tmp_path.glob("paused.*"))) == 3), job.output()
        for pid in job.processes(NODE=2):
            os.kill(pid, signal.SIGKILL)
        outcome = job.finish(status=None)
    for each in outcome.values:
        assert (each["start"], each["workers"]) == (3, 2), outcome.output
        np.testing.assert_allclose(each["counts"], 1, atol=1e-6)


def size():
    return ht.get_rank_size()


@pytest.mark.parametrize(
    ("rank_", "words"), [(0, "worker 1 did not join within 1 s"), (1, "did not appear within 1 s")]
)
def test_a_lone_rank_waits_only_until_the_deadline(rank_, words):
    variables = {"RANK": rank_, "WORLD_SIZE": 2, "MASTER_ADDR": "localhost", "MASTER_PORT": free_port()}
    output = run_job(size, launcher=["env"], environment=variables | {"HETU_TIMEOUT": 1}, status=1).output
    assert f"rank {rank_} of 2 cannot join its job" in output and words in output


def join_in_vain(error, *words):
    for _ in range(2):
        with refused(getattr(ht.errors, error), *words):
            ht.wrapped_mpi_nccl_init()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (
            {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "1"},
            ["CommunicationError", "heturun -n 4", "Open MPI"],
        ),
        ({"WORLD_SIZE": "4"}, ["HetuValueError", 'RANK must be from 0 to 3, but it is ""']),
        ({"WORLD_SIZE": "$(N)", "RANK": "0", "MASTER_ADDR": "localhost"}, ["HetuValueError", 'but it is "$(N)"']),
        ({"RANK": "1", "MASTER_ADDR": "localhost"}, ["HetuValueError", "WORLD_SIZE must be the number of ranks"]),
        ({"WORLD_SIZE": "4", "RANK": "4"}, ["HetuValueError", 'but it is "4"']),
        ({"WORLD_SIZE": "4", "RANK": "1"}, ["HetuValueError", "MASTER_ADDR is not set"]),
        (
            {"WORLD_SIZE": "4", "RANK": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "x"},
            ["HetuValueError", 'MASTER_PORT is "x"'],
        ),
    ],
)
def test_variables_that_do_not_fit_are_refused(environment, expected):
    in_new_process(join_in_vain, *expected, environment=environment)


def join_alone():
    assert ht.get_rank_size() == 1
    train("AllReduce")
    assert "libmpi" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("environment", [{}, {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}], ids=["plain", "batch script"])
def test_process_that_was_not_launched_is_a_world_of_one(environment):
    in_new_process(join_alone, environment=environment)


@pytest.mark.parametrize("name", ["HETU_JOB_SECRET", "TORCHELASTIC_RUN_ID"])
@pytest.mark.parametrize("master", ["localhost", "LOCALHOST"], ids=["one host", "taken for another, so over TCP"])
def test_rendezvous_admits_only_those_with_the_secret(name, master):
    def launcher(*secrets):
        shared = f"WORLD_SIZE=2 MASTER_ADDR={master} MASTER_PORT={free_port()}"
        return together(*(f'RANK={own} {shared} {secret} "$@"' for own, secret in enumerate(secrets)))

    ours, theirs = (f"{name}={digit * 64}" for digit in "12")
    assert run_job(size, launcher=launcher(ours, ours)).values == [2, 2]
    outcome = run_job(size, launcher=launcher(ours, theirs), environment={"HETU_TIMEOUT": 3}, status=1)
    assert outcome.values == [None, None] and "worker 1 did not join" in outcome.output


@pytest.mark.parametrize(("master", "words"), [("localhost", "did not join"), ("LOCALHOST", "two jobs have met")])
def test_jobs_whose_ports_are_equal_modulo_10000_do_not_mix(master, words):
    port = free_port()
    lines = (f'RANK={own} WORLD_SIZE=2 MASTER_ADDR={master} MASTER_PORT={port - own * 10000} "$@"' for own in range(2))
    outcome = run_job(size, launcher=together(*lines), environment={"HETU_TIMEOUT": 2}, status=1)
    assert outcome.values == [None, None] and words in outcome.output


def die_or_sleep():
    ht.wrapped_mpi_nccl_init().barrier()
    if rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1000)


def test_a_death_ends_a_job_that_no_launcher_watches():
    output = run_job(die_or_sleep, launcher=bare_variables(2), status=FAILURE, deadline=30).output
    assert "rank 0 stops: worker 1" in output and "died" in output


ASK = """
import hetu as ht
print(ht.get_rank_id(), ht.get_rank_size())
try:
    ht.wrapped_mpi_nccl_init().barrier()
except ht.errors.CommunicationError as error:
    print(error)
"""


def ask_a_subprocess(joins_first):
    if joins_first:
        ht.get_rank_size()
    answer = subprocess.run([sys.executable, "-c", ASK], capture_output=True, text=True, timeout=60, check=True).stdout
    ht.wrapped_mpi_nccl_init().barrier()
    return answer


@pytest.mark.parametrize(
    ("name", "joins_first"), [("mpiexec", False), ("mpiexec", True), ("bare variables", True)], ids=str
)
def test_a_subprocess_knows_its_parents_rank_but_takes_no_part(name, joins_first):
    for own, answer in enumerate(run_job(ask_a_subprocess, joins_first, launcher=LAUNCHERS[name]()).values):
        assert answer.startswith(f"{own} 2\n") and f"was started by rank {own}" in answer


@pytest.mark.parametrize(
    ("name", "hetu_first", "finalizes"),
    [
        ("heturun without servers", False, False),
        ("mpiexec", False, True),
        ("mpiexec", True, False),
        ("bare variables", True, True),
    ],
    ids=str,
)
def test_mpi4py_shares_the_mpi(name, hetu_first, finalizes):
    pytest.importorskip("mpi4py")
    outcome = run_job(share_mpi, hetu_first, finalizes, launcher=LAUNCHERS[name](), environment={"UCX_TLS": "self,sm"})
    assert outcome.values == [(3, 1)] * 2


def test_mpi4py_that_has_started_alone_is_named():
    pytest.importorskip("mpi4py")
    settings = {"launcher": bare_variables(2), "environment": {"UCX_TLS": "self,sm"}}
    assert "Join Hetu's job first" in run_job(share_mpi, False, False, status=1, **settings).output


def raise_beside_mpi4py():
    from mpi4py import MPI

    assert ht.get_rank_id() == 0
    MPI.COMM_WORLD.barrier()


def test_an_exception_ends_the_job_although_mpi4py_finishes_mpi():
    pytest.importorskip("mpi4py")
    assert "rank 1 failed: AssertionError" in run_job(raise_beside_mpi4py, status=1, deadline=30).output


def test_heturun_as_one_of_several_ranks_is_refused():
    assert "Leave out heturun" in run_job("true", environment={"RANK": 0, "WORLD_SIZE": 2}, status=2).output


def test_heturun_under_srun_says_what_to_type():
    outcome = run_job("true", environment={"SLURM_STEP_NUM_TASKS": 2}, status=2)
    assert "Leave out either heturun or srun" in outcome.output
