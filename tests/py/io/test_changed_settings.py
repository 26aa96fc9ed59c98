"""A checkpoint loads into a program that accumulates otherwise, or that has frozen or unfrozen variables."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, refused, total

optim = ht.optim


class Trainer:
    """The gradient of each variable is the number that is fed."""

    def __init__(self, optimizer=optim.SGDOptimizer, trained="ab", weighted=False, **options):
        self.x = ht.Variable("x")
        weights = {name: ht.init.zeros((1,), name=name, trainable=name in trained) for name in "ab"}
        if weighted:
            options["weight"] = total(self.x)
        loss = total((weights["a"] + weights["b"]) * self.x)
        self.executor = ht.Executor([loss, optimizer(0.5).minimize(loss, **options)])

    def run(self, *gradients):
        for gradient in gradients:
            self.executor.run(feed_dict={self.x: [gradient]})
        return self

    def values(self):
        return [self.executor.state_dict()[name].item() for name in "ab"]

    def into(self, other, folder):
        self.executor.save_checkpoint(folder / "c")
        other.executor.load_checkpoint(folder / "c")
        return other


def test_sums_that_the_file_lacks_start_at_zero(tmp_path, capfd):
    second = Trainer().run(2).into(Trainer(accumulate=2).run(100), tmp_path)
    assert second.run(1).values() == [-1, -1]
    assert second.run(3).values() == [-2, -2]
    assert capfd.readouterr().err == ""


def test_the_sums_of_a_finished_step_are_not_needed(tmp_path, capfd):
    assert Trainer(accumulate=4).run(1, 2, 2, 3).into(Trainer(), tmp_path).run(4).values() == [-3, -3]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("saver", "loader", "values"),
    [({}, {"accumulate": 2}, [-1.5, -1.5]), ({}, {"accumulate": 3, "trained": "a"}, [-1.5, 0])],
)
def test_an_unfinished_step_goes_on_as_a_mean(saver, loader, values, tmp_path, capfd):
    assert Trainer(accumulate=4, **saver).run(1, 2).into(Trainer(**loader), tmp_path).run(6).values() == values
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("saver", "loader"),
    [
        ({}, {"accumulate": 1}),
        ({"trained": "a"}, {"accumulate": 2}),
        ({"weighted": True}, {"accumulate": 2}),
        ({}, {"accumulate": 2, "weighted": True}),
    ],
)
def test_an_unfinished_step_that_cannot_go_on_is_dropped_aloud(saver, loader, tmp_path, capfd):
    second = Trainer(accumulate=4, **saver).run(100).into(Trainer(**loader), tmp_path)
    assert "dropped" in capfd.readouterr().err
    assert second.run(1, 3).values() == Trainer(**loader).run(1, 3).values()


@pytest.mark.parametrize("optimizer", [optim.MomentumOptimizer, optim.AdaGradOptimizer, optim.AdamOptimizer])
def test_the_state_of_a_frozen_variable_is_ignored(optimizer, tmp_path):
    first = Trainer(optimizer).run(1, 2)
    frozen = first.values()[1]
    second = first.into(Trainer(optimizer, "a"), tmp_path)
    assert second.run(3, 1).values() == [first.run(3, 1).values()[0], frozen]


def adagrad(rate):
    return optim.AdaGradOptimizer(rate, initial_accumulator_value=2)


@pytest.mark.parametrize(
    ("optimizer", "before"),
    [(optim.SGDOptimizer, (1, 2)), (optim.MomentumOptimizer, (1, 2)), (adagrad, (1, 2)), (optim.AdamOptimizer, ())],
)
def test_an_unfrozen_variable_starts_afresh(optimizer, before, tmp_path):
    first = Trainer(optimizer, "a").run(*before)
    second = first.into(Trainer(optimizer).run(9), tmp_path)
    assert second.run(3, 1).values() == [first.run(3, 1).values()[0], Trainer(optimizer).run(3, 1).values()[1]]


def test_adam_counts_from_zero_if_all_of_its_variables_are_new(tmp_path):
    second = Trainer(optim.AdamOptimizer, "a").run(1, 2).into(Trainer(optim.AdamOptimizer, "b"), tmp_path)
    assert np.isclose(second.run(3).values()[1], -0.5)


def test_adam_refuses_the_wrong_bias_correction(tmp_path):
    first, second = Trainer(optim.AdamOptimizer, "a").run(1, 2), Trainer(optim.AdamOptimizer)
    with refused(ValueError, '"b"', "bias correction", "load_state_dict"):
        first.into(second, tmp_path)
    assert_equal(second.values(), [0, 0])
    second.executor.load_state_dict(tmp_path / "c")
    assert_same_state(second.executor.state_dict(), first.executor.state_dict())


@pytest.mark.parametrize("trained", [("ab", "ab"), ("a", "b"), ("a", "ab")])
@pytest.mark.parametrize(
    "optimizers",
    [
        (optim.SGDOptimizer, optim.AdamOptimizer),
        (optim.AdamOptimizer, optim.SGDOptimizer),
        (optim.MomentumOptimizer, optim.AdaGradOptimizer),
    ],
)
def test_another_optimizer_is_refused(optimizers, trained, tmp_path):
    first, second = map(Trainer, optimizers, trained)
    with refused(ValueError, "hetu/"):
        first.run(1).into(second, tmp_path)
