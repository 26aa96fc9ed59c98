"""Runs commands side by side until a deadline, judges each, and leaves no process behind."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Verdict = Literal["passed", "FAILED", "skipped"]

# An interrupted pytest needs this long to report the failures so far.
GRACE_SECONDS = 3
MARK = "HETU_CHECKED_COMMAND"


@dataclass(frozen=True)
class Command:
    """The patterns are regular expressions for a line of its output."""

    name: str
    arguments: Sequence[str | Path]
    proof: str  # Needed to pass, since a program that has skipped all its tests exits with 0 too.
    environment: Mapping[str, str] = field(default_factory=dict)
    figures: str | None = None  # The lines that the report repeats.
    unsupported: str | None = None  # Turns a failure into a skip: the tool does not work on this host.


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    reason: str = ""
    seconds: float = 0
    output: str = ""
    figures: Sequence[str] = ()


def matching_lines(pattern: str | None, output: str) -> list[str]:
    return [line for line in output.splitlines() if re.search(pattern, line)] if pattern else []


def judge(command: Command, status: int | None, output: str) -> tuple[Verdict, str]:
    """`status` is None for a command that was still running at its deadline."""
    if status is None:
        return "FAILED", "stopped at its deadline"
    if status == 0:
        proven = matching_lines(command.proof, output)
        return ("passed", "") if proven else ("FAILED", f"no line of its output matches {command.proof!r}")
    if refusals := matching_lines(command.unsupported, output):
        return "skipped", refusals[0].strip("= ")
    return "FAILED", f"exit status {status}" if status > 0 else f"ended by a signal: {signal.strsignal(-status)}"


class Running:
    """A command in a process group of its own."""

    def __init__(self, command: Command) -> None:
        self.command, self.mark, self.start = command, uuid.uuid4().hex, time.monotonic()
        # Unlike a pipe, a file never fills up, and an orphan cannot keep its reader waiting.
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                command.arguments,
                env={**os.environ, **command.environment, MARK: self.mark},
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError:
            self.output.close()
            raise

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)
        # Tests start jobs in groups of their own, and one that kept the GPU busy would distort later timings.
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"{MARK}={self.mark}".encode() in environment.read_bytes():
                    os.kill(int(environment.parent.name), signal.SIGKILL)
        # A process that is stuck in the GPU's driver outlives even this signal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=0.5)

    def finish(self, in_time: bool) -> Outcome:
        self.kill()
        with self.output:
            self.output.seek(0)
            output = self.output.read().decode(errors="replace")
        verdict, reason = judge(self.command, self.process.returncode if in_time else None, output)
        figures = matching_lines(self.command.figures, output)
        return Outcome(self.command.name, verdict, reason, time.monotonic() - self.start, output, figures)


def run_together(commands: Sequence[Command], seconds: float) -> Iterator[Outcome]:
    """Yields each outcome as its command ends. The grace of one that has to be interrupted is within `seconds`."""
    end = time.monotonic() + seconds
    running: list[Running] = []

    def ending_before(moment: float) -> Iterator[Running]:
        while running and time.monotonic() < moment:
            time.sleep(0.05)
            for each in [each for each in running if each.process.poll() is not None]:
                running.remove(each)
                yield each

    try:
        for command in commands:
            try:
                running.append(Running(command))
            except OSError as error:
                yield Outcome(command.name, "FAILED", f"could not start: {error}")
        yield from (each.finish(in_time=True) for each in ending_before(end - min(GRACE_SECONDS, seconds / 2)))
        for each in running:
            each.signal_group(signal.SIGINT)
        yield from (each.finish(in_time=False) for each in ending_before(end))
        while running:
            yield running.pop(0).finish(in_time=False)
    finally:
        for each in running:
            each.finish(in_time=False)
