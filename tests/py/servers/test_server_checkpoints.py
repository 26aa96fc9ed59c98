"""Checkpoints of the variables and optimizer state that servers hold."""

import os
import signal

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, processes_of_job, rank, restarts, run_job
from served_model import STEPS, Model, assert_same_state

HALF = STEPS // 2
BSP = {"bsp": True}
CASES = {
    "adam": {"comm_mode": "PS"},
    "row_wise_adagrad": {"comm_mode": "Hybrid", "cstable_policy": "LRU", "cache_bound": 0},
}


def first_half(model, path):
    model.train(range(HALF))
    model.executor.save_checkpoint(path)


def second_half(model, path):
    model.run(0)  # What it has cached and prefetched must not outlive the load.
    model.executor.load_checkpoint(path)
    return model.train(range(HALF, STEPS))[1]


def pending_updates_are_saved_and_caches_forgotten(folder):
    ids, table = ht.Variable("ids"), ht.init.zeros((40, 1), name="table")
    rows = ht.embedding_lookup_op(table, ids)
    train = ht.optim.SGDOptimizer(1).minimize(-ht.reduce_sum_op(rows, [0, 1]))
    executor = ht.Executor([rows, train], comm_mode="PS", cstable_policy="LFU", grad_reduce="sum")

    def step():
        return executor.run(feed_dict={ids: [rank()]})[0].asnumpy().item()

    assert [step(), step()] == [0, 1]
    executor.save(folder)
    assert np.load(folder / "table.npy")[:3, 0].tolist() == [2, 2, 0]
    assert step() == 2
    executor.load(folder)
    assert step() == 2
    executor.load_state_dict({"table": np.full((40, 1), 7.0)})
    assert step() == 7
    with pytest.raises(ht.HetuError, match="shape"):
        executor.load_state_dict({"table": np.zeros((41, 1))})
    assert step() == 8


def save_and_resume_from_one_process(folder):
    pending_updates_are_saved_and_caches_forgotten(folder)
    for name, options in CASES.items():
        first_half(Model(name, 2, rank(), **BSP, **options), folder / f"served.{name}")
    return resume(folder, "local")


def resume(folder, origin):
    return {
        name: second_half(Model(name, 2, rank(), seed=9, **BSP, **options), folder / f"{origin}.{name}")
        for name, options in CASES.items()
    }


def test_checkpoints_move_between_any_counts_of_servers(tmp_path):
    for name in CASES:
        first_half(Model(name, 2), tmp_path / f"local.{name}")
    resumed = run_job(save_and_resume_from_one_process, tmp_path, workers=2, servers=2, environment=ON_CPUS).values
    resumed += run_job(resume, tmp_path, "served", workers=2, servers=1, environment=ON_CPUS).values
    resumed.append({name: second_half(Model(name, 2, seed=9), tmp_path / f"served.{name}") for name in CASES})
    for name in CASES:
        _, expected = Model(name, 2).train()
        for number, states in enumerate(resumed):
            assert_same_state(states[name], expected, (name, number))


def train_until_a_server_dies(path):
    model = Model("adam", 2, rank(), comm_mode="PS", **BSP)
    if restarts() > 0:
        return second_half(model, path)
    first_half(model, path)
    model.run(HALF)
    if rank() == 0:
        os.kill(processes_of_job(DMLC_ROLE="server", DMLC_SERVER_ID=1)[0], signal.SIGKILL)
    while True:
        model.run(0)


def test_a_job_resumes_after_a_servers_death(tmp_path):
    job = run_job(
        train_until_a_server_dies,
        tmp_path / "saved",
        workers=2,
        servers=2,
        options=["--max-restarts", 1],
        environment=ON_CPUS,
    )
    assert "server 1" in job.output
    for state in job.values:
        assert_same_state(state, Model("adam", 2).train()[1])
