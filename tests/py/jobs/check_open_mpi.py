"""Jobs of a Hetu that was built on the system's Open MPI: `scripts/check-all open-mpi` builds one and runs this."""

import sys

import pytest

import hetu as ht
from jobs import FAILURE, run_job
from launched import DEFAULTS, assert_equals_one_process, bare_variables, share_mpi, train_in_every_mode
from test_job_faults import train_with


def mpirun(workers):
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
    return ["mpirun.openmpi", *options, "--mca", "oob_tcp_if_include", "lo", "-n", workers]


def test_the_build_has_open_mpi():
    assert dict(ht._core.build_info())["MPI"].startswith("Open MPI")


@pytest.mark.parametrize("workers", [2, 3])
def test_job_equals_one_process(workers):
    assert_equals_one_process(
        run_job(train_in_every_mode, launcher=mpirun(workers), environment=DEFAULTS).values, workers
    )


@pytest.mark.parametrize("hetu_first", [False, True])
def test_mpi4py_shares_the_mpi(hetu_first):
    assert run_job(share_mpi, hetu_first, False, launcher=mpirun(2)).values == [(3, 1)] * 2


def test_a_stall_is_named():
    output = run_job(train_with, "stalls", 1, 4, launcher=mpirun(3), status=FAILURE).output
    assert "waited 1 s for rank 1 in allreduce (sum) of f32[4]" in output


def test_another_launcher_is_refused_with_the_command():
    command = [sys.executable, "-c", "import hetu; hetu.get_rank_size()"]
    assert "Run instead:\n  mpirun -n 2" in run_job(command, launcher=bare_variables(2), status=1).output
