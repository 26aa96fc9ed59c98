"""Times a data-parallel step under each launcher, beside heturun.

    python benchmarks/launchers.py [--workers N] [--only] [NAME=COMMAND ...]

It tries torchrun, mpiexec and bare variables on this host. A further launcher is given by its command, as in
"srun=srun --nodes=2". With --only, those that are given replace the others, and the first is the baseline.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import hetu as ht
from hetu import nn

MODES = "AllReduce", "Hybrid"
ROUNDS, STEPS = 5, 150
MARK = "Seconds: "


def seconds_a_step(mode: str) -> float:
    """Of a click model with a table, 26 lookups for each of 256 samples, and three dense layers."""
    rng = np.random.default_rng(ht.get_rank_id())
    ids, labels = ht.Variable("ids"), ht.Variable("labels")
    rows = nn.Embedding(100_000, 32)(ids).reshape(-1, 26 * 32)
    layers = nn.Sequential(nn.Linear(26 * 32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))
    loss = ((layers(rows) - labels) ** 2).mean()
    executor = ht.Executor([ht.optim.SGDOptimizer(0.01).minimize(loss)], comm_mode=mode, ctx=ht.cpu())
    feeds = {ids: rng.zipf(1.2, (256, 26)) % 100_000, labels: rng.random((256, 1), np.float32)}
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        executor.run(feed_dict=feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def work() -> None:
    seconds = [seconds_a_step(mode) for mode in MODES]
    if ht.get_rank_id() == 0:
        print(MARK + json.dumps(seconds))


def local_launchers(workers: int) -> dict[str, str]:
    each = f'RANK=$rank WORLD_SIZE={workers} MASTER_ADDR=127.0.0.1 "$@"'
    programs = shlex.quote(str(Path(sys.executable).parent))
    return {
        "heturun": f"{programs}/heturun -n {workers}",
        "heturun -s 1": f"{programs}/heturun -n {workers} -s 1",
        "torchrun": f"{programs}/torchrun --standalone --no-python --nproc-per-node={workers}",
        "mpiexec": f"{programs}/mpiexec.gforker -n {workers}",
        "bare variables": f"sh -c 'for rank in $(seq 0 {workers - 1}); do {each} & done; wait' sh",
    }


def time_under(launcher: str) -> list[float]:
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [*shlex.split(launcher), sys.executable, __file__, "--work"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    if MARK not in done.stdout:
        sys.exit(f"{launcher} has failed:\n{done.stdout}{done.stderr}")
    return list(json.loads(done.stdout.partition(MARK)[2].splitlines()[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launchers", nargs="*", metavar="NAME=COMMAND")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", action="store_true")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work()
    launchers = ({} if args.only else local_launchers(args.workers)) | dict(
        each.split("=", 1) for each in args.launchers
    )
    medians = np.median([[time_under(command) for command in launchers.values()] for _ in range(ROUNDS)], axis=0)
    print("| Launcher |", " | ".join(f"{mode}, ms | Ratio" for mode in MODES), "|")
    for name, seconds in zip(launchers, medians, strict=True):
        cells = (f"{1e3 * own:.2f} | {own / first:.2f}" for own, first in zip(seconds, medians[0], strict=True))
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
