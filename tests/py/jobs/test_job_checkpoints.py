"""Checkpoints that the workers of a job write in shards, and load however they divide the model."""

import os
import resource
import shutil
import signal
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, refused, run
from jobs import Job, rank, restarts, run_job

LAYOUTS = ["replicas", "sharded optimizer", "tensor", "pipeline"]
BATCH = np.random.default_rng(0).normal(size=(8, 6))


class Model:
    """Two layers. Every replica gets the same batch, so every layout trains like one process."""

    def __init__(self, layout="alone", workers=1, seed=1):
        devices = [ht.cpu(each) for each in range(workers)]
        places = {"tensor": [[tuple(devices)]] * 3, "pipeline": [devices[0], devices[workers // 2], devices[-1]]}
        first, middle, last = places.get(layout, [devices] * 3)

        def divided(node, parts):
            return ht.dispatch(node, parts, workers // np.prod(parts)) if layout == "tensor" else node

        with ht.context(first):
            self.x = ht.Variable("x")
            columns = divided(ht.init.random_normal((6, 11), name="columns"), (1, workers))
            hidden = divided(self.x, (1, 1)) @ columns
        with ht.context(middle):
            hidden = ht.tanh_op(hidden)
        with ht.context(last):
            y = hidden @ divided(ht.init.random_normal((11, 5), name="rows"), (workers, 1))
            loss = ht.reduce_mean_op(y * y, [0, 1])
            train = ht.optim.AdamOptimizer(0.01).minimize(loss)
        options = {"shard_optimizer": layout == "sharded optimizer"}
        self.executor = ht.Executor([train], seed=seed, **options)

    def step(self):
        run(self.executor, {self.x: BATCH})
        return self.executor.state_dict()


def assert_near(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name])


def shards(path):
    return sorted(path.with_name(path.name + ".shards").glob("*/*"))


def load_and_pass_on(workers, folder, sources, states):
    """Each layout loads each source, and goes on as one process did. `states` are before and after that step."""
    for layout in LAYOUTS:
        model = Model(layout, workers, seed=2)
        for source in sources:
            assert model.executor.load_checkpoint(folder / source) == {"from": source}
            assert_same_state(model.executor.state_dict(), states[0])
            assert_near(model.step(), states[1])
        model.executor.load_checkpoint(folder / sources[0])
        name = f"{layout} of {workers}"
        model.executor.save_checkpoint(folder / name, {"from": name}, background=workers == 3)
        (folder / f"{name}.npy").mkdir(exist_ok=True)
        model.executor.save(folder / f"{name}.npy")
        model.executor.load_state_dict(states[1])
        assert_same_state(model.executor.state_dict(), states[1])
        model.executor.load(folder / f"{name}.npy")
        assert_same_state(model.executor.state_dict(), states[0])


def test_any_layout_loads_what_any_other_saved(tmp_path):
    model = Model()
    states = [model.step(), model.executor.save_checkpoint(tmp_path / "one", {"from": "one"}), model.step()][::2]
    by_two, by_three = ([f"{layout} of {workers}" for layout in LAYOUTS] for workers in (2, 3))
    run_job(load_and_pass_on, 2, tmp_path, ["one"], states, workers=2)
    run_job(load_and_pass_on, 3, tmp_path, by_two, states, workers=3)

    whole = load_file(tmp_path / "one")
    for name in by_two + by_three:
        files = [load_file(each) for each in shards(tmp_path / name)]
        assert len(files) == int(name[-1])
        assert sum(each.size for file in files for each in file.values()) == sum(each.size for each in whole.values())
        assert_equal(np.load(tmp_path / f"{name}.npy" / "columns.npy"), states[0]["columns"])

        model.executor.load_checkpoint(tmp_path / name)
        model.executor.save_checkpoint(tmp_path / name, {"from": "one"})
        assert (tmp_path / name).read_bytes() == (tmp_path / "one").read_bytes()
    assert list(tmp_path.glob("*.shards")) == []


def keep_own_data(path):
    def executor_of(value):
        data = ht.Variable("data", value=np.full(2 + rank(), value), trainable=False)
        loss = ht.reduce_sum_op(data * ht.init.ones((1,), name="weight"), 0)
        return ht.Executor([ht.optim.SGDOptimizer(1).minimize(loss)], ctx=ht.cpu(0), comm_mode="AllReduce")

    saver, loader = executor_of(1.0 + rank()), executor_of(0.0)
    saver.save_checkpoint(path)
    loader.load_checkpoint(path)
    if rank() == 1:  # Replicas need no help from each other for these.
        loader.save(path.parent)
        return loader.state_dict()["data"].tolist()


def test_data_that_was_divided_by_hand_comes_back_to_its_rank(tmp_path):
    assert run_job(keep_own_data, tmp_path / "model").values[1] == [2, 2, 2]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def meet_with_faults(folder):
    model, path = Model("tensor", 2), folder / "model"
    executor = model.executor
    saved = model.step()
    for each in (folder / "other", path, path):
        executor.save_checkpoint(each)
    before, later = shards(path), model.step()
    assert len(before) == 2

    with refused(OSError, "rank 1", "share"):
        executor.save_checkpoint(folder / f"local to {rank()}")
    with refused(OSError, "missing"):
        executor.save_checkpoint(folder / "missing" / "model")
    with refused(OSError, "missing"):
        executor.save(folder / "missing")
    with refused(OSError, "another checkpoint"):
        executor.load_checkpoint([path, folder / "other"][rank()])
    with refused(RuntimeError, "at the same point"):
        [executor.save_checkpoint, executor.load_checkpoint][rank()](path)
    with refused(ValueError, "rows", "missing"):
        executor.load_state_dict(saved if rank() == 0 else {"columns": saved["columns"]})

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for full in (0, 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, unlimited[1]) if rank() == full else unlimited)
        with refused(OSError, "too large"):
            executor.save_checkpoint(path)
        executor.save_checkpoint(path, background=True)
        with refused(OSError, "too large" if rank() == full else "another worker"):
            ht.wait_for_checkpoint()
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)

    # Only rank 1 reads the end of its shard.
    if rank() == 1:
        flip_a_bit(shards(folder / "other")[1])
    with refused(OSError, "checksum"):
        executor.load_checkpoint(folder / "other")
    assert_same_state(executor.state_dict(), later)
    executor.load_checkpoint(path)
    assert_same_state(executor.state_dict(), saved)
    assert shards(path) == before


def test_a_fault_on_one_rank_raises_on_all_and_changes_nothing(tmp_path):
    run_job(meet_with_faults, tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model", "model.shards", "other", "other.shards"]

    executor, path = Model().executor, tmp_path / "model"
    before, index = executor.state_dict(), path.read_bytes()
    (tmp_path / "link").symlink_to(path)
    with refused(OSError, "copied or moved"):
        executor.load_checkpoint(shutil.copy(path, tmp_path / "copy"))
    for position in range(0, len(index), 7):
        path.write_bytes(index[:position] + bytes([index[position] ^ 1]) + index[position + 1 :])
        with refused(OSError):
            executor.load_checkpoint(path)
    path.write_bytes(index)
    Model().executor.load_checkpoint(tmp_path / "link")
    shards(path)[1].unlink()
    with refused(OSError, "1.safetensors"):
        executor.load_checkpoint(path)
    assert_same_state(executor.state_dict(), before)


def save_until_killed(path, kills):
    """Every element counts the steps, so a mixture of two saves would show."""
    with ht.context([(ht.cpu(0), ht.cpu(1))]):
        counts = ht.dispatch(ht.init.zeros((100_000,), name="counts"), (2,))
        executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(-counts)])
    if restarts() > 0:
        steps = executor.load_checkpoint(path)["steps"]
        assert_equal(executor.state_dict()["counts"], np.full(100_000, steps))
        print("whole")
    else:
        steps = 0
    executor.save_checkpoint(path, {"steps": steps})
    if restarts() % 2 == rank() and restarts() < kills:
        threading.Timer(0.05 + 0.013 * restarts(), os.kill, [os.getpid(), signal.SIGKILL]).start()
    while restarts() < kills:
        executor.run()
        steps += 1
        executor.save_checkpoint(path, {"steps": steps}, background=restarts() % 4 >= 2)


def test_a_kill_leaves_a_whole_checkpoint(tmp_path):
    kills = int(os.environ.get("HETU_TEST_KILLS", 4))
    outcome = run_job(save_until_killed, tmp_path / "model", kills, options=["--max-restarts", kills])
    assert outcome.lines(0).count("whole") == outcome.output.count("was killed by SIGKILL") == kills
    assert len(shards(tmp_path / "model")) == 2


def train(folder, kill_at=None, signal_at=None, steps=12):
    """Each replica has its own batches, dropout masks and statistics."""
    rng = np.random.default_rng(0)
    with ht.context([ht.cpu(0), ht.cpu(1)]):
        x = ht.dataloader_op([ht.Dataloader(rng.normal(size=(40, 3, 2, 2)), 4, "default", shuffle=True)])
        y = ht.batch_normalization_op(x, ht.init.ones((3,), name="scale"), ht.init.zeros((3,), name="bias"), 0.1)
        y = ht.dropout_op(ht.array_reshape_op(y, (-1, 12)), 0.8) @ ht.init.random_normal((12, 2), name="weight")
        loss = ht.reduce_mean_op((y - 1) ** 2, [0, 1])
        executor = ht.Executor([ht.optim.AdamOptimizer(0.01).minimize(loss, accumulate=2)], seed=1)
    with ht.Checkpoints(executor, folder, every=3, keep=2, background=True) as checkpoints:
        start, _ = checkpoints.resume()
        for step in range(start, steps):
            executor.run()
            if step == kill_at and rank() == 1 and restarts() == 0:
                ht.wait_for_checkpoint()
                os.kill(os.getpid(), signal.SIGKILL)
            if step == signal_at and rank() == 1:
                os.kill(os.getpid(), signal.SIGTERM)
            if checkpoints.after_step(step + 1):
                break
    return start, executor.state_dict()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    states = [state for _, state in run_job(train, tmp_path_factory.mktemp("unbroken")).values]
    assert not np.array_equal(*(state["scale.running_mean"] for state in states))
    return states


def assert_resumed(outcome, step, unbroken):
    for (start, state), expected in zip(outcome.values, unbroken, strict=True):
        assert start == step
        assert_same_state(state, expected)


def test_a_killed_job_restarts_and_ends_like_an_unbroken_one(tmp_path, unbroken):
    (tmp_path / "step-00000001.safetensors.shards" / ("0" * 16)).mkdir(parents=True)  # As a killed save leaves it.
    assert_resumed(run_job(train, tmp_path, 4, options=["--max-restarts", 1]), 3, unbroken)
    kept = [f"step-{step:08}.safetensors{suffix}" for step in (9, 12) for suffix in ("", ".shards")]
    assert sorted(each.name for each in tmp_path.iterdir()) == kept


def test_a_signal_to_one_rank_stops_all_at_one_step(tmp_path, unbroken):
    run_job(train, tmp_path, None, 6)
    assert_resumed(run_job(train, tmp_path), 7, unbroken)


def train_until_stopped(folder, comm_mode):
    count = ht.init.zeros((1,), name="count")
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(-count)], ctx=ht.cpu(0), comm_mode=comm_mode)
    with ht.Checkpoints(executor, folder) as checkpoints:
        print("training")
        step = 0
        while not checkpoints.after_step(step):
            executor.run()
            step += 1
    return step


@pytest.mark.parametrize(("comm_mode", "servers"), [("AllReduce", 0), ("PS", 1)])
def test_sigterm_to_heturun_leaves_a_checkpoint(tmp_path, comm_mode, servers):
    with Job(train_until_stopped, tmp_path, comm_mode, servers=servers) as job:
        job.wait_for("training", 2)
        job.process.terminate()
        first, second = job.finish(128 + signal.SIGTERM).values
    assert first == second and (tmp_path / f"step-{first:08}.safetensors").exists()


def with_a_table(seed, **options):
    """The table is long enough that a worker's share of it travels in several runs."""
    ids = ht.Variable("ids", value=np.array([0, 5, 299_999]), trainable=False)
    rows = ht.embedding_lookup_op(ht.init.random_normal((300_000, 15), name="table"), ids)
    loss = ht.reduce_mean_op((rows @ ht.init.random_normal((15, 2), name="weight")) ** 2, [0, 1])
    return ht.Executor([ht.optim.AdaGradOptimizer(0.1).minimize(loss)], ctx=ht.cpu(0), seed=seed, **options)


def pass_on_through_servers(source, target):
    executor = with_a_table(2, comm_mode="PS", bsp=True)
    executor.run()
    assert ht.get_worker_communicate().traffic().rows_pulled > 0
    executor.load_checkpoint(source)
    executor.save_checkpoint(target, background=True)
    executor.save(target.parent)
    executor.run()
    trained = executor.state_dict()
    executor.load_state_dict({"table": np.zeros((300_000, 15))}, strict=False)
    assert not executor.state_dict()["table"].any()
    executor.load(target.parent)
    assert_equal(executor.state_dict()["table"], np.load(target.parent / "table.npy"))
    return trained["table"][[0, 5, -1]]


def test_a_long_table_streams_to_the_servers_and_back(tmp_path):
    one, second = tmp_path / "one", tmp_path / "second"
    executor = with_a_table(1)
    executor.run()
    executor.save_checkpoint(one)
    executor.run()
    for rows in run_job(pass_on_through_servers, one, second, servers=2).values:
        assert_close(rows, executor.state_dict()["table"][[0, 5, -1]])
    executor.load_checkpoint(second)
    assert_equal(np.load(tmp_path / "table.npy"), executor.state_dict()["table"])
    executor.save_checkpoint(second)
    assert second.read_bytes() == one.read_bytes()
