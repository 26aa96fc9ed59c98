"""Runs a job through an agent on each host: prints its output, and ends all of it when any part fails."""

import collections
import contextlib
import json
import math
import os
import select
import selectors
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import Any

from ...errors import HetuOSError
from . import slurm
from .cluster import Host
from .plan import Job, orders_for_hosts, reserved_port
from .pmi import ProcessManager

# The seconds between asking processes to stop and killing them.
GRACE_AFTER_SIGTERM, GRACE_AFTER_CTRL_C, GRACE_AFTER_FAILURE, GRACE_FOR_SERVERS = 30, 5, 2, 3
# After a failure the others have this long to say what they were waiting for.
TIME_TO_NOTICE = 1
# A process that is stuck in a driver survives SIGKILL, and a frozen host sends none. They are given up after this long.
TIME_TO_DIE = 30
LINES_OF_AN_ERROR = 20
_AGENT = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(os.path.abspath(__file__)), "agent.py")]


def say(message: str) -> None:
    _write(2, os.fsencode(f"heturun: {message}\n"))


def _write(descriptor: int, data: bytes) -> None:
    """Unbuffered, since a signal's handler may write too."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Whoever shares the pipe may have made it non-blocking.
            select.select([], [descriptor], [])


def describe_exit(status: int) -> tuple[str, int]:
    """How a process ended, and the exit code that a shell would give it."""
    if status >= 0:
        return f"exited with code {status}", status
    names = {int(member): member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}", 128 - status


@dataclass
class _Link:
    """The pipes to one agent, and the names of its processes that have not ended."""

    host: Host
    process: subprocess.Popen[bytes]
    running: set[str]
    unfinished_lines: dict[str, bytes] = field(default_factory=dict)

    def send(self, order: object) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # Its end is noticed where its reports are read.
            _write(self.process.stdin.fileno(), json.dumps(order).encode() + b"\n")


@dataclass
class _Failure:
    name: str
    message: str
    code: int


class _Attempt:
    """One run of a job, from the start of its processes until none is left."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.links: list[_Link] = []
        self.link_of: dict[str, _Link] = {}
        self.selector = selectors.DefaultSelector()
        self.pmi = ProcessManager([host.workers for host in job.hosts], self.reply)
        self.errors: dict[str, collections.deque[bytes]] = collections.defaultdict(
            lambda: collections.deque(maxlen=LINES_OF_AN_ERROR)
        )
        self.ended_ranks: set[int] = set()
        self.stopping = False
        self.killed_at = math.inf
        self.failure: _Failure | None = None

    def connect(self, host: Host, order: dict[str, Any]) -> None:
        # The remote command is fixed. All that the user wrote, and the secret, travel on standard input.
        command = _AGENT
        if host.in_allocation:
            command = [*slurm.srun(host), *_AGENT]
        elif not host.local:
            command = [*self.job.ssh, "--", host.name, "exec " + shlex.join(_AGENT)]
        first = order["processes"][0]
        inherited = [os.dup(0)] if host.local and first["name"] == "0" and sys.stdin else []
        if inherited:
            first["stdin"] = inherited[0]
        try:
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=inherited, start_new_session=True
            )
        except OSError as error:
            raise HetuOSError(f"cannot run {command[0]} to reach {host.name}: {error.strerror}") from None
        finally:
            for descriptor in inherited:
                os.close(descriptor)
        link = _Link(host, process, {each["name"] for each in order["processes"]})
        link.send(order)
        self.links.append(link)
        self.link_of |= dict.fromkeys(link.running, link)
        assert process.stdout and process.stderr
        self.selector.register(process.stdout, selectors.EVENT_READ, (link, "stdout"))
        self.selector.register(process.stderr, selectors.EVENT_READ, (link, "stderr"))

    def reply(self, rank: int, line: str) -> None:
        self.link_of[str(rank)].send(["pmi", str(rank), line])

    def send_signal(self, number: int, delay: float = 0) -> None:
        if number == signal.SIGKILL:
            self.killed_at = min(self.killed_at, time.monotonic() + delay)
        for link in self.links:
            link.send(["signal", number, delay])

    def title(self, name: str) -> str:
        title = f"rank {name}" if name.isdigit() else "the scheduler" if name == "scheduler" else name
        return title if self.job.on_one_host else f"{title} on {self.link_of[name].host.name}"

    def fail(self, name: str, message: str, code: int) -> None:
        if self.stopping:
            return
        absent = [str(rank) for rank in self.pmi.awaited() if rank not in self.pmi.joined]
        if absent and name.isdigit() and int(name) in self.pmi.joined:
            message += f", while waiting for {', '.join(map(self.title, absent))} to join"
        self.stopping, self.failure = True, _Failure(name, message, code)
        self.send_signal(signal.SIGTERM, TIME_TO_NOTICE)
        self.send_signal(signal.SIGKILL, TIME_TO_NOTICE + GRACE_AFTER_FAILURE)
        self.end_servers_after_workers()

    def end_servers_after_workers(self) -> None:
        """They end by themselves, unless the workers failed or never used them."""
        if len(self.ended_ranks) == self.job.workers:
            self.send_signal(signal.SIGKILL, TIME_TO_NOTICE if self.stopping else GRACE_FOR_SERVERS)

    def show(self, stream: str, name: str, data: bytes) -> None:
        lines = [
            line if line == b"\r" else f"[{name}] ".encode() + line + b"\n" * (line[-1] not in b"\r\n")
            for line in data.splitlines(keepends=True)
        ]
        if stream == "stderr":
            self.errors[name].extend(line for line in lines if line.endswith(b"\n"))
        _write(1 if stream == "stdout" else 2, b"".join(lines))

    def on_exit(self, name: str, status: int) -> None:
        self.link_of[name].running.discard(name)
        unneeded = len(self.ended_ranks) == self.job.workers and status == -signal.SIGKILL
        if status != 0 and not unneeded:
            how, code = describe_exit(status)
            self.fail(name, f"{self.title(name)} {how}", code)
        if name.isdigit():
            self.ended_ranks.add(int(name))
            self.end_servers_after_workers()

    def on_report(self, link: _Link, line: bytes) -> None:
        report = None
        with contextlib.suppress(ValueError):
            report = json.loads(line)
        match report:
            case ["stdout" | "stderr" as stream, name, text]:
                self.show(stream, name, text.encode("latin-1"))
            case ["exit", name, status]:
                self.on_exit(name, status)
            case ["terminated", _, _]:
                signal.raise_signal(signal.SIGTERM)
            case ["pmi", name, text]:
                for request in text.splitlines():
                    if (code := self.pmi.handle(int(name), request)) is not None:
                        self.fail(name, f"{self.title(name)} aborted the job with code {code}", code % 256 or 1)
            case _:  # What a remote shell prints as it starts.
                self.show("stderr", link.host.name, line)
        for rank in self.ended_ranks.intersection(self.pmi.awaited() if self.ended_ranks else ()):
            step = "finalizing MPI" if rank in self.pmi.joined else "joining the job"
            self.fail(str(rank), f"{self.title(str(rank))} exited without {step}, and the others wait for it", 1)

    def read(self, key: selectors.SelectorKey) -> None:
        link, stream = key.data
        fresh = os.read(key.fd, 1 << 20)
        *lines, link.unfinished_lines[stream] = (link.unfinished_lines.get(stream, b"") + fresh).split(b"\n")
        for line in lines:
            if stream == "stdout":
                self.on_report(link, line)
            else:
                self.show(stream, link.host.name, line)
        if not fresh:
            self.selector.unregister(key.fileobj)
            if stream == "stdout" and link.running:
                how, code = describe_exit(link.process.wait())
                who = "its agent" if link.host.local else "srun" if link.host.in_allocation else "SSH"
                self.fail(link.host.name, f"lost the host {link.host.name}: {who} {how}", code or 1)
                self.ended_ranks.update(int(name) for name in link.running if name.isdigit())
                self.end_servers_after_workers()

    def give_up(self, link: _Link) -> None:
        left = ", ".join(map(self.title, sorted(link.running))) or f"what the job started on {link.host.name}"
        say(f"{left} did not end within {TIME_TO_DIE} s of SIGKILL, and may still be there")
        link.process.kill()

    def watch(self) -> None:
        # An SSH master that persists keeps standard error open, so only the reports say when an agent is done.
        while links := [key.data[0] for key in self.selector.get_map().values() if key.data[1] == "stdout"]:
            ready = self.selector.select(1)  # A signal's handler may set the deadline meanwhile.
            for key, _ in ready:
                self.read(key)
            if not ready and time.monotonic() > self.killed_at + TIME_TO_DIE:
                for link in links:
                    self.give_up(link)
                return
        for key, _ in self.selector.select(0):
            self.read(key)

    def close(self) -> None:
        """An agent kills what it still has when its pipes close."""
        self.selector.close()
        for link in self.links:
            for pipe in filter(None, (link.process.stdin, link.process.stdout, link.process.stderr)):
                pipe.close()
        for link in self.links:
            try:
                link.process.wait(GRACE_AFTER_SIGTERM)
            except subprocess.TimeoutExpired:
                link.process.kill()


class Supervisor:
    """Runs a job, again after each failure while restarts are left, and passes on the signals that end it."""

    def __init__(self, job: Job, max_restarts: int) -> None:
        self._job, self._max_restarts = job, max_restarts
        self._attempt = _Attempt(job)
        self._signal = 0

    def run(self) -> int:
        """The exit code of the first process that failed in the last attempt; 128 + the signal, if one ended it."""
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, self._on_signal)
        restarts = 0
        while (failure := self._run_once(restarts)) and not self._signal and restarts < self._max_restarts:
            restarts += 1
            say(f"restart {restarts} of {self._max_restarts}")
        return failure.code if failure else 128 + self._signal if self._signal else 0

    def _run_once(self, restarts: int) -> _Failure | None:
        attempt = self._attempt = _Attempt(self._job)
        with reserved_port() if self._job.servers else contextlib.nullcontext() as port, contextlib.closing(attempt):
            for host, order in orders_for_hosts(self._job, port, restarts):
                attempt.connect(host, order)
            if self._signal:
                self._stop(self._signal, 0)
            attempt.watch()
        if failure := attempt.failure:
            # Repeated, because what the others printed as they went down has buried it.
            last_words = b"".join(attempt.errors[failure.name])
            say(failure.message + (". Its last words:" if last_words else ""))
            _write(2, last_words)
        return failure

    def _stop(self, number: int, seconds: float) -> None:
        self._attempt.stopping = True
        self._attempt.send_signal(number)
        self._attempt.send_signal(signal.SIGKILL, seconds)

    def _on_signal(self, number: int, _: object) -> None:
        is_ctrl_c, repeated = number == signal.SIGINT, self._signal != 0
        self._signal = self._signal or number
        if not repeated:
            usual = GRACE_AFTER_CTRL_C if is_ctrl_c else GRACE_AFTER_SIGTERM
            seconds = usual if self._job.grace is None else self._job.grace
            self._stop(number if is_ctrl_c else signal.SIGTERM, seconds)
            with contextlib.suppress(OSError):  # After SIGHUP there is no terminal.
                say(f"{signal.Signals(number).name}: the workers have {seconds:g} s to stop")
        elif is_ctrl_c:
            self._stop(signal.SIGKILL, 0)
