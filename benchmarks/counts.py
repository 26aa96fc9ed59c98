"""Counts what a bf16 training step of the large models does on a GPU. It needs a build with CUDA, but no GPU.

python benchmarks/counts.py [MODEL ...] [--kernels] [--steps]
"""

import argparse

from large_steps import STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(STEPS)}")
    parser.add_argument("--kernels", action="store_true", help="also print the totals of each kernel")
    parser.add_argument("--steps", action="store_true", help="also print each step, with its megabytes")
    args = parser.parse_args()
    if unknown := set(args.models) - set(STEPS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    table = ["| Training step | Steps | GB moved | Of which casts | TFLOPs | Launches | Waits | Fallbacks | Peak GB |"]
    table.append("|---" * 9 + "|")
    for name in args.models or STEPS:
        training = STEPS[name]()
        plan = training.explain()
        if args.steps:
            for step, cost in zip(plan.steps, plan.costs, strict=True):
                print(f"{cost.bytes / 1e6:9.1f}  {step}")
        if args.kernels:
            print(training.title, plan.summary(), *plan.fallbacks[:2], "", sep="\n")
        table.append(
            f"| {training.title} | {sum(total.steps for total in plan.totals):,} | {plan.bytes_moved / 1e9:.1f} "
            f"| {plan.cast_bytes / 1e9:.1f} | {plan.flops / 1e12:.1f} | {plan.launches} | {plan.waits} "
            f"| {len(plan.fallbacks)} | {plan.peak_bytes / 1e9:.1f} |"
        )
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
