"""Who can reach a job's sockets, and what a bad request can do. Every target is a process of the test's own job."""

import contextlib
import os
import random
import socket
from pathlib import Path

import numpy as np
import pytest

from roles_by_hand import Cluster
from server_wire import (
    ADD_TO_RECORD,
    BY_IDS,
    CREATE,
    HELLO,
    JOIN,
    LIMIT,
    PULL,
    PUSH,
    REQUEST,
    WRITE,
    Connection,
    Refusal,
    barrier,
    create,
    encode,
    finish,
    join,
    pull,
    push,
    set_rule,
    signed,
    zmq,
)

SECRET = "5e" * 32
NOBODY = 65534
PAUSING_WORKER = "ps = table(); ps.Push(0, ones, None); print('joined'); input(); print('total', total(ps))"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")


@pytest.fixture(scope="module")
def job():
    with Cluster() as cluster:
        (worker,) = join(cluster, 1)
        worker.ask(*create(0, 3))
        worker.ask(*push(0, [0, 1, 2], [1, 2, 3]))
        yield cluster, worker
        finish(cluster, [worker])


def assert_unharmed(worker):
    assert worker.ask(*pull(0, [0, 1, 2])).block() == [1, 2, 3]


GOOD = push(0, [0], [100])
BAD_REQUESTS = {
    "row 3 is beyond its 3 rows": (*GOOD, *push(0, [3], [1])),
    "row 4611686018427387904 is beyond": (*GOOD, *pull(0, [2**62])),
    "18446744073709551615 stands where at most": push(0, [2**64 - 1], [1]),
    "no tensor 9": (*GOOD, *pull(9, [0])),
    "has 8 bytes of values, not 4": (*GOOD, *push(0, [0], [1, 2])),
    "has 2 numbers for 1 ids": push(0, [0], [1], counts=[1, 1]),
    "has rows of 4 bytes, not 8": (PUSH, signed(0), BY_IDS, 0, 8, [2], np.ones(2)),
    "8 bytes from 8 on are no range": (WRITE, signed(0), 0, 0, 4, 8, 8, np.ones(2)),
    "4 bytes from 1 on are no range": (WRITE, signed(0), 0, 0, 4, 1, 4, np.ones(1)),
    "no state 1": (PULL, signed(0), 0, 1, 4, 0, 4, signed(-1), 0),
    "no optimizer": (*GOOD, *push(0, [0], [1], rate=0.1)),
    'no update rule "lion"': set_rule(0, "lion"),
    "beta1": set_rule(0, "adam"),
    "reply would be over the limit": (PULL, signed(0), 0, 0, 4, 0, LIMIT, signed(-1), 0),
    "over the limit of 67108864": (PUSH, signed(0), 0, 0, 4, 0, LIMIT, np.zeros(LIMIT // 4, np.float32)),
    "no range of a record": (ADD_TO_RECORD, signed(0), 0, 0, 2**50, 0, 4, np.ones(1)),
    "memory": (CREATE, signed(1), 1, 0, 2**62, 2**62, 0, 0.0),
    "99 stands where at most 12": (*GOOD, 99),
    "ends too soon": GOOD[:-1],
    "1099511627776 stands where": (PULL, signed(0), BY_IDS, 0, 4, 2**40),
    "more than 64 bits": (b"\xff" * 11,),
    "barrier must come alone": (*GOOD, *barrier()),
    "over 65536 operations": (b"\2\2" * 65537,),
}


@pytest.mark.parametrize("complaint", BAD_REQUESTS)
def test_a_bad_request_gets_an_error_and_changes_nothing(job, complaint):
    _, worker = job
    with pytest.raises(Refusal, match=complaint):
        worker.ask(*BAD_REQUESTS[complaint])
    assert_unharmed(worker)


def test_what_is_no_request_gets_an_error_and_so_does_a_repeat(job):
    _, worker = job
    good = encode(REQUEST, worker.number + 1, GOOD)
    for complaint, frames in [
        ("no header", [b""]),
        ("no header", [b"GET / HTTP/1.1\r\n\r\n"]),
        ("no header", [good, good]),
        ("version 2 of the wire format", [good[:4] + b"\2" + good[5:]]),
        ("takes none of its kind", [encode(200, 0, [])]),
        ("may be a repeat", [encode(REQUEST, worker.number, GOOD)]),
    ]:
        worker.socket.send_multipart(frames)
        with pytest.raises(Refusal, match=complaint):
            worker.receive()
    worker.scheduler.socket.send(b"nonsense")
    with pytest.raises(Refusal, match="the scheduler refused: malformed"):
        worker.scheduler.receive()
    assert_unharmed(worker)


def test_every_damaged_request_is_answered(job):
    _, worker = job
    chance = random.Random(0)
    model = [*push(500, [1, 2], [1, 2], rate=0.1, counts=[1, 2]), *pull(500, [0, 2], versions=[-1, 0])]
    refused = 0
    for trial in range(1500):
        if trial % 50 == 0:
            worker.ask(*create(500, 3))
            worker.ask(*set_rule(500, "adagrad", eps=0.1))
        worker.number += 1
        data = bytearray(encode(REQUEST, worker.number, model))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(17, len(data))] = chance.choice([1, 2, 4, 8, 127, 255, chance.randrange(4, 256)])
        worker.socket.send(data)
        try:
            assert worker.receive().number == worker.number
        except Refusal:
            refused += 1
    assert 100 < refused < 1400
    assert_unharmed(worker)


def test_a_server_hears_only_the_workers_that_the_scheduler_has_named(job):
    cluster, worker = job
    stranger = Connection(cluster, worker.endpoint)
    for message in [(REQUEST, *pull(0, [0])), (HELLO, 0, "0" * 32), (HELLO, 0, worker.token), (REQUEST, *GOOD)]:
        stranger.send(*message)
        with pytest.raises(Refusal, match="no worker of this job"):
            stranger.receive()
    assert_unharmed(worker)


def listening_addresses(roles):
    """Their TCP sockets, as (address in hex, port)."""
    own = set()
    for link in (link for role in roles for link in Path(f"/proc/{role.pid}/fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(link))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    places = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    return [(address, int(port, 16)) for address, port in places]


def test_a_job_on_one_host_has_no_network_socket(job):
    assert listening_addresses(job[0].roles) == []


@needs_root
def test_another_user_is_not_even_greeted(job):
    cluster, worker = job
    with Cluster() as others:
        visitor = others.add(f"""
            import socket
            for user in [0, {NOBODY}]:
                os.setuid(user)
                for name in {[cluster.socket_name, worker.endpoint.removeprefix("ipc://@")]}:
                    with socket.socket(socket.AF_UNIX) as connection:
                        connection.settimeout(60)
                        connection.connect("\\0" + name)
                        print("greeted" if connection.recv(1) else "closed")
        """)
        others.start()
        assert visitor.succeeds().split()[1:] == ["greeted", "greeted", "closed", "closed"]
    assert_unharmed(worker)


@needs_root
def test_a_worker_does_not_join_another_users_socket():
    with Cluster() as cluster:
        impostor = cluster.add(f"""
            import socket
            os.setuid({NOBODY})
            listener = socket.socket(socket.AF_UNIX)
            listener.bind("\\0{cluster.socket_name}")
            listener.listen()
            print("listening")
            input()
        """)
        worker = cluster.add("ht.worker_init()")
        cluster.start(impostor)
        impostor.wait_for("listening")
        cluster.start(worker)
        worker.fails("belongs to another user")


@contextlib.contextmanager
def paused_job(**variables):
    """A job on TCP, which must be unharmed afterwards."""
    with Cluster(**variables) as cluster:
        roles = [cluster.scheduler(), cluster.server(), cluster.add(PAUSING_WORKER)]
        cluster.start()
        roles[2].wait_for("joined")
        places = listening_addresses(roles)
        assert [address for address, _ in places] == [socket.inet_aton("127.0.0.1")[::-1].hex().upper()] * 2
        yield cluster, [f"tcp://127.0.0.1:{port}" for _, port in places]
        roles[2].proceed()
        assert "total 16" in [role.succeeds() for role in roles][2]


def test_only_the_secret_opens_a_job_that_has_one():
    secret = pytest.importorskip("zmq.utils.z85").encode(bytes.fromhex(SECRET))
    public = zmq.curve_public(secret)

    def keys(own_public, own_secret):
        return {"curve_serverkey": public, "curve_publickey": own_public, "curve_secretkey": own_secret}

    with paused_job(HETU_JOB_SECRET=SECRET, HETU_PS_INSECURE=1) as (cluster, endpoints):
        outsiders = [{}, keys(*zmq.curve_keypair()), keys(public, zmq.curve_keypair()[1])]
        strangers = [Connection(cluster, endpoint, **options) for endpoint in endpoints for options in outsiders]
        insiders = [Connection(cluster, endpoint, **keys(public, secret)) for endpoint in endpoints]
        for connection in strangers + insiders:
            with contextlib.suppress(zmq.Again):
                connection.socket.send(encode(JOIN, 0, []), zmq.DONTWAIT)
        mistaken = cluster.add("ht.worker_init()", HETU_JOB_SECRET="77" * 32)
        cluster.start(mistaken)
        mistaken.fails("HETU_JOB_SECRET")
        assert not any(insider.is_silent(60) for insider in insiders)
        assert all(stranger.is_silent(0) for stranger in strangers)


def test_an_explicit_setting_opens_a_job_to_anyone():
    with paused_job(HETU_PS_INSECURE=1) as (cluster, endpoints):
        stranger = Connection(cluster, endpoints[0])
        stranger.send(REQUEST)
        with pytest.raises(Refusal):
            stranger.receive()
