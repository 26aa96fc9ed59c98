"""A small click model with a fixed table and a dynamic one, for the tests of deltas and updates."""

import numpy as np

import hetu as ht
from hetu import nn

ROWS, WIDTH = 2000, 16


class Clicks(nn.Module):
    def __init__(self, rows=ROWS, more=False, **rules):
        self.items, self.users = nn.Embedding(rows, WIDTH), nn.DynamicEmbedding(WIDTH, **rules)
        self.places = nn.DynamicEmbedding(WIDTH) if more else None
        self.hidden, self.head = nn.Linear((2 + more) * WIDTH, 8), nn.Linear(8, 1)

    def forward(self, items, users):
        features = [self.items(items), self.users(users), *([self.places(users)] if self.places else [])]
        return self.head(ht.relu_op(self.hidden(ht.concatenate_op(features, 1))))


class Trainer:
    def __init__(self, model=None, step=None, rule=ht.optim.AdaGradOptimizer, **options):
        self.model = model or Clicks(min_count=2, max_age=12)
        self.inputs = [ht.Variable("items"), ht.Variable("users")]
        self.scores = self.model(*self.inputs)
        loss = ((self.scores - 1) ** 2).mean()
        groups = {"train": [loss, rule(0.05).minimize(loss, **(step or {}))], "read": [self.scores]}
        self.executor = ht.Executor(groups, **{"seed": 3, **options})

    def run(self, group, batch):
        return self.executor.run(group, feed_dict=dict(zip(self.inputs, batch, strict=True)))[0].asnumpy()

    def train(self, steps, part=slice(None)):
        for step in steps:
            self.run("train", [column[part] for column in batch_at(step)])


def batch_at(step, count=32):
    rng = np.random.default_rng(step)
    return rng.integers(ROWS, size=count), (5 * step + rng.integers(60, size=count)) * -(2**40)


def in_key_order(state):
    """The tensors of a state dict or a full checkpoint, with the rows of its dynamic tables sorted."""
    state = dict(state)
    for keys in sorted((name for name in state if name.endswith(".keys")), key=len, reverse=True):
        order, table = np.argsort(state[keys]), keys.removesuffix(".keys").removeprefix("hetu/")
        for name, value in state.items():
            if (
                name.removeprefix("hetu/").startswith(table)
                and value.ndim
                and (".waiting" in name) == (".waiting" in table)
            ):
                state[name] = value[order]
    return state


def assert_same_state(actual, expected, tolerance=0):
    actual, expected = in_key_order(actual), in_key_order(expected)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, tolerance, tolerance, err_msg=name)
        assert value.dtype.kind == "f" or (actual[name] == value).all()
