"""A worker that speaks the wire format of docs/parameter-server.md itself, and so can say what Hetu's never would."""

import io
import struct

import numpy as np
import pytest

from jobs import DEADLINE_SECONDS

zmq = pytest.importorskip("zmq", reason="speaking the servers' wire format needs pyzmq")

LIMIT = 64 << 20
ERROR, JOIN, WELCOME, BEAT, REST, FINISH, LEFT, END, HELLO, REQUEST, REPLY = range(11)
CREATE, SET_RULE, RELEASE, DELETE, PUSH, PULL, WRITE, GATHER, ADD_TO_RECORD, READ_RECORD = range(10)
BY_IDS, NUMBERED, GRADIENT, ENDS_STEP, HELD, CONTINUED = (1 << bit for bit in range(6))


class Refusal(Exception):
    """An error message."""


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def signed(value):
    return varint(2 * value if value >= 0 else -2 * value - 1)


def encode(kind, number, fields):
    """Integers, floats, texts and lists are told by their types. An array is a block, and bytes go as they are."""
    data = b"HETU" + struct.pack("<BBxxQ", 1, kind, number)
    for field in fields:
        if isinstance(field, np.ndarray):
            data += varint(field.size * 4)
            data += bytes(-len(data) % 8) + field.astype(np.float32).tobytes()
        elif isinstance(field, float):
            data += struct.pack("<d", field)
        elif isinstance(field, str | list):
            data += varint(len(field)) + (field.encode() if isinstance(field, str) else b"".join(map(varint, field)))
        else:
            data += field if isinstance(field, bytes) else varint(field)
    return data


class Reader(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.kind, self.number = struct.unpack("<5xBxxQ", self.read(16))

    def integer(self):
        (byte,) = self.read(1)
        return byte if byte < 128 else byte - 128 + (self.integer() << 7)

    def text(self):
        return self.read(self.integer()).decode(errors="replace")

    def list(self):
        return [self.integer() for _ in range(self.integer())]

    def block(self):
        size = self.integer()
        self.read(-self.tell() % 8)
        return np.frombuffer(self.read(size), np.float32).tolist()


class Connection:
    def __init__(self, cluster, endpoint, **options):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        cluster.callback(self.socket.close, linger=0)
        for name, value in options.items():
            setattr(self.socket, name, value)
        self.socket.connect(endpoint)
        self.number = 0

    def send(self, kind, *fields):
        self.number += kind == REQUEST
        self.socket.send(encode(kind, self.number, fields))

    def is_silent(self, seconds=0.3):
        return not self.socket.poll(1000 * seconds)

    def receive(self):
        """The next message that is no heartbeat."""
        while True:
            assert not self.is_silent(DEADLINE_SECONDS), "no answer came"
            reader = Reader(self.socket.recv())
            if reader.kind == ERROR:
                reader.integer()
                raise Refusal(reader.text())
            if reader.kind != BEAT:
                return reader

    def ask(self, *fields):
        self.send(REQUEST, *fields)
        return self.receive()


class Worker(Connection):
    """Its connection to server 0."""

    def __init__(self, cluster, scheduler):
        self.scheduler = scheduler
        welcome = scheduler.receive()
        self.rank, self.token, _, _ = welcome.integer(), welcome.text(), welcome.integer(), welcome.text()
        self.endpoint = welcome.text()
        super().__init__(cluster, self.endpoint)
        self.send(HELLO, self.rank, self.token)
        self.receive()


def join(cluster, count):
    """Starts a scheduler and a server, and returns their workers. These send no heartbeats unless told to."""
    cluster.scheduler(), cluster.server()
    cluster.start()
    schedulers = [Connection(cluster, f"ipc://@{cluster.socket_name}") for _ in range(count)]
    for rank, scheduler in enumerate(schedulers):
        scheduler.send(JOIN, 0, signed(rank), count, 1, 300.0, "a test", "")
    return [Worker(cluster, scheduler) for scheduler in schedulers]


def finish(cluster, workers):
    for worker in workers:
        worker.scheduler.send(FINISH)
    for worker in workers:
        assert worker.scheduler.receive().kind == END
        worker.scheduler.socket.close()
    for role in cluster.roles:
        role.succeeds()


# Operations on a versioned float32 table whose rows have one element.


def create(key, rows):
    return CREATE, signed(key), 2, 0, rows, 1, 0, 0.0


def set_rule(key, name, **hyper):
    return SET_RULE, signed(key), name, 0.0, len(hyper), *(part for entry in hyper.items() for part in entry)


def push(key, ids, values, flags=0, rate=None, counts=None):
    flags |= BY_IDS | GRADIENT * (rate is not None) | NUMBERED * (counts is not None)
    extras = [counts] * (counts is not None) + [rate, 1.0, 0.0, 0.0] * (rate is not None)
    return PUSH, signed(key), flags, 0, 4, ids, *extras, np.array(values)


def pull(key, ids, staleness=-1, versions=None, bound=0):
    numbers = [] if versions is None else [[version + 1 for version in versions]]
    return PULL, signed(key), BY_IDS | NUMBERED * len(numbers), 0, 4, ids, *numbers, signed(staleness), bound


def barrier():
    return GATHER, signed(-(2**63)), ""
