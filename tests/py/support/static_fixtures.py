"""What the tests of `hetu.static` share."""

import numpy as np
import pytest

import hetu as ht
from hetu import static


@pytest.fixture(autouse=True)
def fresh_programs():
    programs = static.program_guard(static.Program(), static.Program())
    with programs, static.scope_guard(static.Scope()), static.unique_name.guard():
        yield


def started(ctx=None, **options):
    executor = static.Executor(ctx, **options)
    executor.run(static.default_startup_program())
    return executor


def mean(x):
    return ht.reduce_mean_op(ht.flatten_op(x), 0)


class Regression:
    def __init__(self, optimizer=None):
        self.x, self.y = static.data("x", [None, 3]), static.data("y", [None, 1])
        self.hidden = static.nn.batch_norm(static.nn.fc(self.x, 4), act="relu")
        self.prediction = static.nn.fc(self.hidden, 1)
        self.loss = mean(ht.square_op(self.prediction - self.y))
        self.update = (optimizer or ht.optim.AdamOptimizer(0.05)).minimize(self.loss)

    @staticmethod
    def feed(seed=0):
        x = np.random.default_rng(seed).normal(size=(8, 3)).astype(np.float32)
        return {"x": x, "y": x.sum(axis=1, keepdims=True)}

    def losses(self, executor, program=None, **options):
        return [executor.run(program, self.feed(seed), self.loss, **options)[0] for seed in range(3)]
