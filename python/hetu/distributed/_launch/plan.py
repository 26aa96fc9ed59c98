"""The commands and environments of a job's processes."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...errors import HetuOSError, HetuValueError
from .cluster import LOOPBACK_NAMES, Host

SCHEDULER_PORTS = range(13100, 13200)
# What other hosts get of the launcher's environment, by prefix.
_FORWARDED = ("PATH", "PYTHON", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "HETU_", "DMLC_", "OMP_", "NCCL_", "UCX_", "MPIR_")
# What an enclosing launcher may have left, and would mislead the processes.
_DROPPED = ("PMI_", "PMIX_", "OMPI_COMM_", "MPI_LOCAL", "TORCHELASTIC_", "WORLD_SIZE", "HETU_JOINED")


@dataclass
class Job:
    hosts: list[Host]
    command: list[str]
    exports: dict[str, str] = field(default_factory=dict)
    ssh: list[str] = field(default_factory=list)
    bind: bool = True
    grace: float | None = None

    @property
    def workers(self) -> int:
        return sum(host.workers for host in self.hosts)

    @property
    def servers(self) -> int:
        return sum(host.servers for host in self.hosts)

    @property
    def on_one_host(self) -> bool:
        return len(self.hosts) == 1 or all(host.local for host in self.hosts)

    @property
    def chief(self) -> Host:
        return next((host for host in self.hosts if host.local), self.hosts[0])


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """The first port that no scheduler has, in either form. A socket of its name keeps other launchers off it."""
    for port in SCHEDULER_PORTS:
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0heturun-{port}")
                with socket.socket() as across_hosts, socket.socket(socket.AF_UNIX) as on_one_host:
                    across_hosts.bind(("", port))
                    on_one_host.bind(f"\0hetu-{os.geteuid()}-{port}")
            except OSError:
                continue
            yield port
            return
    raise HetuOSError(f"no port from {SCHEDULER_PORTS[0]} to {SCHEDULER_PORTS[-1]} is free for the scheduler")


def _shared_environment(job: Job, port: int | None, restarts: int) -> dict[str, str]:
    defaults = {"PYTHONUNBUFFERED": "1"}
    if not job.bind:
        defaults["HETU_BIND_TO"] = "none"
    if job.on_one_host:
        defaults |= {"UCX_TLS": "self,sm", "NCCL_SOCKET_IFNAME": "lo"}
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in defaults or (name.startswith(_FORWARDED) and name not in ("DMLC_NODE_HOST", "HETU_JOINED"))
    }
    shared = defaults | inherited | job.exports | {"HETU_RESTARTS": str(restarts)}
    # Workers whose servers were started by hand keep the secret of those.
    if not job.on_one_host and (job.servers or "HETU_JOB_SECRET" not in shared):
        shared["HETU_JOB_SECRET"] = os.urandom(32).hex()
    if port is not None:
        if not job.on_one_host and job.chief.name.lower() in LOOPBACK_NAMES:
            raise HetuValueError(f"other hosts cannot reach the scheduler at {job.chief.name}: give this host's name")
        shared |= {
            "DMLC_PS_ROOT_URI": "127.0.0.1" if job.on_one_host else job.chief.name,
            "DMLC_PS_ROOT_PORT": str(port),
            "DMLC_NUM_WORKER": str(job.workers),
            "DMLC_NUM_SERVER": str(job.servers),
        }
    return shared


def orders_for_hosts(job: Job, port: int | None, restarts: int) -> Iterator[tuple[Host, dict[str, Any]]]:
    """What each host's agent is to start. Workers come first, and are named by their ranks."""

    def process(role: str, name: str, **variables: int) -> dict[str, Any]:
        serve = [sys.executable, "-m", "hetu.distributed._launch.role"]
        environment = {key: str(value) for key, value in variables.items() if port or not key.startswith("DMLC_")}
        return {
            "role": role,
            "name": name,
            "command": job.command if role == "worker" else serve,
            "environment": environment | ({"DMLC_ROLE": role} if port else {}),
        }

    shared = _shared_environment(job, port, restarts)
    ranks, servers = iter(range(job.workers)), iter(range(job.servers))
    for host in job.hosts:
        processes = [
            process(
                "worker", str(rank), PMI_RANK=rank, MPI_LOCALRANKID=local, DMLC_WORKER_ID=rank, PMI_SIZE=job.workers
            )
            for local, rank in zip(range(host.workers), ranks, strict=False)
        ]
        processes += [
            process("server", f"server {number}", DMLC_SERVER_ID=number)
            for _, number in zip(range(host.servers), servers, strict=False)
        ]
        if port and host is job.chief:
            processes.append(process("scheduler", "scheduler"))
        if processes:
            counts = {"MPI_LOCALNRANKS": str(host.workers), "HETU_LOCAL_SERVERS": str(host.servers)}
            environment = shared | counts | {"HETU_HOST": host.name}
            order = {"folder": os.getcwd(), "drop": _DROPPED, "environment": environment, "bind": job.bind}
            yield host, order | {"processes": processes}
