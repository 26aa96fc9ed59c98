"""How much of a table's traffic the cache saves, on ids that follow Zipf's law.

heturun -n 2 -s 1 python benchmarks/cache.py [--width 16] [--exponents 1.1 1.2]
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hetu as ht

POLICIES = ["LRU", "LFU", "LFUOpt"]
FIELDS = 26


def zipf_ids(rng: np.random.Generator, rows: int, exponent: float, count: int) -> NDArray[np.int64]:
    """The k-th most frequent id has a share like k ** -exponent. All workers agree on which id that is."""
    shares = np.cumsum(np.arange(1, rows + 1) ** -exponent)
    ranks = np.searchsorted(shares, rng.random(count) * shares[-1])
    return np.asarray(np.random.default_rng(0).permutation(rows)[ranks])


def bytes_per_step(ids: NDArray[np.int64], args: argparse.Namespace, warm_up: int, **options: Any) -> float:
    """Sent and received by this worker, with all ids, versions and headers, once the cache is warm."""
    table = ht.init.random_normal((args.rows, args.width), stddev=0.01)
    rows = ht.embedding_lookup_op(table, ht.dataloader_op([ht.Dataloader(ids, args.batch_size * FIELDS)]))
    train = ht.optim.SGDOptimizer(0.01).minimize(ht.reduce_mean_op(rows * rows, [0, 1]))
    executor = ht.Executor([train], ctx=ht.cpu(0), comm_mode="PS", cache_bound=args.bound, **options)
    servers, totals = ht.get_worker_communicate(), []
    for steps in (warm_up, args.steps):
        for _ in range(steps):
            executor.run()
        totals.append(servers.traffic().bytes_sent + servers.traffic().bytes_received)
    return float((totals[1] - totals[0]) / args.steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the table; a tenth of them is cached")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=128, help=f"of each worker; a sample has {FIELDS} ids")
    parser.add_argument("--exponents", type=float, nargs="+", default=[1.0, 1.1, 1.2, 1.3])
    parser.add_argument("--bound", type=int, default=100)
    parser.add_argument("--warm-up", type=int, default=500, help="steps; enough to fill the cache")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    ht.worker_init()
    rank, batch = ht.get_worker_communicate().rank(), args.batch_size * FIELDS
    every_row = 2 * batch * args.width * 4  # Pulled and pushed, without the ids that those would need.
    for exponent in args.exponents:
        count = (args.warm_up + args.steps + 1) * batch  # One batch more, since the end of an epoch flushes the cache.
        ids = zipf_ids(np.random.default_rng(1 + rank), args.rows, exponent, count)
        distinct = bytes_per_step(ids, args, 1)
        lines = [f"exponent {exponent}: deduplication alone saves {1 - distinct / every_row:.1%} of {every_row} bytes"]
        for policy in POLICIES:
            cached = bytes_per_step(ids, args, args.warm_up, cstable_policy=policy)
            lines.append(f"  {policy:6} saves {1 - cached / every_row:.1%}, or {1 - cached / distinct:.1%} of the rest")
        if rank == 0:
            print(*lines, sep="\n", flush=True)
    ht.worker_finish()


if __name__ == "__main__":
    main()
