"""Hetu beside eager PyTorch, over all families of operators and some whole training steps.

    python benchmarks/sweep.py                           # every row, at both sizes
    python benchmarks/sweep.py conv/ norm/group          # the rows that match a regular expression
    python benchmarks/sweep.py model/ --scale 1.5        # at sizes that no kernel was tuned on
    python benchmarks/sweep.py model/ --compare memory

A ratio is PyTorch's time over Hetu's, so above 1 Hetu is faster. The exit status is 1 if a row fails, or if its values
differ between the two. PyTorch gets its best eager form: channels-last images, fused optimizers and the environment of
`harness.fair_pytorch`. Images are channels-last for Hetu too, as inside a network.

Modes: `f` is a forward pass, whose weights Hetu may pack once. `fb` adds the gradients of all inputs and weights, and
feeds the weights too, as training changes them. `step` is an update, and `train` a model's whole step with its loss
read back.

Other comparisons: `memory` is Hetu's peak over that of PyTorch as it installs. `busy` is Hetu's mean time beside a busy
process over its time alone. `parts` is the time of one thread that computes 64 threads' parts over its time for one.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harness import Process, WorkerError, fair_pytorch, time_in_turns
from sweep_rows import ROWS, Size
from sweep_worker import RowWorker

HETU, TORCH = partial(RowWorker, "hetu"), partial(RowWorker, "torch")
COLUMNS = {
    "time": ("PyTorch, ms", "Hetu, ms"),
    "memory": ("Hetu, MB", "PyTorch, MB"),
    "busy": ("Beside it, ms", "Alone, ms"),
    "parts": ("64 parts, ms", "1 part, ms"),
}


@dataclass
class Cell:
    name: str
    label: str
    mode: str
    size: Size
    first: float = 0
    second: float = 0
    fault: str = ""

    @property
    def ratio(self) -> float:
        return self.first / self.second

    def __str__(self) -> str:
        figures = f"{self.first:14.3f}{self.second:14.3f}{self.ratio:7.2f}" if self.second else ""
        return f"{self.name:30}{self.label:6}{self.mode:6}{figures}  {self.fault}".rstrip()


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-S", "-c", f"import os\nwhile os.getppid() == {os.getpid()}: pass"]
    ) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def prepare(processes: list[Process], cell: Cell) -> None:
    """Builds the cell in each process, and notes it if their values differ."""
    row = ROWS[cell.name]
    values = [process.ask("prepare", cell.name, cell.size, cell.mode) for process in processes]
    difference = np.max(
        [np.abs(a - b).max() / (np.abs(a).max() or 1) for a, b in zip(values[0], values[-1], strict=True)]
    )
    if not difference <= (0.05 if row.random or row.dtype == "bf16" else row.tolerance):
        cell.fault = f"VALUES DIFFER by {difference:.1e}"


class Sweep:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options = options
        self.environment = common = {"OMP_NUM_THREADS": str(options.threads), "OPENBLAS_NUM_THREADS": "1"}
        if options.compare == "time":
            peer = common if options.stock else common | stack.enter_context(fair_pytorch())
            workers = [(TORCH, peer), (HETU, common)]
        elif options.compare == "parts":
            workers = [(HETU, common | {"OMP_NUM_THREADS": parts, "OMP_THREAD_LIMIT": "1"}) for parts in ("64", "1")]
        else:
            workers = [(HETU, common)] if options.compare == "busy" else []
        self.processes = [stack.enter_context(Process(*worker)) for worker in workers]

    def measure(self, cell: Cell) -> None:
        if self.options.compare == "memory":
            cell.first, cell.second = (self.peak_mb(cell, worker) for worker in (HETU, TORCH))
            return
        prepare(self.processes, cell)
        rounds, seconds = self.options.rounds, self.options.seconds
        if self.options.compare == "busy":
            times: list[list[float]] = [[], []]
            for _ in range(rounds):
                with busy_process():
                    times[0] += time_in_turns(self.processes, 1, max(seconds, 0.5), statistics.mean)[0]
                times[1] += time_in_turns(self.processes, 1, seconds, statistics.mean)[0]
        else:
            times = time_in_turns(self.processes, rounds, seconds)
        cell.first, cell.second = (1e3 * statistics.median(each) for each in times)
        if self.options.profile:
            print(self.processes[-1].ask("profile"))

    def peak_mb(self, cell: Cell, worker: partial[RowWorker]) -> float:
        with Process(worker, self.environment) as process:
            process.ask("watch_memory")
            prepare([process], cell)
            return float(process.ask("peak_mb"))


def chosen_cells(options: argparse.Namespace) -> Iterator[Cell]:
    for row in ROWS.values():
        for label in options.sizes if any(re.search(pattern, row.name) for pattern in options.patterns) else []:
            first, *rest = getattr(row, label)
            size = (max(round(first * options.scale), 1), *rest)
            yield from (Cell(row.name, label, mode, size) for mode in row.modes.split() if mode in options.modes)


def report(cells: list[Cell]) -> None:
    groups: dict[tuple[str, str], list[Cell]] = {}
    for cell in cells:
        family = cell.name.partition("/")[0]
        for group in [f"{ROWS[cell.name].dtype} models"] if family == "model" else [family, "all operators"]:
            groups.setdefault((cell.label, group), []).append(cell)
    print(f"\n{'':22}{'cells':>6}{'geometric mean':>16}  lowest, highest")
    for (label, group), members in sorted(groups.items()):
        members.sort(key=lambda cell: cell.ratio)
        ends = ", ".join(f"{cell.ratio:.2f} ({cell.name} {cell.mode})" for cell in (members[0], members[-1]))
        mean = statistics.geometric_mean(cell.ratio for cell in members)
        print(f"{label:6}{group:16}{len(members):6}{mean:16.2f}  {ends}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions for the rows' names")
    parser.add_argument("--compare", choices=COLUMNS, default="time")
    parser.add_argument("--sizes", nargs="+", default=["small", "large"], choices=["small", "large"])
    parser.add_argument("--modes", nargs="+", default=["f", "fb", "step", "train"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the first number of each size")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03, help="of each turn; a slow call takes longer")
    parser.add_argument("--stock", action="store_true", help="times PyTorch as it installs")
    parser.add_argument("--profile", action="store_true", help="prints Hetu's profile of each row")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    cells = list(chosen_cells(options))
    if not cells:
        parser.error("no row matches")
    print(" " * 42 + "".join(f"{column:>14}" for column in COLUMNS[options.compare]) + "  ratio")
    with ExitStack() as stack:
        sweep = Sweep(options, stack)
        for cell in cells:
            try:
                sweep.measure(cell)
            except WorkerError as error:
                cell.fault = f"FAILED: {error}"
            print(cell, flush=True)
    if options.json:
        options.json.write_text(json.dumps([asdict(cell) for cell in cells], indent=1))
    report([cell for cell in cells if not cell.fault])
    return int(any(cell.fault for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
