"""Each framework in a process of its own, at its best, and timed in turns so that a noisy machine slows all alike.

`python benchmarks/harness.py COMMAND...` runs a command in the environment that is best for PyTorch.
"""

import importlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

from rounds import Summary, time_calls

PAUSE = 0.02  # seconds between two turns, in which the last framework's threads stop spinning


@contextmanager
def fair_pytorch() -> Iterator[dict[str, str]]:
    """The environment in which PyTorch is at its fastest on a CPU.

    Otherwise malloc returns large results to the system at every step, and MKL's products run at under half speed on
    AMD's processors.
    """
    with tempfile.TemporaryDirectory() as folder:
        source, library = "int mkl_serv_intel_cpu_true(void) { return 1; }", f"{folder}/intel.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
        yield {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "LD_PRELOAD": library}


def load_libraries(framework: str) -> None:
    """Imports it, with what it would load on first use, so that no code counts as a model's memory or time."""
    module = importlib.import_module(framework)
    if framework == "torch":
        importlib.import_module("torch._dynamo")  # for its optimizers
    if framework == "hetu":
        module.cuda_available()  # NVIDIA's libraries, in a build with CUDA


def memory_mb(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) / 1024


class Worker:
    """What a framework's process does. A subclass sets `call`."""

    call: Callable[[], object]
    resident_mb = 0.0

    def time(self, seconds: float, summary: Summary) -> float:
        return time_calls(self.call, seconds, summary)

    def watch_memory(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")
        self.resident_mb = memory_mb("VmRSS")

    def peak_mb(self) -> float:
        """Over what was resident at `watch_memory`."""
        return memory_mb("VmHWM") - self.resident_mb


class WorkerError(Exception):
    pass


def _serve(make: Callable[[], Worker], pipe: Connection) -> None:
    worker = make()
    for method, *arguments in iter(pipe.recv, None):
        try:
            pipe.send(getattr(worker, method)(*arguments))
        except Exception:  # the other measurements go on
            pipe.send(WorkerError(traceback.format_exc()))


class Process:
    """A worker in a new process, which has these further environment variables."""

    def __init__(self, make: Callable[[], Worker], environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make, theirs), daemon=True)
        with mock.patch.dict(os.environ, environment):
            os.environ.pop("OPENBLAS_CORETYPE", None)  # Some shared machines set it, which slows float64 products.
            self._process.start()
        theirs.close()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        """Waits, since a process that is still ending holds a core and its memory."""
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()

    def ask(self, method: str, *arguments: object) -> Any:
        try:
            self._pipe.send((method, *arguments))
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WorkerError(f"the process ended with status {self._process.exitcode}") from None
        if isinstance(answer, WorkerError):
            raise answer
        return answer


def time_in_turns(
    processes: Sequence[Process], rounds: int, seconds: float, summary: Summary = statistics.median
) -> list[list[float]]:
    """For each process, the seconds of a call in each round."""
    times: list[list[float]] = [[] for _ in processes]
    for _ in range(rounds):
        for process, results in zip(processes, times, strict=True):
            time.sleep(PAUSE)
            results.append(process.ask("time", seconds, summary))
    return times


if __name__ == "__main__":
    with fair_pytorch() as fair:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | fair))
