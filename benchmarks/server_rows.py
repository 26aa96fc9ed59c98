"""The rows a second that one server delivers to one worker, and takes from it.

heturun -n 1 -s 1 python benchmarks/server_rows.py

Put HETU_PS_INSECURE=1 before that for TCP on loopback, or HETU_JOB_SECRET=$(openssl rand -hex 32) for CURVE too.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import hetu as ht

WIDTH = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help="of the table")
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    options = parser.parse_args()

    ps = ht.get_worker_communicate()
    ps.InitTensor(0, 1, options.rows, WIDTH, 1, -1, 1, 0, 0, [0.1], 1)
    transfers: dict[str, Callable[..., None]] = {"pull": ps.SparsePull, "push": ps.SparsePush}
    shuffled = np.random.default_rng(0).permutation(options.rows)
    for count in (1, 1_000, 10_000, 100_000):
        # Distinct ids from all over the table, so that neither merging nor the processor's cache helps.
        starts = range(0, min(options.rows - count, 1000 * count) + 1, count)
        batches = [ht.array(shuffled[start : start + count], data_type=np.int64) for start in starts]
        rows = ht.array(np.zeros((count, WIDTH)))
        figures = []
        for name, transfer in transfers.items():
            times: list[float] = []
            end = time.perf_counter() + options.seconds
            while (start := time.perf_counter()) < end:
                transfer(0, batches[len(times) % len(batches)], rows)
                ps.Wait(0)
                times.append(time.perf_counter() - start)
            rate = count / statistics.fmean(times) / 1e6
            figures.append(f"{name} {1e6 * statistics.median(times):6.0f} us, {rate:5.2f} million rows/s")
        print(f"{count:7} rows a request: {'; '.join(figures)}")


if __name__ == "__main__":
    main()
