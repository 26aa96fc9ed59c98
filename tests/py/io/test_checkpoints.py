"""save_checkpoint and load_checkpoint: complete, atomic, and checked before anything changes."""

import json
import pickle
import resource
import signal
import struct

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, in_new_process, refused, run, total
from training_job import SCHEDULES, TrainingJob


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(ctx, path):
    """A job that has saved its state to `path`."""
    job = TrainingJob(ctx, seed=2)
    job.train(3)
    job.executor.save_checkpoint(path)
    return job


def split_file(content):
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def join_file(header, data):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def resume_and_train(path, steps):
    job = TrainingJob(ht.cpu(0), seed=99)
    job.executor.load_checkpoint(path)
    history = job.train(steps)
    job.executor.save_checkpoint(path)
    return history


def test_new_process_resumes_bit_for_bit(cpu, path):
    interrupted, straight = TrainingJob(cpu), TrainingJob(cpu)
    history = interrupted.train(3)
    interrupted.executor.save_checkpoint(path)
    # Five batches make an epoch, so the resumed job also shuffles anew.
    threads = {"OMP_NUM_THREADS": str(ht.get_num_threads())}
    history += in_new_process(resume_and_train, path, 4, environment=threads)
    assert history == straight.train(7)
    interrupted.executor.load_checkpoint(path)
    interrupted.assert_continues_like(straight)


@pytest.mark.parametrize("steps", [0, 3, 5])
@pytest.mark.parametrize("optimizer", ["SGDOptimizer", "MomentumOptimizer", "AdaGradOptimizer", "AdamOptimizer"])
def test_every_optimizer_resumes(optimizer, steps, cpu, path):
    first, second = (TrainingJob(cpu, seed, optimizer) for seed in (1, 2))
    first.train(steps)
    first.executor.save_checkpoint(str(path))
    second.executor.load_checkpoint(str(path))
    second.assert_continues_like(first)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_load_rewinds_a_job_that_has_moved_on(schedule, cpu, path):
    job = TrainingJob(cpu, schedule=schedule)
    job.train(3)
    job.executor.save_checkpoint(path)
    history = job.train(4)
    job.executor.load_checkpoint(path)
    assert job.train(4) == history


def test_saving_does_not_disturb_training(cpu, saved):
    unsaved = TrainingJob(cpu, seed=2)
    unsaved.train(3)
    saved.assert_continues_like(unsaved)


@pytest.mark.parametrize("calls", range(6))
def test_plateau_schedule_resumes(calls, ctx, path):
    def build():
        schedule = ht.lr.ReduceOnPlateauScheduler(1.0, factor=0.5, patience=2, cooldown=2)
        return schedule, ht.Executor([ht.optim.SGDOptimizer(schedule).minimize(total(ht.init.ones((2,))))], ctx=ctx)

    (schedule, executor), (resumed_schedule, resumed) = build(), build()
    for value in range(1, 1 + calls):
        schedule.step(value)
    executor.save_checkpoint(path)
    resumed.load_checkpoint(path)
    rising = range(10, 20)
    assert [resumed_schedule.step(value) for value in rising] == [schedule.step(value) for value in rising]


def test_every_dtype_and_name_survives(ctx, path):
    names = ["same", "same", 'quote " and \\ and \n', "größe/权重", "__metadata__"]
    values = [np.float16([1.5]), np.float64([0.1]), np.int64([2**60 + 1]), np.float32([np.nan]), np.zeros((0, 3))]

    def build(arrays):
        pairs = zip(names, arrays, strict=True)
        return ht.Executor([ht.Variable(n, value=a, dtype=a.dtype, trainable=False) for n, a in pairs], ctx=ctx)

    build(values).save_checkpoint(path)
    loaded = build([np.zeros_like(value) for value in values])
    loaded.load_checkpoint(path)
    for result, value in zip(run(loaded), values, strict=True):
        assert result.dtype == value.dtype
        assert_equal(result, value)


def test_checkpoint_is_a_safetensors_file(saved, path):
    safetensors = pytest.importorskip("safetensors")
    state = saved.executor.state_dict()
    with safetensors.safe_open(path, framework="np") as file:
        assert_same_state({key: file.get_tensor(key) for key in state}, state)
        assert set(file.keys()) > set(state)
        metadata = file.metadata()
    assert (metadata["format"], metadata["version"]) == ("hetu-checkpoint", "1")
    assert metadata["checksum"]


def edited(change):
    def damage(content):
        header, data = split_file(content)
        change(header)
        return join_file(header, data)

    return damage


def flipped(share):
    def damage(content):
        data_size = len(split_file(content)[1])
        position = len(content) - data_size + int(share * (data_size - 1))
        return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]

    return damage


DAMAGE = {
    "empty": lambda content: b"",
    "cut-in-length": lambda content: content[:5],
    "cut-in-header": lambda content: content[:40],
    "cut-in-data": lambda content: content[: len(content) // 2],
    "cut-by-one-byte": lambda content: content[:-1],
    "first-data-bit": flipped(0),
    "middle-data-bit": flipped(0.5),
    "last-data-bit": flipped(1),
    "huge-header-length": lambda content: struct.pack("<Q", 2**63) + content[8:],
    "header-not-json": lambda content: content[:8] + b"?" + content[9:],
    "header-not-an-object": lambda content: join_file([1, 2], b""),
    "deeply-nested-header": lambda content: struct.pack("<Q", 200_000) + b"[" * 100_000 + b"]" * 100_000,
    "offsets-past-the-end": edited(lambda header: header["weight"].update(data_offsets=[2**40, 2**40 + 12288])),
    "shape-against-offsets": edited(lambda header: header["weight"].update(shape=[2**40, 2**40])),
    "unknown-dtype": edited(lambda header: header["weight"].update(dtype="F33")),
    "other-safetensors-file": edited(lambda header: header.pop("__metadata__")),
    "newer-version": edited(lambda header: header["__metadata__"].update(version="2")),
    "pickle": lambda content: pickle.dumps({"weight": [1.0, 2.0]}),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_bad_file_is_refused_and_changes_nothing(damage, saved, cpu, path):
    path.write_bytes(damage(path.read_bytes()))
    job = TrainingJob(cpu)
    with refused(OSError, path.name):
        job.executor.load_checkpoint(path)
    job.assert_continues_like(TrainingJob(cpu))


@pytest.mark.parametrize("difference", [{"classes": 4}, {"optimizer": "MomentumOptimizer"}], ids=str)
def test_checkpoint_of_another_model_is_refused_and_changes_nothing(difference, saved, cpu, path):
    job = TrainingJob(cpu, **difference)
    with refused(ValueError):
        job.executor.load_checkpoint(path)
    job.assert_continues_like(TrainingJob(cpu, **difference))


def test_unusable_paths(saved, tmp_path):
    with refused(OSError, "absent"):
        saved.executor.load_checkpoint(tmp_path / "absent")
    with refused(OSError, "absent"):
        saved.executor.save_checkpoint(tmp_path / "absent" / "model")
    with refused(OSError):
        saved.executor.load_checkpoint(tmp_path)


def test_save_replaces_the_file_and_leaves_no_other(saved, ctx, path):
    saved.train(1)
    saved.executor.save_checkpoint(path)
    assert list(path.parent.iterdir()) == [path]
    loaded = TrainingJob(ctx).executor
    loaded.load_checkpoint(path)
    assert_same_state(loaded.state_dict(), saved.executor.state_dict())


def save_with_too_little_room(path):
    executor = TrainingJob(ht.cpu(0)).executor
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    with refused(OSError):
        executor.save_checkpoint(path)


def test_failed_save_keeps_the_old_checkpoint(saved, path):
    before = path.read_bytes()
    in_new_process(save_with_too_little_room, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def counting_executor():
    """Each run lowers a million elements by 1."""
    counter = ht.init.zeros((1_000_000,), name="counter")
    return ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(counter))], ctx=ht.cpu(0))


def save_until_killed(path, seconds):
    executor = counting_executor()
    executor.run()
    executor.save_checkpoint(path)
    # An unhandled SIGALRM ends the process as abruptly as SIGKILL.
    signal.setitimer(signal.ITIMER_REAL, seconds)
    while True:
        executor.run()
        executor.save_checkpoint(path)


@pytest.mark.parametrize("seconds", [0.004, 0.017, 0.05])
def test_kill_during_a_save_leaves_a_whole_checkpoint(seconds, path):
    in_new_process(save_until_killed, path, seconds, status=-signal.SIGALRM)
    executor = counting_executor()
    executor.load_checkpoint(path)
    counter = executor.state_dict()["counter"]
    assert counter.min() == counter.max() <= -1


def test_load_state_dict_takes_a_checkpoint_that_safetensors_loads(saved, path, ctx):
    job = TrainingJob(ctx, seed=9)
    job.executor.load_state_dict(pytest.importorskip("safetensors.numpy").load_file(path))
    assert_same_state(job.executor.state_dict(), saved.executor.state_dict())


def test_statistics_that_no_run_had_sized_start_afresh(ctx, tmp_path):
    x, scale = ht.Variable("x"), ht.Variable("scale")
    executor = ht.Executor([ht.batch_normalization_op(x, scale, scale)], ctx=ctx)
    executor.save_checkpoint(tmp_path / "c")
    executor.run(feed_dict={x: np.arange(8.0).reshape(2, 2, 2, 1), scale: np.ones(2)}, training=True)
    executor.load_checkpoint(tmp_path / "c")
    assert [value.tolist() for value in executor.state_dict().values()] == [[0, 0], [1, 1]]
