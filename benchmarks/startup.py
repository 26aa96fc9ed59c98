"""The time from building a model to the end of its first step, beside eager PyTorch.

    python benchmarks/startup.py [--sizes odd] [--pages idle]

Each start is made by a new process that runs alone, and the frameworks take turns. It reports medians, since
run.py's single sample depends much on how quickly the system provides new pages at that moment. For the
same reason all starts find the free memory in one state: just used, or idle for long enough that a virtual machine has
returned it to its host.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

from run import measure, use_pages
from workloads import SIZES

PREPARATIONS: dict[str, Callable[[], None]] = {"used": use_pages, "idle": partial(time.sleep, 6)}


def seconds_to_start(spec: str, framework: str, pages: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        # In the fair environment PyTorch would keep the pages that `use_pages` has touched, and start on those.
        return measure(spec, [framework], "cpu", 0, cache, PREPARATIONS[pages], stock=True)[framework].first_step_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", choices=SIZES, default="standard")
    parser.add_argument("--pages", choices=PREPARATIONS, default="used")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    shares = []
    print(f"{'workload':12}{'Hetu s':>9}{'PyTorch s':>11}")
    for spec in SIZES[args.sizes]:
        rounds = [[seconds_to_start(spec, name, args.pages) for name in ("hetu", "torch")] for _ in range(args.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        shares.append(ours / theirs)
        print(f"{spec.partition(':')[0]:12}{ours:9.3f}{theirs:11.3f}", flush=True)
    print(f"Hetu's time as a share of PyTorch's, geometric mean: {statistics.geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
