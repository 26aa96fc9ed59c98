"""Time a data-parallel step beside PyTorch's DistributedDataParallel, over Gloo on CPUs and NCCL on GPUs.

    OMP_NUM_THREADS=1 python benchmarks/harness.py heturun -n 2 python benchmarks/replicas.py [WORKLOAD ...]

Each rank has a whole batch of its own. Both frameworks run in the same processes, and take turns in short rounds.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import hetu as ht
import with_hetu
import with_torch
from hetu.communicator.mpi_nccl_comm import ncclDataType_t
from workloads import WORKLOADS, Arrays, Trainer

CHECKED_STEPS, ROUNDS, SECONDS = 4, 7, 0.25


def from_first_rank(number: int) -> int:
    """It must be below 2**24."""
    array = ht.array([number])
    ht.new_group_comm().dlarrayBroadcast(array, array, ncclDataType_t.ncclFloat32, 0)
    return int(array.asnumpy()[0])


def join_torch(device: str) -> None:
    """Its ranks meet in a file, whose name travels through Hetu."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    comm = ht.new_group_comm()
    meeting = Path(tempfile.gettempdir(), f"hetu-replicas-{from_first_rank(os.getpid())}")
    if device == "gpu":
        torch.cuda.set_device(comm.local_rank)
    backend = "nccl" if device == "gpu" else "gloo"
    torch.distributed.init_process_group(backend, meeting.as_uri(), rank=comm.rank, world_size=comm.nrank)


def seconds_a_step(trainer: Trainer, batch: Arrays, steps: int) -> float:
    torch.distributed.barrier()
    trainer.step(batch)
    start = time.perf_counter()
    for _ in range(steps):
        trainer.step(batch)
    return (time.perf_counter() - start) / steps


def overlap(trainer: Trainer, batch: Arrays, path: Path) -> float:
    """The share of the allreduces that start while the backward pass still has products or convolutions to do."""
    with ht.profile() as profile:
        trainer.step(batch)
    profile.save(path)
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    end = max(event["ts"] + event["dur"] for event in events if "matmul" in event["name"] or "conv" in event["name"])
    return statistics.fmean(event["ts"] < end for event in events if "allreduce" in event["name"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["mlp", "resnet", "transformer"])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--trace", type=Path, help="keep rank 0's trace of a step of the last workload")
    options = parser.parse_args()
    join_torch(options.device)
    rank, ratios = ht.get_rank_id(), []
    for name in options.workloads:
        workload = WORKLOADS[name]()
        batches = workload.batches[rank:] + workload.batches[:rank]
        ours, theirs = (side.build(name, workload, options.device, "replicas") for side in (with_hetu, with_torch))
        losses = [[trainer.step(batch) for batch in batches[:CHECKED_STEPS]] for trainer in (ours, theirs)]
        np.testing.assert_allclose(losses[0], losses[1], rtol=3e-3)
        steps = from_first_rank(max(2, int(SECONDS / seconds_a_step(theirs, batches[0], 2))))
        times = np.array([[seconds_a_step(each, batches[0], steps) for each in (ours, theirs)] for _ in range(ROUNDS)])
        with tempfile.TemporaryDirectory() as folder:
            early = overlap(ours, batches[0], options.trace if options.trace and rank == 0 else Path(folder, "trace"))
        hetu_ms, torch_ms = 1e3 * np.median(times, axis=0)
        ratios.append(torch_ms / hetu_ms)
        if rank == 0:
            print(
                f"{name:12} Hetu {hetu_ms:7.2f} ms, PyTorch {torch_ms:7.2f} ms: {ratios[-1]:.2f} times as fast", end=""
            )
            print(f"; {early:.0%} of the allreduces start within the backward pass", flush=True)
    if rank == 0:
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
