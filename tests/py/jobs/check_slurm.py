"""Jobs under a Slurm of their own, whose two nodes are the namespaces of two_hosts.py.

It needs root, iproute2, Slurm and MUNGE, so pytest does not collect it by itself: `scripts/check-all slurm` runs it.
"""

import contextlib
import os
import re
import shlex
import socket
import time
from pathlib import Path

import numpy as np
import pytest

from jobs import HETURUN, Job, run_job, wait_until
from launched import DEFAULTS, assert_equals_one_process, count_rows, free_port, torchrun, train_in_every_mode
from two_hosts import ADDRESSES, ALIASES, CHIEF, SECOND, call, two_hosts

CONFIGURATION = """
ClusterName=check
SlurmctldHost=chief({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
SlurmctldDebug=error
SlurmdDebug=error
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node[1-2] CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, hosts):
        self.hosts = hosts
        self.prefix = [*hosts.on(CHIEF), "env", f"SLURM_CONF={hosts.folder}/slurm.conf"]

    def call(self, *command):
        return call(*self.prefix, *command).strip()

    def files_in_shared_memory(self):
        return [name for host in ADDRESSES for name in call(*self.hosts.on(host), "ls", "/dev/shm").split()]


@contextlib.contextmanager
def slurm_cluster(folder):
    with two_hosts(folder, "munged", "slurmctld", "slurmd") as hosts:
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, address=ADDRESSES[CHIEF]))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Never used, but must not be searched for.
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        hosts.start(CHIEF, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        assert wait_until((folder / "munge.socket").exists, 30)
        hosts.start(CHIEF, "slurmctld", "-D", "-f", folder / "slurm.conf")
        for host, node in ALIASES.items():
            hosts.start(host, "slurmd", "-D", "-N", node, "-f", folder / "slurm.conf")
        slurm = Slurm(hosts)
        assert wait_until(lambda: slurm.call("sinfo", "-h", "-p", "usual", "-o", "%D %t") == "2 idle", 30)
        yield slurm


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def train_and_tell_where():
    return train_in_every_mode() | {"host": socket.gethostname()}


ALLOCATE = ["salloc", "--quiet", "--nodes=2", "--ntasks=3"]
LAUNCHERS = {
    "srun": ["srun", "--nodes=2", "--ntasks=3"],
    "srun with PMI": ["srun", "--nodes=2", "--ntasks=3", "--mpi=pmi2"],
    "heturun": [*ALLOCATE, *HETURUN],
    "heturun with servers": [*ALLOCATE, *HETURUN, "-s", 2],
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_job_equals_one_process(slurm, name):
    launcher = slurm.prefix + LAUNCHERS[name]
    values = run_job(train_and_tell_where, launcher=launcher, workers=3, environment=DEFAULTS).values
    assert_equals_one_process(values, 3)
    assert [each["host"] for each in values] == [CHIEF, CHIEF, SECOND]
    assert slurm.files_in_shared_memory() == []


def test_torchrun_on_each_node(slurm):
    options = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=node1", f"--master-port={free_port()}"]
    each_node = ["sh", "-c", f'{shlex.join(torchrun(*options))} --node-rank=$SLURM_NODEID "$@"', "node"]
    launcher = [*slurm.prefix, "srun", "--nodes=2", "--ntasks=2", "--mpi=pmi2", *each_node]
    assert_equals_one_process(run_job(train_and_tell_where, launcher=launcher, environment=DEFAULTS).values, 4)


def test_srun_heturun_is_refused(slurm):
    launcher = [*slurm.prefix, "srun", "--nodes=2", *HETURUN, "-n", 2]
    assert "Leave out either heturun or srun" in run_job("true", launcher=launcher, status=2).output


def batch_script_of_the_manual():
    page = (Path(__file__).parents[3] / "docs/launching.md").read_text()
    return re.search(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", page, re.DOTALL)[1]


@pytest.mark.parametrize(
    ("launcher", "mode"),
    [("srun", "Hybrid"), ("srun --mpi=pmi2", "AllReduce"), (f"{shlex.join(HETURUN)} -s 1", "Hybrid")],
    ids=["srun", "srun with PMI", "heturun"],
)
def test_preempted_job_resumes(slurm, launcher, mode, tmp_path):
    script = batch_script_of_the_manual()
    assert "srun python train.py" in script
    (tmp_path / "job.sh").write_text(script.replace("srun python train.py", f'{launcher} "$@"'))
    # These nodes have two cores each, and no GPU.
    resources = ["--ntasks-per-node=2", "--cpus-per-task=1", f"--output={tmp_path}/log"]
    until_all_have_ended = 'sbatch "$@" && while [ -n "$(squeue -h)" ]; do sleep 0.5; done'
    submit = [*slurm.prefix, "sh", "-c", until_all_have_ended, "submit", *resources, tmp_path / "job.sh"]
    with Job(count_rows, tmp_path, mode, 5, launcher=submit, workers=4, environment=DEFAULTS) as job:
        assert wait_until(lambda: len(list(tmp_path.glob("paused.*"))) == 4), (tmp_path / "log").read_text()
        number = slurm.call("squeue", "-h", "-o", "%i")
        slurm.call("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
        assert wait_until(lambda: slurm.call("squeue", "-h", "-j", number, "-O", "PreemptTime") not in ("N/A", "None"))
        assert not wait_until(lambda: not job.processes(SLURM_JOB_ID=number), 3)  # The signal needs time to arrive.
        (tmp_path / "go on").touch()
        requeued = wait_until(lambda: slurm.call("squeue", "-h", "-j", number, "-o", "%t") == "PD")
        assert requeued and slurm.files_in_shared_memory() == []
        time.sleep(3)  # A node refuses to launch a job that it has only just killed.
        slurm.call("scontrol", "update", f"JobId={number}", "StartTime=now")  # Otherwise it rests for two minutes.
        values = job.finish(deadline=200).values
    for each in values:
        assert each["start"] == 5, (tmp_path / "log").read_text()
        np.testing.assert_allclose(each["counts"], 1, atol=1e-6)
    assert slurm.files_in_shared_memory() == []
