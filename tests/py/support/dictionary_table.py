"""What a dynamic table must do, as a Python dictionary, and a program that trains the two side by side."""

import math
from collections import Counter

import numpy as np

import hetu as ht
from hetu import nn

WIDTH, FIRST, RATE, EPS = 3, 0.5, 0.1, 1e-3
ODD_KEYS = [0, -1, 1, -(2**63), 2**63 - 1, 2**32, 2**31 - 7]


class Dictionary:
    """Rows that start at FIRST, and learn by AdaGrad."""

    def __init__(self, padding_idx=None, min_count=1, max_age=None):
        self.padding, self.min_count, self.max_age = padding_idx, min_count, max_age
        self.rows, self.squares, self.counts, self.last, self.step = {}, {}, Counter(), {}, 0

    def read(self, keys, training=False):
        def row(key):
            is_new = training and key != self.padding and self.counts[key] + 1 >= self.min_count
            return self.rows.get(key, np.full(WIDTH, FIRST if is_new else 0.0))

        return np.array([row(key) for key in keys]).reshape(-1, WIDTH)

    def admit(self, key):
        self.rows.setdefault(key, np.full(WIDTH, FIRST))
        self.squares.setdefault(key, np.zeros(WIDTH))

    def train(self, keys, gradients):
        self.step += 1
        keys = np.asarray(keys)
        for key, count in Counter(keys[keys != self.padding].tolist()).items():
            if key in self.rows or self.counts[key] + 1 >= self.min_count:
                self.admit(key)
                gradient = gradients[keys == key].sum(0)
                self.squares[key] = self.squares[key] + gradient**2
                self.rows[key] = self.rows[key] - RATE * gradient / (np.sqrt(self.squares[key]) + EPS)
            self.counts[key] += count
            self.last[key] = self.step
            if self.counts[key] >= self.min_count:
                self.admit(key)
        if self.max_age and self.step % math.ceil(self.max_age / 8) == 0:
            for key in [key for key, step in self.last.items() if self.step - step >= self.max_age]:
                for state in (self.rows, self.squares, self.counts, self.last):
                    state.pop(key, None)


def batch_of(step, count=24, keys=300):
    """Keys that drift, so that old ones go, and the gradient of each one's row."""
    rng = np.random.default_rng(step)
    pool = np.array([*ODD_KEYS, *np.random.default_rng(0).integers(-(2**63), 2**63 - 1, keys)])
    picks = np.where(
        rng.random(count) < 0.3, rng.integers(len(ODD_KEYS), size=count), 4 * step + rng.integers(40, size=count)
    )
    return pool[picks % len(pool)], rng.standard_normal((count, WIDTH)).astype(np.float32)


def by_key(state, name="weight"):
    return dict(zip(state[f"{name}.keys"].tolist(), state[name], strict=True))


def assert_same_rows(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose([actual[key] for key in expected], list(expected.values()), tolerance, tolerance)


class Program:
    """Its loss gives each row the gradient that it is fed."""

    def __init__(self, table=None, step=None, optimizer=None, **options):
        self.table = nn.DynamicEmbedding(WIDTH, **{"initializer": ht.init.constant((WIDTH,), FIRST), **(table or {})})
        self.keys, self.gradients = ht.Variable("keys"), ht.Variable("gradients")
        self.rows = self.table(self.keys)
        loss = (self.rows * self.gradients).sum()
        self.update = (optimizer or ht.optim.AdaGradOptimizer(RATE, eps=EPS)).minimize(loss, **(step or {}))
        self.executor = ht.Executor({"train": [self.rows, self.update], "read": [self.rows]}, **{"seed": 0, **options})

    def train(self, keys, gradients):
        return self.executor.run("train", feed_dict={self.keys: keys, self.gradients: gradients})[0].asnumpy()

    def read(self, keys):
        return self.executor.run("read", feed_dict={self.keys: keys})[0].asnumpy()

    def state(self):
        return by_key(self.executor.state_dict())
