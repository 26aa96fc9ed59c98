"""What it costs to train under a memory limit.

python benchmarks/memory_limit.py [WORKLOAD[:size=value,...] [PERCENT ...]]
"""

import sys
from collections.abc import Callable

from rounds import take_turns, time_ratio
from run import make
from with_hetu import build_executor


def main() -> None:
    name, workload = make(sys.argv[1] if sys.argv[1:] else "transformer:layers=12")

    def trainer(limit: int | None) -> tuple[Callable[[], float], int]:
        executor, _, nodes = build_executor(name, workload, "cpu", memory_limit=limit)
        feeds = {nodes[k]: v for k, v in (workload.batches[0] | workload.constants).items()}
        arena = executor.explain(feed_dict=feeds).arena_bytes
        return lambda: float(executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0]), arena

    usual, usual_arena = trainer(None)
    losses = [usual() for _ in range(5)]
    print(f"without a limit: {usual_arena / 2**20:.1f} MiB")
    for percent in map(int, sys.argv[2:] or ["70", "40"]):
        lean, arena = trainer(usual_arena * percent // 100)
        same = [lean() for _ in losses] == losses
        ratio = time_ratio(*take_turns([lean, usual]))
        print(
            f"{percent}%: {arena / 2**20:.1f} MiB, {ratio:.2f} times the time, {'the same' if same else 'OTHER'} losses"
        )


if __name__ == "__main__":
    main()
