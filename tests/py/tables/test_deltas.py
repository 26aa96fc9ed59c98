"""Checkpoints that hold only what has changed."""

import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import hetu as ht
from click_tables import Clicks, Trainer, assert_same_state
from hetu import nn
from released_checkpoints import VERSION_3


def whole_state(trainer, folder):
    trainer.executor.save_checkpoint(folder / "whole")
    return load_file(folder / "whole")


def header(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("step", [{}, {"accumulate": 3, "clip_norm": 0.2}], ids=str)
def test_each_delta_restores_bit_for_bit(step, background, ctx, tmp_path):
    trainer, states = Trainer(step=step, ctx=ctx), {}
    with ht.Checkpoints(trainer.executor, tmp_path / "run", keep=99, deltas=4, background=background) as checkpoints:
        for done in range(7, 71, 7):
            trainer.train(range(done - 7, done))
            checkpoints.save(done, {"done": done})
            states[done] = whole_state(trainer, tmp_path)
    assert [header(path)["version"] for path in checkpoints.paths.values()] == 2 * list("13333")
    for done, path in checkpoints.paths.items():
        resumed = Trainer(step=step, ctx=ctx)
        assert resumed.executor.load_checkpoint(path) == ht.checkpoint_metadata(path) == {"done": done}
        assert_same_state(whole_state(resumed, tmp_path), states[done])
        resumed.train(range(done, 70))
        assert_same_state(resumed.executor.state_dict(), trainer.executor.state_dict(), 0 if ctx == ht.cpu(0) else 1e-4)
    fresh = Trainer()
    fresh.executor.load_state_dict(path)
    assert_same_state(fresh.executor.state_dict(), trainer.executor.state_dict())


def test_a_tenth_of_the_rows_takes_at_most_15_percent(cpu, tmp_path):
    trainer, ids = Trainer(Clicks(rows=50_000), ctx=cpu), np.arange(50_000)
    checkpoints = ht.Checkpoints(trainer.executor, tmp_path, deltas=1, on_sigterm=False)
    for step, part in enumerate([ids, ids[::10]]):
        trainer.run("train", [part, part])
        checkpoints.save(step)
    full, delta = (path.stat().st_size for path in checkpoints.paths.values())
    assert 0.1 < delta / full < 0.15


CHANGES = {
    "load": lambda trainer: trainer.executor.load_state_dict(Trainer(seed=9).executor.state_dict()),
    "assign": lambda trainer: trainer.executor.run(
        "train", [ht.assign_op(trainer.model.items.weight, ht.init.ones((1,)))]
    ),
    "view": lambda trainer: trainer.executor.config.placeholder_to_arr_map[trainer.model.items.weight].__setitem__(
        slice(None), np.ones((2000, 16))
    ),
    "other folder": lambda trainer: ht.Checkpoints(trainer.executor, "other", deltas=1, on_sigterm=False).save(0),
    "lost file": lambda trainer: os.remove("run/step-00000002.safetensors"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_happens_between_saves_is_saved(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = Trainer()
    checkpoints = ht.Checkpoints(trainer.executor, "run", deltas=9, on_sigterm=False)
    for step in range(1, 5):
        trainer.train(range(4 * step, 4 * step + 4))
        if step == 3:
            CHANGES[change](trainer)
        checkpoints.save(step)
    checkpoints.save(4)
    for step in (3, 4):
        resumed = Trainer()
        resumed.executor.load_checkpoint(checkpoints.paths[step])
        resumed.train(range(4 * step + 4, 20))
        assert_same_state(whole_state(resumed, tmp_path), whole_state(trainer, tmp_path))


def test_momentum_moves_every_row_and_a_delta_has_them_all(tmp_path):
    def program():
        ids = ht.Variable("ids")
        loss = ht.embedding_lookup_op(ht.init.zeros((1000, 8), name="table"), ids).sum()
        return ht.Executor([ht.optim.MomentumOptimizer().minimize(loss)]), ids

    (executor, ids), (resumed, _) = program(), program()
    checkpoints = ht.Checkpoints(executor, tmp_path, deltas=3, on_sigterm=False)
    for step in range(3):
        executor.run(feed_dict={ids: [step]})
        checkpoints.save(step)
    resumed.load_checkpoint(checkpoints.paths[2])
    assert_same_state(resumed.state_dict(), executor.state_dict())


def test_keep_leaves_what_the_kept_checkpoints_need(tmp_path):
    trainer = Trainer()
    checkpoints = ht.Checkpoints(trainer.executor, tmp_path, keep=2, deltas=2, on_sigterm=False)
    for step, expected in enumerate(["0", "01", "012", "0123", "34", "345", "3456", "67"]):
        trainer.train([step])
        checkpoints.save(step)
        assert "".join(map(str, checkpoints.paths)) == expected


def test_a_broken_chain_is_named_and_changes_nothing(tmp_path):
    for folder in "ab":
        trainer = Trainer()
        checkpoints = ht.Checkpoints(trainer.executor, tmp_path / folder, deltas=2, on_sigterm=False)
        for step in range(2):
            trainer.train([step])
            checkpoints.save(step)
    (base, delta), loader = checkpoints.paths.values(), Trainer()
    before, content = loader.executor.state_dict(), base.read_bytes()
    for damage, cause in [
        (lambda: base.write_bytes(content[:-1] + bytes([content[-1] ^ 1])), "checksum"),
        (lambda: (tmp_path / "a" / base.name).replace(base), "not the checkpoint that it followed"),
        (base.unlink, "is missing"),
    ]:
        damage()
        with pytest.raises(OSError, match=f"{base.name}.*{cause}"):
            loader.executor.load_checkpoint(delta)
    assert_same_state(loader.executor.state_dict(), before)


def save_for_ever(folder, saved, background):
    trainer = Trainer()
    checkpoints = ht.Checkpoints(trainer.executor, folder, keep=1, deltas=2, background=background)
    step, _ = checkpoints.resume()
    while True:
        trainer.train([step])
        checkpoints.save(step + 1)
        saved.value = step + 1 - background
        step += 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_200_kills_during_saves_and_compactions_lose_nothing(cpu, rng, tmp_path):
    context, unbroken, done = multiprocessing.get_context("fork"), Trainer(), 0
    for kill in range(200):
        saved = context.RawValue("q", 0)
        child = context.Process(target=save_for_ever, args=(tmp_path, saved, kill % 2))
        child.start()
        while saved.value <= done and child.is_alive():
            time.sleep(0.0005)
        time.sleep(rng.random() * 0.01)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        resumed = Trainer()
        checkpoints = ht.Checkpoints(resumed.executor, tmp_path, on_sigterm=False)
        for path in checkpoints.paths.values():
            resumed.executor.load_checkpoint(path)
        unbroken.train(range(done, done := max(checkpoints.paths)))
        assert done >= saved.value
        assert_same_state(resumed.executor.state_dict(), unbroken.executor.state_dict())


@pytest.mark.parametrize("rule", [ht.optim.AdaGradOptimizer, ht.optim.AdamOptimizer])
def test_a_model_with_one_more_feature_starts_from_the_old_checkpoint(rule, tmp_path):
    old, new = Trainer(Clicks(), rule=rule), Trainer(Clicks(more=True), rule=rule)
    checkpoints = ht.Checkpoints(old.executor, tmp_path / "run", deltas=1, on_sigterm=False)
    for step in range(2):
        old.train(range(5 * step, 5 * step + 5))
        checkpoints.save(step)
    before, saved = whole_state(new, tmp_path), whole_state(old, tmp_path)
    with pytest.raises(ht.HetuError):
        new.executor.load_checkpoint(checkpoints.paths[1])
    missing, unexpected = new.executor.warm_start(checkpoints.paths[1])
    assert (sorted(missing), unexpected) == (["hidden.weight", "places.weight"], ["hidden.weight"])

    def expected(name):
        if "places" in name or "hidden.weight" in name:
            return before[name]
        restarts = rule is ht.optim.AdamOptimizer and ("adam" in name or "optimizer" in name)
        return np.zeros_like(saved[name]) if restarts else saved[name]

    assert_same_state(whole_state(new, tmp_path), {name: expected(name) for name in before})
    new.train(range(10, 12))
    new.executor.save_checkpoint(tmp_path / "new")
    assert "places.weight" in old.executor.warm_start(tmp_path / "new").unexpected_keys


def test_a_new_table_that_shifts_the_names_of_others_is_refused(tmp_path):
    def trainer(*features):
        loss = sum(nn.DynamicEmbedding(1)(ht.Variable(name)).sum() for name in features)
        return ht.Executor([ht.optim.SGDOptimizer().minimize(loss)])

    trainer("user", "item").save_checkpoint(tmp_path / "old")
    assert trainer("user", "item", "place").warm_start(tmp_path / "old").missing_keys == ["weight.2"]
    with pytest.raises(ValueError, match="make new ones last"):
        trainer("place", "user", "item").warm_start(tmp_path / "old")


def stored_trainer():
    keys, fixed = ht.Variable("keys"), ht.init.zeros((520, 2), name="fixed")
    table = nn.DynamicEmbedding(2, min_count=2, max_age=2, initializer=ht.init.random_uniform((2,)))
    loss = (table(keys) + ht.embedding_lookup_op(fixed, keys % 520)).sum()
    executor = ht.Executor([ht.optim.SGDOptimizer(0.5).minimize(loss)], seed=0)
    return executor, lambda step: executor.run(feed_dict={keys: [-1, step, step + 1]})


def test_the_stored_version_3_goes_on(tmp_path):
    """VERSION_3 is the folder that three steps of `stored_trainer` left, with a save after each."""
    for name, content in VERSION_3.items():
        (tmp_path / name).write_bytes(content)
    (resumed, go_on), (unbroken, train) = stored_trainer(), stored_trainer()
    assert ht.Checkpoints(resumed, tmp_path, on_sigterm=False).resume()[0] == 3
    for step in range(5):
        train(step)
    go_on(3), go_on(4)
    assert_same_state(resumed.state_dict(), unbroken.state_dict(), 1e-6)
