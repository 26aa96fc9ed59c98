"""heturun within a Slurm allocation, whose nodes it reaches through srun."""

import os
import re
import subprocess

from ...errors import HetuOSError, HetuValueError
from .cluster import Host


def in_allocation() -> bool:
    """In a batch script or under salloc. A step that srun has started has its own node, and is no such place."""
    return "SLURM_JOB_NODELIST" in os.environ and (_step_tasks() == 0 or _is_interactive_shell())


def _step_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or 0)


def _is_interactive_shell() -> bool:
    return "SLURM_PTY_PORT" in os.environ and _step_tasks() == 1


def require_one_task() -> None:
    if _step_tasks() > 1:
        raise HetuValueError(
            f"srun has started heturun {_step_tasks()} times, which would make as many separate jobs. Leave out either "
            "heturun or srun: each of them starts the workers on all nodes of the allocation"
        )


def _expanded(counts: str) -> list[int]:
    """Slurm writes 2,2,2,1 as `2(x3),1`."""
    return [int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts) for _ in range(int(times or 1))]


def _node_names() -> list[str]:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError) as error:
        raise HetuOSError(f"cannot list the nodes of the Slurm allocation: {error}. Name the hosts with -H") from None


def allocated_hosts(workers: int | None, servers: int) -> list[Host]:
    """By default a worker for each task of the allocation. Any other count is divided evenly, as are the servers."""
    is_local = os.environ.get("SLURMD_NODENAME") == os.environ["SLURM_JOB_NODELIST"]
    names = ["localhost"] if is_local else _node_names()

    def divided(total: int) -> list[int]:
        return [total // len(names) + (node < total % len(names)) for node in range(len(names))]

    names_tasks = {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"} & os.environ.keys()
    counts = _expanded(os.environ.get("SLURM_TASKS_PER_NODE", "")) if names_tasks else []
    if len(counts) != len(names) or workers not in (None, sum(counts)):
        counts = divided(workers or len(names))
    if is_local:
        return [Host(names[0], counts[0], servers, local=True)]
    return [
        Host(name, node_workers, node_servers, in_allocation=True)
        for name, node_workers, node_servers in zip(names, counts, divided(servers), strict=True)
        if node_workers or node_servers
    ]


def srun(host: Host) -> list[str]:
    """Starts one task that has all that the allocation holds on the node."""
    place = [f"--nodelist={host.name}", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1"]
    limits = [f"--unset={name}" for name in os.environ if name.startswith(("SLURM_", "SRUN_")) and "_PER_TASK" in name]
    return ["env", *limits, "srun", *place, "--overlap", "--whole", "--mpi=none", "--quiet"]
