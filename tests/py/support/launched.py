"""One training program for every launcher, and the commands of those launchers."""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hetu as ht

ROWS, BATCH = 240, 24
MODES = ["AllReduce", "Hybrid", "PS"]
# What a test's own surroundings might say of threads and networks.
DEFAULTS = {"OMP_NUM_THREADS": None, "UCX_TLS": None, "HETU_DEVICE_MAP": "cpu"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def together(*commands):
    """A launcher that starts these lines of shell at once, in which "$@" is the program. It fails if one does."""
    script = "".join(f'{command} & ids="$ids $!"; ' for command in commands)
    return ["sh", "-c", script + "for id in $ids; do wait $id || status=$?; done; exit $status", "together"]


def bare_variables(workers, master="127.0.0.1"):
    shared = f"WORLD_SIZE={workers} MASTER_ADDR={master} MASTER_PORT={free_port()}"
    return together(*(f'RANK={rank} {shared} "$@"' for rank in range(workers)))


def torchrun(*options):
    pytest.importorskip("torch")
    return [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", "--no-python", *options]


def train(mode):
    """The weights after an epoch, which are the same for any count of workers that divides the batch."""
    rng = np.random.default_rng(0)
    ids, labels = rng.integers(50, size=ROWS), rng.standard_normal((ROWS, 1))
    batch = BATCH // ht.get_rank_size()
    fed_ids, fed_labels = (ht.dataloader_op([ht.Dataloader(each, batch)]) for each in (ids, labels))
    table, weight = (
        ht.Variable(name, value=rng.standard_normal(shape)) for name, shape in [("table", (50, 4)), ("weight", (4, 1))]
    )
    loss = ((ht.embedding_lookup_op(table, fed_ids) @ weight - fed_labels) ** 2).mean()
    synchronous = {"bsp": True} if mode in ("Hybrid", "PS") else {}
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize(loss)], comm_mode=mode, **synchronous)
    for _ in range(ROWS // BATCH):
        executor.run()
    return executor.state_dict()


def train_in_every_mode():
    return {"threads": ht.get_num_threads(), "ranks": ht.get_rank_size()} | {mode: train(mode) for mode in MODES}


def assert_equals_one_process(values, workers):
    expected = train(None)
    assert [each["ranks"] for each in values] == [workers] * workers
    for each in values:
        for mode in MODES:
            for name, value in expected.items():
                np.testing.assert_allclose(each[mode][name], value, atol=1e-5, err_msg=f"{name} under {mode}")


def count_rows(folder, mode, pause_at):
    """Trains for an epoch, resuming if it can. The weight of a row ends as the number of times that it was seen.

    A job that started afresh stops at the step `pause_at`, and waits to be killed or to have SIGTERM.
    """
    workers = ht.get_rank_size()
    rows = ht.dataloader_op([ht.Dataloader(np.arange(ROWS), BATCH // workers, shuffle=True)])
    counts = ht.init.zeros((ROWS, 1), name="counts")
    loss = -ht.embedding_lookup_op(counts, rows).sum() * workers
    options = {"bsp": True} if mode != "AllReduce" else {}
    executor = ht.Executor([ht.optim.SGDOptimizer(1.0).minimize(loss)], comm_mode=mode, **options)
    with ht.Checkpoints(executor, Path(folder, "checkpoints"), every=3) as checkpoints:
        start, _ = checkpoints.resume()
        for step in range(start, ROWS // BATCH):
            executor.run()
            if start == 0 and step + 1 == pause_at:
                Path(folder, f"paused.{ht.get_rank_id()}").write_text(str(os.getpid()))
                while not Path(folder, "go on").exists():
                    time.sleep(0.05)
            if checkpoints.after_step(step + 1):
                raise SystemExit(143)
    return {"start": start, "workers": workers, "counts": executor.state_dict()["counts"].ravel()}


def share_mpi(hetu_first, finalizes):
    """A sum by mpi4py, and the count of MPI libraries in the process."""
    if hetu_first:
        ht.get_rank_size()
    from mpi4py import MPI

    train("Hybrid")
    total = MPI.COMM_WORLD.allreduce(ht.get_rank_id() + 1)
    libraries = {word for word in Path("/proc/self/maps").read_text().split() if "/libmpi" in word}
    if finalizes:
        MPI.Finalize()
    return total, len(libraries)


def files_of_mpi():
    return {str(path) for path in Path("/dev/shm").glob("mpich_*")}


def named_shared_memory():
    """MPI's files that this process has mapped, and that still have a name."""
    ht.wrapped_mpi_nccl_init().barrier()
    mapped = {word for word in Path("/proc/self/maps").read_text().split() if word.startswith("/dev/shm/mpich")}
    assert mapped
    return mapped & files_of_mpi()
