"""The time from building a model to the end of its first step, beside eager PyTorch.

    python benchmarks/startup.py [--sizes odd]

Each start is made by a new process that runs alone, and the frameworks take turns. It reports medians, since
run.py's single sample depends much on how quickly the system provides new pages at that moment.
"""

import argparse
import statistics
import tempfile

from run import measure
from workloads import SIZES


def seconds_to_start(spec: str, framework: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return measure(spec, [framework], "cpu", 0, cache)[framework].first_step_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", choices=SIZES, default="standard")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    shares = []
    print(f"{'workload':12}{'Hetu s':>9}{'PyTorch s':>11}")
    for spec in SIZES[args.sizes]:
        rounds = [[seconds_to_start(spec, framework) for framework in ("hetu", "torch")] for _ in range(args.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        shares.append(ours / theirs)
        print(f"{spec.partition(':')[0]:12}{ours:9.3f}{theirs:11.3f}", flush=True)
    print(f"Hetu's time as a share of PyTorch's, geometric mean: {statistics.geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
