"""Time a DLRM's training step beside PyTorch's best: FBGEMM in one process, and TorchRec on several ranks.

    python benchmarks/harness.py python benchmarks/dlrm.py [SIZE ...]
    OMP_NUM_THREADS=1 python benchmarks/harness.py heturun -n 2 -s 1 python benchmarks/dlrm.py [SIZE ...]

In one process it also times dynamic tables beside hashed ones, and Parquet files beside arrays in memory. All
contenders run in the same processes, and take turns in short rounds. Each rank has a whole batch of its own.
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import dlrm_models as models
import hetu as ht
from dlrm_models import SIZES, Batch, Size, Step
from replicas import from_first_rank, join_torch

BATCHES, ROUNDS, SECONDS = 64, 9, 0.4


def milliseconds_in_turns(steps: Sequence[Step], meet: Callable[[], object] = lambda: None) -> list[float]:
    """The median over the rounds of each one's mean step, which counts work that only some steps do."""
    counters = [itertools.count() for _ in steps]

    def mean_step(which: int, count: int) -> float:
        time.sleep(0.05)  # lets the last one's threads stop spinning
        meet()
        steps[which](next(counters[which]))
        start = time.perf_counter()
        for _ in range(count):
            steps[which](next(counters[which]))
        return (time.perf_counter() - start) / count

    count = max(int(SECONDS / max(mean_step(which, 2 * BATCHES) for which in range(len(steps)))), 2)
    count = from_first_rank(count) if torch.distributed.is_initialized() else count
    rounds = [[mean_step(which, count) for which in range(len(steps))] for _ in range(ROUNDS)]
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]


def from_parquet(size: Size, batches: Sequence[Batch], folder: Path) -> Step:
    """Its files have the batches four times over, compressed by snappy, and it shuffles them."""
    dense = np.concatenate([batch.dense for batch in batches])
    columns = {f"dense{i}": dense[:, i] for i in range(models.DENSE)}
    columns["label"] = np.concatenate([batch.labels[:, 0] for batch in batches])
    for table in range(models.TABLES):
        ids, lengths = (
            np.concatenate([b.ids[table] for b in batches]),
            np.concatenate([b.lengths[table] for b in batches]),
        )
        columns[f"ids{table}"] = ids if size.bag == 1 else pa.ListArray.from_arrays(np.cumsum([0, *lengths]), ids)
    for part in range(4):
        pq.write_table(pa.table(columns), folder / f"{part}.parquet")
    names = list(columns)
    wanted = {"dense": names[: models.DENSE], "label": ["label"], **{name: name for name in names[models.DENSE + 1 :]}}
    nodes = ht.parquet_op(ht.data.ParquetLoader(folder, wanted, size.batch, shuffle=True)).values()
    inputs = [part for node in nodes for part in (node if isinstance(node, tuple) else [node])]
    executor = models.executor_for(models.HetuModel(size), inputs)
    return lambda _: float(executor.run(convert_to_numpy_ret_vals=True)[0])


def in_one_process(size: Size) -> str:
    batches = models.make_batches(size, BATCHES, 0)
    executor, ours = models.hetu_fed(size, batches)
    theirs = models.fbgemm(size, batches, dict(executor.state_dict()))
    np.testing.assert_allclose([ours(i) for i in range(3)], [theirs(i) for i in range(3)], rtol=1e-3)
    hetu, peer = milliseconds_in_turns([ours, theirs])
    with tempfile.TemporaryDirectory() as folder:
        memory, files = milliseconds_in_turns([ours, from_parquet(size, batches, Path(folder))])
    del executor, ours, theirs
    hashed, dynamic = milliseconds_in_turns([models.hetu_fed(size, batches, keys)[1] for keys in ("hashed", "dynamic")])
    return (
        f"Hetu {hetu:6.2f} ms, FBGEMM {peer:6.2f} ms: {peer / hetu:.2f} times as fast. "
        f"Parquet keeps {memory / files:.0%}, and dynamic tables {hashed / dynamic:.0%}"
    )


def in_a_job(size: Size) -> str:
    batches = models.make_batches(size, BATCHES, ht.get_rank_id())
    modes = ["Hybrid", "AllReduce"]
    steps = [*(models.hetu_streamed(size, batches, mode) for mode in modes), models.torchrec_sharded(size, batches)]
    *ours, peer = milliseconds_in_turns(steps, torch.distributed.barrier)
    parts = (f"{mode} {own:6.2f} ms ({peer / own:.2f} times as fast)" for mode, own in zip(modes, ours, strict=True))
    return f"TorchRec {peer:6.2f} ms, {', '.join(parts)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=", ".join(SIZES))
    names, is_job = parser.parse_args().sizes, "DMLC_ROLE" in os.environ
    if is_job:
        join_torch("cpu")
    for name in names:
        line = in_a_job(SIZES[name]) if is_job else in_one_process(SIZES[name])
        if not is_job or ht.get_rank_id() == 0:
            print(f"{name:8} {line}", flush=True)
    if is_job:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
