"""Trains a click model whose table has Criteo's 33,762,577 rows, and reports each worker's speed and peak memory.

heturun -n 2 -s 2 python benchmarks/large_table.py [--comm-mode PS] [--cache LFU] [--checkpoint FILE]
"""

import argparse
import resource
import time

import numpy as np

import hetu as ht

# The categories of each field of Criteo's Kaggle logs.
FIELD_SIZES = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194]
FIELD_SIZES += [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
HIDDEN = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comm-mode", choices=["PS", "Hybrid"], default="Hybrid")
    parser.add_argument("--cache", choices=["LRU", "LFU", "LFUOpt"])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=512, help="of each worker")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--checkpoint", help="save to this file, and load it again")
    args = parser.parse_args()

    ht.worker_init()
    rng = np.random.default_rng(ht.get_worker_communicate().rank())
    sizes = np.array(FIELD_SIZES)
    categories = (rng.zipf(1.1, (args.steps * args.batch_size, len(sizes))) - 1) % sizes
    clicks = (categories[:, -3:-2] % 2).astype(np.float32)  # Only rows above 2 ** 24 tell of them.
    ids, labels = (
        ht.dataloader_op([ht.Dataloader(data, args.batch_size)])
        for data in (categories + np.cumsum(sizes) - sizes, clicks)
    )
    table = ht.init.random_normal((sum(FIELD_SIZES), args.width), stddev=0.01, name="table")
    vectors = ht.array_reshape_op(ht.embedding_lookup_op(table, ids), (-1, len(sizes) * args.width))
    hidden = ht.relu_op(vectors @ ht.init.random_normal((len(sizes) * args.width, HIDDEN), stddev=0.1))
    logits = hidden @ ht.init.random_normal((HIDDEN, 1), stddev=0.1)
    loss = ht.reduce_mean_op(ht.binarycrossentropy_op(ht.sigmoid_op(logits), labels), [0, 1])
    train = ht.optim.SGDOptimizer(1.0).minimize(loss)
    executor = ht.Executor([loss, train], comm_mode=args.comm_mode, cstable_policy=args.cache)

    start = time.perf_counter()
    losses = [float(executor.run()[0]) for _ in range(args.steps)]
    milliseconds = 1000 * (time.perf_counter() - start) / args.steps
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, {milliseconds:.1f} ms a step")
    if args.checkpoint:
        for act in (executor.save_checkpoint, executor.load_checkpoint):
            start = time.perf_counter()
            act(args.checkpoint)
            print(f"{act.__name__}: {time.perf_counter() - start:.1f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    ht.worker_finish()


if __name__ == "__main__":
    main()
