"""Jobs across two hosts that are network namespaces, joined by a veth pair and reached through a real sshd.

It needs root, iproute2 and OpenSSH, so pytest does not collect it by itself: `scripts/check-all two-hosts` runs it.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from hetu.communicator.mpi_nccl_comm import ncclDataType_t, ncclRedOp_t
from jobs import FAILURE, Job, run_job, wait_until

ADDRESSES = {"chief.cluster.invalid": "10.213.0.1", "second.cluster.invalid": "10.213.0.2"}
CHIEF, SECOND = ADDRESSES
# A host also has its own name, list of hosts and shared memory, so that MPI finds no way round the network.
BOOT = """hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount -t tmpfs none /dev/shm &&
    mount -t tmpfs none /run && mkdir /run/sshd && exec "$3" -D -e -f "$2/sshd_config" -o ListenAddress="$4" """


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, timeout=30, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Cluster:
    folder: Path
    namespaces: dict
    daemons: dict

    def on(self, host):
        return [
            "nsenter",
            f"--target={self.daemons[host].pid}",
            "--net",
            "--uts",
            "--ipc",
            "--mount",
            f"--wd={Path.cwd()}",
        ]

    def settings(self, workers, servers=(0, 0)):
        """The arguments of `run_job` for these counts on the two hosts."""
        nodes = [
            f"  - host: {host}\n    workers: {workers[n]}\n    servers: {servers[n]}\n    chief: {host == CHIEF}\n"
            for n, host in enumerate(ADDRESSES)
        ]
        (self.folder / "cluster.yml").write_text("nodes:\n" + "".join(nodes))
        launcher = [*self.on(CHIEF), sys.executable, "-m", "hetu.heturun", "--ssh", f"ssh -F {self.folder}/ssh_config"]
        options = ["-c", self.folder / "cluster.yml", "-i", self.folder / "user_key"]
        return {"workers": None, "launcher": launcher, "options": options}

    def bytes_on_the_wire(self):
        (link,) = json.loads(call("ip", "-n", self.namespaces[CHIEF], "-json", "-stats", "link", "show", "wire"))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def write_configuration(folder):
    for key in ("host_key", "user_key"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    hosts = {"localhost": "127.0.0.1"} | ADDRESSES
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))
    (folder / "known_hosts").write_text(f"*.cluster.invalid {(folder / 'host_key.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"UserKnownHostsFile {folder}/known_hosts\nIdentitiesOnly yes\nIdentityAgent none\n"
    )
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\nAuthenticationMethods publickey\n"
        "StrictModes no\nPidFile none\nLogLevel ERROR\n"
    )


def remove_namespace(name):
    for pid in call("ip", "netns", "pids", name).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    call("ip", "netns", "delete", name)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    sshd = shutil.which("sshd")
    if os.geteuid() != 0 or not sshd or not shutil.which("ip"):
        pytest.skip("needs root, iproute2 and an OpenSSH server")
    names = {host: f"hetu-{os.getpid()}-{n}" for n, host in enumerate(ADDRESSES)}
    made = Cluster(tmp_path_factory.mktemp("cluster"), names, {})
    write_configuration(made.folder)
    with contextlib.ExitStack() as undo:
        for name in names.values():
            call("ip", "netns", "add", name)
            undo.callback(remove_namespace, name)
        call("ip", "-n", names[CHIEF], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[SECOND])
        for host, address in ADDRESSES.items():
            for change in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                call("ip", "-n", names[host], *change.split())
            inside = ["ip", "netns", "exec", names[host]]
            boot = ["unshare", "--uts", "--ipc", "--mount", "sh", "-c", BOOT, "boot", host, made.folder, sshd, address]
            made.daemons[host] = undo.enter_context(subprocess.Popen([*inside, *boot]))
            undo.callback(made.daemons[host].kill)
            assert wait_until(lambda inside=inside: call(*inside, "ss", "-Hltn"), 30), "sshd did not start"
        yield made


def where():
    return socket.gethostname(), os.environ["HETU_HOST"]


def test_ranks_run_on_their_hosts(cluster):
    assert run_job(where, **cluster.settings([1, 2])).values == [(host, host) for host in (CHIEF, SECOND, SECOND)]


def add_up(elements):
    world = ht.wrapped_mpi_nccl_init()
    values = ht.array(np.full(elements, world.rank + 1.0), ht.cpu(0))
    world.dlarrayNcclAllReduce(values, values, ncclDataType_t.ncclFloat32, ncclRedOp_t.ncclSum)
    return world.local_rank, set(values.asnumpy())


def test_collectives_cross_the_wire(cluster):
    before, elements = cluster.bytes_on_the_wire(), 1_000_000
    assert run_job(add_up, elements, **cluster.settings([1, 2])).values == [(0, {6}), (0, {6}), (1, {6})]
    assert cluster.bytes_on_the_wire() - before > 2 * 4 * elements


MARKER = np.frombuffer(b"text", np.float32)[0]


def push_and_pull():
    """Also returns whether the marked values were ever seen in the packets of this host's interface."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.bind(("wire", 3))  # ETH_P_ALL
        tap.setblocking(False)
        ht.worker_init()
        servers = ht.get_worker_communicate()
        servers.InitTensor(1, 0, 1000, 1, 0, 0.0, 0.0, 0, 0, [1.0], 1)
        values = ht.array(np.full(1000, MARKER), ht.cpu(0))
        servers.Push(1, values.handle, None)
        servers.Wait(1)
        servers.BarrierWorker()
        servers.Pull(1, values.handle)
        servers.Wait(1)
        ht.worker_finish()
        packets = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                packets += tap.recv(1 << 16)
    return (values.asnumpy() == 2 * MARKER).all(), b"CURVE" in packets, len(packets) > 4000, b"texttext" in packets


def test_servers_on_both_hosts_are_reached_through_curve(cluster):
    assert run_job(push_and_pull, **cluster.settings([1, 1], servers=[1, 1])).values == [(True, True, True, False)] * 2


def test_a_remote_failure_ends_both_hosts(cluster):
    script = "[ $PMI_RANK = 1 ] && echo the cause >&2 && exit 6; sleep 100"
    output = run_job(["sh", "-c", script], status=6, **cluster.settings([1, 2])).output
    assert output.endswith(f"rank 1 on {SECOND} exited with code 6. Its last words:\n[1] the cause\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_no_host_outlives_heturun(cluster, number):
    with Job(["sh", "-c", "setsid sleep 100 & echo ready; sleep 100"], **cluster.settings([1, 1])) as job:
        job.wait_for("ready", 2)
        job.process.send_signal(number)
        job.finish(FAILURE, deadline=30)
