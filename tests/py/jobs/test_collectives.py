"""The collectives as nodes, among real processes. Each job checks many things, since starting one is slow."""

import pytest

import hetu as ht
from collective_checks import check_everything
from jobs import run_job


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_collectives(workers, device, tmp_path):
    """On a GPU the ranks share it, and stage through MPI."""
    assert run_job(check_everything, tmp_path, int(device == "gpu"), workers=workers).values == list(range(workers))


def test_collectives_with_a_gpu_for_each_rank(device, tmp_path):
    info = dict(ht._core.build_info())
    gpus = int(info["GPU"].split()[0]) if device == "gpu" else 0
    if gpus < 2:
        pytest.skip("NCCL needs --device=gpu and two GPUs")
    assert "unavailable" not in info["NCCL"]
    assert run_job(check_everything, tmp_path, gpus, workers=gpus).values == list(range(gpus))
