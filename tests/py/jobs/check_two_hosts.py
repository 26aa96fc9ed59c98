"""Jobs across two hosts that are network namespaces, joined by a veth pair and reached through a real sshd.

It needs root, iproute2 and OpenSSH, so pytest does not collect it by itself: `scripts/check-all two-hosts` runs it.
"""

import contextlib
import os
import shutil
import signal
import socket

import numpy as np
import pytest

import hetu as ht
from hetu.communicator.mpi_nccl_comm import ncclDataType_t, ncclRedOp_t
from jobs import FAILURE, HETURUN, Job, run_job, wait_until
from two_hosts import ADDRESSES, CHIEF, SECOND, call, two_hosts


def settings(hosts, workers, servers=(0, 0)):
    """The arguments of `run_job` for these counts on the two hosts."""
    nodes = [
        f"  - host: {host}\n    workers: {workers[n]}\n    servers: {servers[n]}\n    chief: {host == CHIEF}\n"
        for n, host in enumerate(ADDRESSES)
    ]
    (hosts.folder / "cluster.yml").write_text("nodes:\n" + "".join(nodes))
    launcher = [*hosts.on(CHIEF), *HETURUN, "--ssh", f"ssh -F {hosts.folder}/ssh_config"]
    options = ["-c", hosts.folder / "cluster.yml", "-i", hosts.folder / "user_key"]
    return {"workers": None, "launcher": launcher, "options": options}


def write_configuration(folder):
    for key in ("host_key", "user_key"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text(f"*.cluster.invalid {(folder / 'host_key.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"UserKnownHostsFile {folder}/known_hosts\nIdentitiesOnly yes\nIdentityAgent none\n"
    )
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\nAuthenticationMethods publickey\n"
        "StrictModes no\nPidFile none\nLogLevel ERROR\n"
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("cluster"), "sshd") as hosts:
        write_configuration(hosts.folder)
        for host, address in ADDRESSES.items():
            options = "-f", hosts.folder / "sshd_config", "-o", f"ListenAddress={address}"
            hosts.start(host, shutil.which("sshd"), "-D", "-e", *options)
            assert wait_until(lambda host=host: call(*hosts.on(host), "ss", "-Hltn"), 30), "sshd did not start"
        yield hosts


def where():
    return socket.gethostname(), os.environ["HETU_HOST"]


def test_ranks_run_on_their_hosts(cluster):
    assert run_job(where, **settings(cluster, [1, 2])).values == [(host, host) for host in (CHIEF, SECOND, SECOND)]


def add_up(elements):
    world = ht.wrapped_mpi_nccl_init()
    values = ht.array(np.full(elements, world.rank + 1.0), ht.cpu(0))
    world.dlarrayNcclAllReduce(values, values, ncclDataType_t.ncclFloat32, ncclRedOp_t.ncclSum)
    return world.local_rank, set(values.asnumpy())


def test_collectives_cross_the_wire(cluster):
    before, elements = cluster.bytes_on_the_wire(), 1_000_000
    assert run_job(add_up, elements, **settings(cluster, [1, 2])).values == [(0, {6}), (0, {6}), (1, {6})]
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
    assert run_job(push_and_pull, **settings(cluster, [1, 1], servers=[1, 1])).values == [(True, True, True, False)] * 2


def test_a_remote_failure_ends_both_hosts(cluster):
    script = "[ $PMI_RANK = 1 ] && echo the cause >&2 && exit 6; sleep 100"
    output = run_job(["sh", "-c", script], status=6, **settings(cluster, [1, 2])).output
    assert output.endswith(f"rank 1 on {SECOND} exited with code 6. Its last words:\n[1] the cause\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_no_host_outlives_heturun(cluster, number):
    with Job(["sh", "-c", "setsid sleep 100 & echo ready; sleep 100"], **settings(cluster, [1, 1])) as job:
        job.wait_for("ready", 2)
        job.process.send_signal(number)
        job.finish(FAILURE, deadline=30)
