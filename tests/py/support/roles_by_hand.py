"""Roles that are started as users do by hand: no launcher helps them, or stops one when another fails."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from jobs import DEADLINE_SECONDS, wait_until

# A role starts only when told, so that a short timeout need not cover the imports.
PREAMBLE = """
import os, signal, sys, time
import hetu as ht

def table(id=0):
    ps = ht.get_worker_communicate()
    ps.InitTensor(id, 1, 8, 2, 0, 0, 0, 0, 0, [0.1], 1)
    return ps

def total(ps, id=0):
    out = ht.empty((16,))
    ps.Pull(id, out)
    ps.Wait(id)
    return out.asnumpy().sum()

ones = ht.array([1] * 16)
print("imported")
input()
"""


class Role:
    def __init__(self, code, environment, log, prefix):
        self.log = log
        with open(log, "wb") as output:
            command = [*prefix, sys.executable, "-u", "-c", PREAMBLE + textwrap.dedent(code)]
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
            )
        self.pid = self.process.pid

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.output() or self.process.poll() is not None)
        assert text in self.output(), f"{text!r} is not in:\n{self.output()}"

    def proceed(self):
        """Answers its next `input()`."""
        self.wait_for("imported")
        os.write(self.process.stdin.fileno(), b"\n")

    def succeeds(self):
        assert self.process.wait(DEADLINE_SECONDS) == 0, self.output()
        return self.output()

    def fails(self, text):
        assert self.process.wait(DEADLINE_SECONDS) != 0, self.output()
        assert text in self.output(), f"{text!r} is not in:\n{self.output()}"
        return self.output()


class Cluster(contextlib.ExitStack):
    """The variables of one job on loopback. Leaving its `with` ends the roles that it made."""

    def __init__(self, workers=1, servers=1, **variables):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hetu-roles-")))
        # With this option the scheduler can listen on the port, yet the system gives it to nobody else.
        reservation = self.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self.port = reservation.getsockname()[1]
        self.socket_name = f"hetu-{os.geteuid()}-{self.port}"
        self.variables = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": self.port}
        self.variables |= {"DMLC_NUM_WORKER": workers, "DMLC_NUM_SERVER": servers} | variables
        self.roles = []

    def add(self, code, prefix=(), **variables):
        """A process that runs `code` once it may proceed. `prefix` is a command to start it under."""
        environment = os.environ | {name: str(value) for name, value in (self.variables | variables).items()}
        role = Role(code, environment, self.folder / str(len(self.roles)), prefix)
        self.roles.append(role)
        self.enter_context(role.process)
        self.callback(role.process.kill)
        return role

    def scheduler(self, **variables):
        return self.add("ht.scheduler_init(); print('joined'); ht.scheduler_finish()", **variables)

    def server(self, **variables):
        return self.add("ht.server_init(); print('joined'); ht.server_finish()", **variables)

    def start(self, *roles):
        """Those roles, or all, at about the same moment."""
        for role in roles or self.roles:
            role.wait_for("imported")
        for role in roles or self.roles:
            role.proceed()
