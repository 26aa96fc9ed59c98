"""Checkpoints' metadata, saving in the background, keeping the last few, and stopping for a signal."""

import multiprocessing
import os
import resource
import signal
import time

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, in_new_process, refused
from training_job import TrainingJob

LARGE = 2_000_000


def counter(size=1, ctx=None):
    """An executor whose variable counts its runs."""
    count = ht.init.zeros((size,), name="count")
    return ht.Executor([ht.optim.SGDOptimizer(1).minimize(-count)], ctx=ctx or ht.cpu(0))


def saved_count(path, size=1):
    executor = counter(size)
    executor.load_checkpoint(path)
    return executor.state_dict()["count"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_metadata_comes_back(path):
    executor = counter()
    given = {"epoch": 3, "text": '3 "größe"\0', "format": None, "nested": {"losses": [0.5, float("inf")]}}
    executor.save_checkpoint(path, given | {"numpy": np.float32(0.5), "array": np.arange(2)})
    expected = given | {"numpy": 0.5, "array": [0, 1]}
    assert executor.load_checkpoint(path) == ht.checkpoint_metadata(path) == expected
    executor.save_checkpoint(path)
    assert executor.load_checkpoint(path) == {}


@pytest.mark.parametrize(("metadata", "word"), [([1], "dict"), ({1: 2}, "key"), ({"model": object()}, "model")])
def test_bad_metadata_saves_nothing(path, metadata, word):
    with refused(TypeError, word):
        counter().save_checkpoint(path, metadata)
    assert list(path.parent.iterdir()) == []


def test_damaged_metadata_is_refused(path):
    counter().save_checkpoint(path, {"epoch": 7})
    path.write_bytes(path.read_bytes().replace(b'"user.epoch":"7"', b'"user.epoch":"9"'))
    with refused(OSError, "metadata", "checksum"):
        counter().load_checkpoint(path)


def test_background_save_holds_the_state_of_its_call(ctx, path):
    executor = counter(LARGE, ctx)
    executor.run()
    executor.save_checkpoint(path, background=True)
    for _ in range(5):
        executor.run()
    assert_equal(saved_count(path, LARGE), np.ones(LARGE))


def test_background_save_refuses_a_wrong_path_at_once(tmp_path):
    with refused(OSError, "missing"):
        counter().save_checkpoint(tmp_path / "missing" / "model", background=True)


def save_and_exit(path, room=None, wait=False):
    executor = counter(LARGE)
    executor.run()
    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    executor.save_checkpoint(path, background=True)
    if wait:
        with refused(OSError, "background", "model.safetensors"):
            ht.wait_for_checkpoint()
        ht.wait_for_checkpoint()


def test_exit_waits_and_errors_surface(path):
    in_new_process(save_and_exit, path)
    in_new_process(save_and_exit, path, 1000, True)
    in_new_process(save_and_exit, path, 1000, status=1)
    assert list(path.parent.iterdir()) == [path]
    assert_equal(saved_count(path, LARGE), np.ones(LARGE))


@pytest.mark.parametrize("background", [False, True])
def test_the_last_few_stay_and_the_newest_resumes(cpu, tmp_path, background):
    strangers = {"notes.txt", "step-1.safetensors", "step-00000001.safetensors.best", "step-"}
    for name in strangers:
        (tmp_path / name).touch()
    first, second = TrainingJob(cpu), TrainingJob(cpu, seed=9)
    with ht.Checkpoints(first.executor, tmp_path, every=2, keep=2, background=background) as checkpoints:
        assert checkpoints.resume() == (0, {})
        for step in range(1, 9):
            first.train(1)
            assert not checkpoints.after_step(step, {"done": step})
    assert set(os.listdir(tmp_path)) == strangers | {"step-00000006.safetensors", "step-00000008.safetensors"}
    with ht.Checkpoints(second.executor, tmp_path) as checkpoints:
        assert list(checkpoints.paths) == [6, 8]
        with refused(ValueError, 1, 8, "Resume"):
            checkpoints.save(1)
        assert not checkpoints.after_step(9, lambda: pytest.fail("no save is due"))
        assert checkpoints.resume() == (8, {"done": 8})
    second.assert_continues_like(first)


def test_bad_options(tmp_path):
    with refused(ValueError, "keep"):
        ht.Checkpoints(counter(), tmp_path, keep=0)
    (tmp_path / "file").touch()
    with refused(OSError, "file"):
        ht.Checkpoints(counter(), tmp_path / "file")


def train_until_signal(folder, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    executor = counter()
    with ht.Checkpoints(executor, folder, background=True, on_interrupt=True) as checkpoints:
        for step in range(checkpoints.resume()[0], 100):
            if step % 10 == 6:
                signal.raise_signal(number)
            executor.run()
            if checkpoints.after_step(step + 1, lambda: {"why": "signal"}):
                if number == signal.SIGINT:
                    with pytest.raises(KeyboardInterrupt):
                        signal.raise_signal(number)
                return os.listdir(folder)


def test_a_signal_saves_between_steps(tmp_path):
    assert in_new_process(train_until_signal, tmp_path, signal.SIGTERM) == ["step-00000007.safetensors"]
    assert "step-00000017.safetensors" in in_new_process(train_until_signal, tmp_path, signal.SIGINT)
    assert saved_count(tmp_path / "step-00000017.safetensors") == 17
    assert ht.checkpoint_metadata(tmp_path / "step-00000017.safetensors") == {"why": "signal"}


def leave_a_signal_unanswered(folder):
    with ht.Checkpoints(counter(LARGE), folder, background=True) as checkpoints:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        child.terminate()
        child.join(30)
        assert child.exitcode == -signal.SIGTERM
        checkpoints.save(1)
        signal.raise_signal(signal.SIGTERM)


def test_no_signal_is_swallowed(tmp_path):
    in_new_process(leave_a_signal_unanswered, tmp_path, status=-signal.SIGTERM)
    assert os.listdir(tmp_path) == ["step-00000001.safetensors"]
