"""Two hosts on one machine: network namespaces that a veth pair joins. They need root and iproute2."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from jobs import wait_until

ADDRESSES = {"chief.cluster.invalid": "10.213.0.1", "second.cluster.invalid": "10.213.0.2"}
CHIEF, SECOND = ADDRESSES
ALIASES = {CHIEF: "node1", SECOND: "node2"}
# A host also has its own name, list of hosts and shared memory, so that MPI finds no way round the network.
BOOT = """hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount -t tmpfs none /dev/shm &&
    mount -t tmpfs none /run && mkdir /run/sshd && touch "$2/$1.up" && exec sleep infinity"""


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, timeout=30, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Hosts:
    folder: Path
    namespaces: dict
    first_processes: dict
    undo: contextlib.ExitStack

    def on(self, host):
        """What to put before a command."""
        target = self.first_processes[host].pid
        return ["nsenter", f"--target={target}", "--net", "--uts", "--ipc", "--mount", f"--wd={Path.cwd()}"]

    def start(self, host, *command):
        """A daemon, which ends with the hosts."""
        daemon = self.undo.enter_context(subprocess.Popen(list(map(str, [*self.on(host), *command]))))
        self.undo.callback(daemon.kill)

    def bytes_on_the_wire(self):
        (link,) = json.loads(call("ip", "-n", self.namespaces[CHIEF], "-json", "-stats", "link", "show", "wire"))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def remove_namespace(name):
    for pid in call("ip", "netns", "pids", name).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    call("ip", "netns", "delete", name)


@contextlib.contextmanager
def two_hosts(folder, *programs):
    """Skips the test unless those programs are installed."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["ip", *programs])):
        pytest.skip(f"needs root, and the programs {', '.join(['ip', *programs])}")
    lines = ["127.0.0.1 localhost", *(f"{address} {host} {ALIASES[host]}" for host, address in ADDRESSES.items())]
    (folder / "hosts").write_text("\n".join(lines) + "\n")
    names = {host: f"hetu-{os.getpid()}-{n}" for n, host in enumerate(ADDRESSES)}
    with contextlib.ExitStack() as undo:
        hosts = Hosts(folder, names, {}, undo)
        for name in names.values():
            call("ip", "netns", "add", name)
            undo.callback(remove_namespace, name)
        call("ip", "-n", names[CHIEF], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[SECOND])
        for host, address in ADDRESSES.items():
            for change in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                call("ip", "-n", names[host], *change.split())
            boot = ["unshare", "--uts", "--ipc", "--mount", "sh", "-c", BOOT, "boot", host, folder]
            hosts.first_processes[host] = undo.enter_context(
                subprocess.Popen(["ip", "netns", "exec", names[host], *boot])
            )
            undo.callback(hosts.first_processes[host].kill)
            assert wait_until((folder / f"{host}.up").exists, 30), f"{host} did not start"
        yield hosts
