"""Which processes run on which host: from a YAML file, or from Open MPI's list of hosts."""

import re
import socket
from dataclasses import dataclass

from ...errors import HetuValueError
from .config import is_count, read_yaml

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# SSH may hand a name on to a shell, through a ProxyCommand.
_HOST_NAME = re.compile(r"[\w:][\w.:-]*", re.ASCII)


@dataclass
class Host:
    name: str
    workers: int = 0
    servers: int = 0
    local: bool = False
    in_allocation: bool = False  # Of Slurm, so srun reaches it.


def _is_this_host(name: str) -> bool:
    own = socket.gethostname().lower()
    return name.lower() in (*LOOPBACK_NAMES, own, own.partition(".")[0])


def read_cluster(path: str) -> list[Host]:
    """The hosts of a classic YAML file, the chief first."""
    nodes = read_yaml(path).mapping(["nodes"], required=["nodes"])["nodes"]
    hosts: list[Host] = []
    lines: dict[str, int] = {}
    chief = None
    for node in nodes.items():
        fields = node.mapping(["host", "workers", "servers", "chief"], required=["host"])
        name = fields["host"].text()
        if not _HOST_NAME.fullmatch(name):
            fields["host"].refuse(f"{name!r} is no host name or address; set users and ports in SSH's configuration")
        if name.lower() in lines:
            fields["host"].refuse(f"the host {name} is already listed on line {lines[name.lower()]}")
        lines[name.lower()] = fields["host"].line
        workers, servers = (fields[key].count() if key in fields else 0 for key in ("workers", "servers"))
        if "chief" in fields and fields["chief"].flag():
            if chief:
                fields["chief"].refuse(f"only one host can be the chief, and line {chief.line} names another")
            chief = fields["chief"]
            hosts.insert(0, Host(name, workers, servers, local=True))
        else:
            hosts.append(Host(name, workers, servers, _is_this_host(name)))
    if not chief:
        nodes.refuse("no host has 'chief: true'; give that to the one on which heturun is started")
    if not any(host.workers for host in hosts):
        nodes.refuse("no host has any 'workers'")
    return hosts


def parse_hosts(text: str, workers: int | None, servers: int) -> list[Host]:
    """Fills the slots of `a:2,b:2` in order. Hosts without a count share the workers evenly."""
    slots: dict[str, int] = {}
    for item in text.split(","):
        name, colon, count = item.strip().partition(":")
        if not _HOST_NAME.fullmatch(name) or (colon and not is_count(count)):
            raise HetuValueError(f"-H takes HOST[:SLOTS] separated by commas, and {item!r} is not one")
        slots[name] = slots.get(name, 0) + int(count or 1)
    total = sum(slots.values())
    left = workers or total
    if left > total and ":" not in text:
        slots = {name: count * -(-left // total) for name, count in slots.items()}
    elif left > total or left == 0:
        raise HetuValueError(f"-H has {total} slots, which is too few for {left or 'any'} workers")
    hosts: list[Host] = []
    for name, room in slots.items():
        hosts.append(Host(name, min(room, left), 0 if hosts else servers, _is_this_host(name)))
        left -= hosts[-1].workers
    if servers and not any(host.local for host in hosts):
        hosts.append(Host(socket.gethostname(), local=True))  # For the scheduler.
    return hosts
