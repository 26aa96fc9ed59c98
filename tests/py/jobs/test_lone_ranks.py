"""Saves and loads that only some ranks of a job make, or that ranks with models of their own make."""

import time

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, refused, total
from hetu import nn
from jobs import FAILURE, rank, run_job

CPU = ht.cpu(0)


class Replica:
    def __init__(self, **options):
        self.layer = nn.Linear(2, 1, bias=False)
        self.new = ht.Variable("new")
        loss = total(self.layer(ht.full_op((1, 2), 1)))
        groups = {
            "default": [ht.optim.AdamOptimizer(1).minimize(loss)],
            "set": [ht.assign_op(self.layer.weight, self.new)],
        }
        self.executor = ht.Executor(groups, ctx=CPU, seed=0, **options)

    def weight(self):
        return self.executor.state_dict()["weight"]

    def expose(self, value):
        self.executor.config.placeholder_to_arr_map[self.layer.weight][:] = value


def save_on_one_rank(folder):
    model, world = Replica(comm_mode="AllReduce"), ht.wrapped_mpi_nccl_init()
    model.executor.run()
    if rank() == 0:  # The others wait in a step.
        model.executor.save_checkpoint(folder / "in a step", {"step": 1})
    model.executor.run()
    if rank() == 1:  # Rank 2 waits for a message, and rank 0 for rank 2.
        model.executor.save_checkpoint(folder / "in a chain", background=True)
    message = ht.full_op((1,), 0) if rank() == 1 else ht.pipeline_receive_op({0: 2, 2: 1}[rank()], world)
    ht.Executor([ht.pipeline_send_op(message, (rank() + 1) % 3, world) if rank() else message], ctx=CPU).run()
    time.sleep(0.3 * (rank() == 2))  # One that is merely late still takes part.
    model.executor.save_checkpoint(folder / "all")
    model.executor.save_checkpoint(folder / f"own {rank()}")
    model.executor.save(folder)
    model.executor.load(folder)
    last = model.weight()
    if rank() == 0:  # The others have left.
        with ht.Checkpoints(model.executor, folder / "run") as checkpoints:
            checkpoints.save(2)
        assert model.executor.load_checkpoint(folder / "in a step") == {"step": 1}
    return model.weight(), last


def test_one_replica_saves_a_whole_file(tmp_path):
    first, last = run_job(save_on_one_rank, tmp_path, workers=3).values[0]
    assert [path.name for path in tmp_path.rglob("*.shards")] == ["all.shards"]
    model = Replica()
    model.executor.load_checkpoint(tmp_path / "in a step")
    assert_equal(model.weight(), first)
    model.executor.run()
    assert_equal(model.weight(), last)
    for name in ("in a chain", "all", "own 0", "own 2", "run/step-00000002.safetensors"):
        for load in ("load_checkpoint", "load_state_dict"):
            getattr((model := Replica()).executor, load)(tmp_path / name)
            assert_equal(model.weight(), last)


LOADS = {
    "load_state_dict": lambda model, folder, value: model.executor.load_state_dict({"weight": value}),
    "module": lambda model, folder, value: model.layer.load_state_dict(model.executor, {"weight": value}),
    "assign": lambda model, folder, value: model.executor.run("set", feed_dict={model.new: value}),
    "live array": lambda model, folder, value: model.expose(value),
    "load": lambda model, folder, value: model.executor.load(folder),
    "load_checkpoint": lambda model, folder, value: model.executor.load_checkpoint(folder / "c"),
}


@pytest.fixture
def saved(tmp_path):
    model = Replica()
    model.executor.load_state_dict({"weight": np.full((1, 2), 7)})
    model.executor.save(tmp_path)
    model.executor.save_checkpoint(tmp_path / "c")
    return tmp_path


def load_apart(how, folder, values):
    model = Replica(comm_mode="AllReduce")
    model.executor.run()
    if values[rank()] is not None:
        LOADS[how](model, folder, np.full((1, 2), values[rank()], np.float32))
    model.executor.run()


@pytest.mark.parametrize(("how", "values"), [*((how, [7, None]) for how in LOADS), ("load_state_dict", [7, 8])])
def test_replicas_that_load_apart_do_not_train_on(how, values, saved):
    assert (
        "every replica must load or assign the same" in run_job(load_apart, how, saved, values, status=FAILURE).output
    )


def load_alike(folder):
    model, weights = Replica(comm_mode="AllReduce"), []
    for load in LOADS.values():
        load(model, folder, np.full((1, 2), 7, np.float32))
        model.executor.run()
        if rank() == 0:  # It tries other weights, and puts the old ones back.
            old = model.executor.state_dict()
            model.executor.load_state_dict({"weight": np.zeros((1, 2))})
            model.executor.load_state_dict(old)
        model.executor.run()
        weights.append(model.weight())
    return weights


def test_replicas_that_load_alike_train_on(saved):
    for weights in run_job(load_alike, saved).values:
        np.testing.assert_allclose(weights, np.full((len(LOADS), 1, 2), 5), rtol=1e-4)


def keep_divided_data(folder, mode):
    def build(factor):
        data = ht.Variable("data", np.float32([rank() + 1]), trainable=False)
        frozen = ht.Variable("frozen", np.float32([factor]), trainable=False)
        update = ht.optim.SGDOptimizer(1).minimize(data * frozen * ht.init.ones((1,), name="w"))
        return ht.Executor([update], ctx=CPU, comm_mode=mode)

    build(5).save(folder)
    (loader := build(0)).load(folder)
    loader.run()
    return [loader.state_dict()[name].item() for name in ("data", "frozen")]


@pytest.mark.parametrize(("mode", "servers"), [("AllReduce", 0), ("PS", 1)])
def test_a_folder_has_frozen_weights_but_no_data_that_was_divided_by_hand(mode, servers, tmp_path):
    assert run_job(keep_divided_data, tmp_path, mode, servers=servers).values == [[1, 5], [2, 5]]


def save_by_hand(folder):
    world = ht.wrapped_mpi_nccl_init()
    weight, common = ht.Variable("w", np.float32([rank()])), ht.Executor([ht.init.ones((1,))], ctx=CPU)
    executor = ht.Executor([weight], ctx=CPU)
    saves = [executor.save_checkpoint, executor.save, lambda path: executor.export(path, [], [weight])]
    (folder / "1").mkdir(exist_ok=True)
    for number, save in enumerate(saves):
        # Rank 1 comes later, and finds the path taken.
        if rank() == 0:
            save(folder / str(number))
        world.barrier()
        if rank() == 1:
            with refused(ValueError, "rank 0", "path of its own"):
                save(folder / str(number))
        world.barrier()
    common.save_checkpoint(folder / "common")
    executor.save_checkpoint(folder / f"rank {rank()}")
    executor.load_checkpoint(folder / "0")
    return executor.state_dict()["w"].item()


def test_ranks_with_variables_of_their_own_do_not_overwrite_each_other(tmp_path):
    assert run_job(save_by_hand, tmp_path).values == [0, 0]
    assert {"common", "rank 0", "rank 1"} < {path.name for path in tmp_path.iterdir()}


def save_a_part_alone(path):
    executor = Replica(comm_mode="AllReduce", shard_optimizer=True).executor
    if rank() == 0:
        executor.save_checkpoint(path)
    executor.run()


def test_a_worker_with_a_part_of_the_state_is_told_that_it_cannot_save_alone(tmp_path):
    assert "all workers must call" in run_job(save_a_part_alone, tmp_path / "c", status=FAILURE).output


def resume_with_divided_data(path, ranks):
    data = ht.Variable("data", np.arange(6.0)[rank() :: ranks], trainable=False)
    update = ht.optim.SGDOptimizer(1).minimize(total(data * ht.init.ones((1,), name="w")))
    executor = ht.Executor([update], ctx=CPU, comm_mode="AllReduce")
    (executor.load_checkpoint if ranks == 3 else executor.save_checkpoint)(path)
    return executor.state_dict()["data"].tolist()


def test_a_job_of_another_size_keeps_its_own_division_of_the_data(tmp_path):
    run_job(resume_with_divided_data, tmp_path / "c", 2)
    assert run_job(resume_with_divided_data, tmp_path / "c", 3, workers=3).values == [[0, 3], [1, 4], [2, 5]]
