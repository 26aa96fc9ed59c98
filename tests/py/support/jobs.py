"""How tests start jobs: under heturun, on loopback, with a deadline, and leaving no process behind.

def add_up(scale):                      # At a module's top level. Every worker calls it.
    return rank() * scale               # Anything that pickles.

assert run_job(add_up, 10, workers=3).values == [0, 10, 20]
assert "rank 1" in run_job(["train.py", "--fail"], servers=1, status=FAILURE).output
"""

import contextlib
import importlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DEADLINE_SECONDS = 120
# For workers that name no device. Each would take a GPU of its own if any were visible.
ON_CPUS = {"HETU_DEVICE_MAP": "cpu"}
FAILURE = "any status but 0"
HETURUN = [sys.executable, "-m", "hetu.heturun"]
MARK = "HETU_TEST_JOB"


@dataclass
class Outcome:
    status: int
    output: str  # Standard output and error together, each line after "[RANK] ", "[server N] " or "[scheduler] ".
    values: list  # By rank. None for a rank whose function did not return.

    def lines(self, process):
        """What one rank, or "server 0", printed."""
        prefix = f"[{process}] "
        return [line.removeprefix(prefix) for line in self.output.splitlines() if line.startswith(prefix)]


def rank():
    """This worker's rank, known without joining the job."""
    names = "RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def restarts():
    return int(os.environ["HETU_RESTARTS"])


def processes_of_job(mark=None, **variables):
    """The ids of the job's live processes that have these variables. Inside a job, `mark` may be left out."""
    wanted = {f"{name}={value}".encode() for name, value in {MARK: mark or os.environ[MARK], **variables}.items()}
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if wanted <= set(Path("/proc", entry, "environ").read_bytes().split(b"\0")):
                found.append(int(entry))
    return found


def listening_sockets():
    """This process's lines in the kernel's tables of TCP and UDP sockets."""
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        own.update(re.findall(r"socket:\[(\d+)]", os.path.realpath(descriptor)))
    tables = [Path("/proc/self/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    return [
        line for table in tables if table.exists() for line in table.read_text().splitlines() if line.split()[9] in own
    ]


def wait_until(condition, seconds=DEADLINE_SECONDS):
    """Whether `condition()` came true in time."""
    deadline = time.monotonic() + seconds
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(held)


def folders_to_import(function):
    """What another process needs on its path to import a test's function: its module's folder, and this one."""
    return [str(Path(file).parent) for file in (sys.modules[function.__module__].__file__, __file__)]


class Job:
    """A job that is running, for a test that must act meanwhile. Use it in a `with`; `run_job` has the arguments."""

    def __init__(self, target, *arguments, workers=2, servers=0, environment=None, options=(), launcher=None, **popen):
        self._scratch = tempfile.TemporaryDirectory(prefix="hetu-job-")
        self.folder = Path(self._scratch.name)
        self.workers = workers or 0
        if callable(target):
            call = target.__module__, target.__name__, arguments
            (self.folder / "call").write_bytes(pickle.dumps((folders_to_import(target), pickle.dumps(call))))
            command = [sys.executable, __file__, self.folder]
        else:
            command = [*(target if isinstance(target, list) else [target]), *arguments]
        if launcher is None:
            launcher = HETURUN + (["-n", workers, "-s", servers] if workers else [])
        variables = os.environ | {MARK: self.folder} | (environment or {})
        with open(self.folder / "output", "wb") as output:
            self.process = subprocess.Popen(
                [str(word) for word in [*launcher, *options, *command]],
                env={name: str(value) for name, value in variables.items() if value is not None},
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | popen,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self._scratch.cleanup()

    def processes(self, **variables):
        """Process ids, such as `processes(DMLC_ROLE="server")` or `processes(PMI_RANK=1)`."""
        return processes_of_job(self.folder, **variables)

    def output(self):
        return (self.folder / "output").read_bytes().decode(errors="replace")

    def wait_for(self, text, count=1):
        """Waits until the job has printed `text` that many times."""
        wait_until(lambda: self.output().count(text) >= count or self.process.poll() is not None)
        assert self.output().count(text) >= count, f"{text!r} is not in:\n{self.output()}"

    def finish(self, status=0, deadline=DEADLINE_SECONDS):
        ended = wait_until(lambda: self.process.poll() is not None, deadline)
        assert ended, f"the job still ran after {deadline} s:\n{self.output()}"
        code = self.process.returncode
        # A launcher that was killed has not waited for its processes.
        assert wait_until(lambda: not self.processes(), 10 * (code < 0)), f"processes are left:\n{self.output()}"
        expected = status is None or (code != 0 if status is FAILURE else code == status)
        assert expected, f"the job's status is {code}, not {status}:\n{self.output()}"
        values = {int(path.suffix[1:]): pickle.loads(path.read_bytes()) for path in self.folder.glob("value.*")}
        ranks = range(max(self.workers, max(values, default=-1) + 1))
        return Outcome(code, self.output(), [values.get(each) for each in ranks])


def run_job(target, *arguments, status=0, deadline=DEADLINE_SECONDS, **settings):
    """Runs `target` on every worker: a module-level function, a program or script, or a command as a list.

    `workers` (2) and `servers` (0) are counts, and `options` more arguments of heturun. With `workers=None` those
    must place the processes, and `launcher` replaces heturun altogether. A variable set to None in `environment` is
    removed. Other settings, such as `cwd`, go to Popen. `status` is asserted: a number, FAILURE, or None for any.
    """
    with Job(target, *arguments, **settings) as job:
        return job.finish(status, deadline)


def _work(folder):
    folders, call = pickle.loads((folder / "call").read_bytes())
    sys.path[:0] = folders  # First, since the arguments may name the test's module too.
    module, name, arguments = pickle.loads(call)
    value = getattr(importlib.import_module(module), name)(*arguments)
    own = rank()
    (folder / f"unfinished.{own}").write_bytes(pickle.dumps(value))
    (folder / f"unfinished.{own}").rename(folder / f"value.{own}")


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
