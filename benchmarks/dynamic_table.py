"""Fill a dynamic table with ten million keys, check it beside arrays, and measure its memory, speed and deltas.

    python benchmarks/dynamic_table.py FOLDER
    heturun -n 1 -s 3 python benchmarks/dynamic_table.py FOLDER --resume

The first command leaves a full checkpoint and a delta in FOLDER. The second loads them on servers, checks every key,
trains on and checks again.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hetu as ht
from harness import memory_mb
from hetu import nn
from rounds import take_turns, time_ratio

WIDTH, BATCH = 16, 100_000
ROW_BYTES = 2 * 4 * WIDTH  # with AdaGrad's state


class Program:
    """Each step that reads a row adds 1 to its sum of squares, and so a known amount to the row."""

    def __init__(self, table: Callable[[ht.Op], ht.Op], comm_mode: str | None = None) -> None:
        self.keys = ht.Variable("keys")
        rows = table(self.keys)
        loss = -rows.sum()
        update = ht.optim.AdaGradOptimizer(1, eps=0).minimize(loss)
        self.executor = ht.Executor(
            {"train": [loss, update], "read": [rows[:, 0]]}, ctx=None if comm_mode else ht.cpu(0), comm_mode=comm_mode
        )

    def run(self, group: str, numbers: np.ndarray) -> list[np.ndarray]:
        keys = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return self.executor.run(group, feed_dict={self.keys: keys}, convert_to_numpy_ret_vals=True)


class Expected:
    """A key's count and last step. It gets a row at its second occurrence."""

    def __init__(self, keys: int, max_age: int) -> None:
        self.counts, self.last, self.step, self.max_age = np.zeros(keys, np.int8), np.zeros(keys, np.int16), 0, max_age

    def train(self, program: Program | None, numbers: range) -> None:
        for first in range(0, len(numbers), BATCH):
            batch, self.step = np.asarray(numbers[first : first + BATCH]), self.step + 1
            if program:
                program.run("train", batch)
            self.counts[batch] += 1
            self.last[batch] = self.step
            if self.step % -(-self.max_age // 8) == 0:
                self.counts[self.step - self.last >= self.max_age] = 0

    def check(self, program: Program, table: nn.DynamicEmbedding) -> int:
        values = np.cumsum([0, 0, *np.arange(1, 99) ** -0.5])
        for batch in np.array_split(np.arange(len(self.counts)), 100):
            np.testing.assert_allclose(program.run("read", batch)[0], values[self.counts[batch]], rtol=1e-5)
        rows = int((self.counts > 1).sum())
        assert table.num_rows(program.executor) == rows
        return rows


def compare_steps(program: Program, keys: int) -> None:
    """Nothing but the lookup and its update."""
    hashed = Program(lambda ids: nn.Embedding(keys, WIDTH)(ht.hash_ids_op(ids, keys)))
    rng = np.random.default_rng(0)

    def steps_of(each: Program, batches: np.ndarray) -> Callable[[], object]:
        endless = itertools.cycle(batches)
        return lambda: each.run("train", next(endless))

    uniform, skewed = rng.integers(keys, size=2**22), (keys ** rng.random(2**22)).astype(np.int64) - 1
    for name, count, drawn in [("uniform", 4096, uniform), ("uniform", 65536, uniform), ("skewed", 65536, skewed)]:
        times = take_turns([steps_of(each, drawn.reshape(-1, count)) for each in (hashed, program)])
        print(f"{count} keys a step, {name}: {time_ratio(*times):.0%} of a hashed table's speed")


def timed_save(checkpoints: ht.Checkpoints, step: int) -> tuple[float, int]:
    start = time.perf_counter()
    checkpoints.save(step)
    return time.perf_counter() - start, checkpoints.paths[step].stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()
    keys, max_age = options.keys, 2 * options.keys // BATCH
    expected = Expected(keys, max_age)
    table = nn.DynamicEmbedding(WIDTH, min_count=2, max_age=max_age, initializer=ht.init.zeros((WIDTH,)))
    program = Program(table, "PS" if options.resume else None)
    checkpoints = ht.Checkpoints(program.executor, options.folder, keep=1, deltas=1, on_sigterm=False)
    trained = None if options.resume else program

    expected.counts[:], expected.last[:] = 0, 0  # so that they count before
    before = memory_mb("VmRSS")
    for _ in range(2):
        expected.train(trained, range(keys))
    if trained:
        ratio = (memory_mb("VmRSS") - before) * 2**20 / (keys * ROW_BYTES)
        print(f"{expected.check(program, table):,} rows are right, in {ratio:.2f} times their own memory")
    saves = []
    for _ in range(6):
        expected.train(trained, range(0, keys, 10))
        if trained:
            saves.append(timed_save(checkpoints, expected.step))
    if trained:
        full, delta = np.median(saves[::2], 0), np.median(saves[1::2], 0)
        print(f"A full save takes {full[1] / 2**20:.0f} MiB and {full[0]:.2f} s")
        print(f"A delta takes {delta[1] / full[1]:.1%} of the bytes and {delta[0] / full[0]:.1%} of the time")
    start = time.perf_counter()
    checkpoints.resume()
    print(
        f"Loading both takes {time.perf_counter() - start:.1f} s, and {expected.check(program, table):,} rows are right"
    )

    for _ in range(5):
        expected.train(program, range(keys // 2))
    rows = expected.check(program, table)
    ratio = (memory_mb("VmRSS") - before) * 2**20 / (rows * ROW_BYTES)
    print(f"After eviction {rows:,} rows are right" + (f", in {ratio:.2f} times their own memory" if trained else ""))
    if trained:
        del program, trained, checkpoints
        program = Program(nn.DynamicEmbedding(WIDTH, initializer=ht.init.zeros((WIDTH,))))
        for batch in np.array_split(np.arange(keys), 100):
            program.run("train", batch)
        compare_steps(program, keys)


if __name__ == "__main__":
    main()
