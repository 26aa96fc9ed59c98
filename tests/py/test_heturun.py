"""heturun on one host: what its processes get, what it prints, and how a job ends."""

from jobs import rank, run_job


def scaled_rank(scale):
    return rank() * scale


def test_every_worker_runs_the_command():
    assert run_job(scaled_rank, 10, workers=3).values == [0, 10, 20]
