"""The classic launcher, and heturun's servers."""

import argparse
import os
import signal
import sys
import time

import pytest

import hetu as ht
from helpers import refused
from hetu import launcher
from hetu.distributed._launch.plan import reserved_port
from jobs import FAILURE, Job, run_job


@pytest.fixture
def config(tmp_path):
    with reserved_port() as port:
        (tmp_path / "job.yml").write_text(
            f"shared:\n  DMLC_PS_ROOT_URI : 127.0.0.1\n  DMLC_PS_ROOT_PORT : {port}\n  DMLC_NUM_WORKER : 2\n"
            "  DMLC_NUM_SERVER : 1\n  DMLC_PS_VAN_TYPE : p3\nlaunch:\n  worker : 2\n  server : 1\n  scheduler : true\n"
        )
        yield tmp_path / "job.yml"


def work(args):
    workers = ht.get_worker_communicate()
    workers.BarrierWorker()
    os.write(1, f"worker {workers.rank()} of {args.num_local_worker} is a {os.environ['DMLC_ROLE']}\n".encode())
    if args.ending == "exit" and workers.rank() == 1:
        sys.exit(5)
    if args.ending:
        time.sleep(100)


def launch(config, ending=None):
    launcher.launch(work, argparse.Namespace(config=config, ending=ending))


def test_launch_runs_the_target_in_each_worker(config):
    output = run_job(launch, config, launcher=[]).output
    assert sorted(output.splitlines()) == [f"worker {each} of 2 is a worker" for each in range(2)]


def test_a_failing_role_stops_the_rest(config):
    assert "hetu.launcher: a " in run_job(launch, config, "exit", launcher=[], status=FAILURE, deadline=30).output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_no_role_outlives_the_launcher(config, number):
    with Job(launch, config, "sleep", launcher=[]) as job:
        job.wait_for("is a worker", 2)
        job.process.send_signal(number)
        job.finish(FAILURE, deadline=30)


def worker_rank():
    ht.worker_init()
    own = ht.get_worker_communicate().rank()
    ht.worker_finish()
    return own


def test_servers_for_workers_that_start_elsewhere(config):
    shared = dict(line.strip().split(" : ") for line in config.read_text().splitlines() if "DMLC_" in line)
    with Job([sys.executable, "-m", "hetu.launcher", config, "--sched"], launcher=[]) as servers:
        assert run_job(worker_rank, environment=shared).values == [0, 1]
        servers.finish()


def test_heturun_starts_servers_and_numbers_workers_by_rank():
    assert run_job(worker_rank, workers=3, servers=2).values == [0, 1, 2]


def test_servers_that_are_never_used_end_with_the_workers():
    run_job(["true"], servers=1, deadline=30)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("worker :", "workers :", ["line 8", "'worker'"]),
        ("p3", "[p3]", ["line 6", "text"]),
        ("launch", "x", ["launch"]),
    ],
)
def test_a_bad_file_starts_nothing(config, old, new, words):
    config.write_text(config.read_text().replace(old, new))
    with refused(ValueError, *words):
        launch(config)
    assert "DMLC_PS_VAN_TYPE" not in os.environ
