"""Modules whose weights are divided among workers, or held by servers."""

import copy

import numpy as np

import hetu as ht
from helpers import assert_same_state, total
from hetu import nn
from jobs import run_job


class Divided(nn.Module):
    def __init__(self):
        self.fc = nn.Linear(4, 8)
        self.fc.weight = ht.dispatch(self.fc.weight, (2, 1))

    def forward(self, x):
        return self.fc(x)


def train_divided():
    with ht.context((ht.cpu(0), ht.cpu(1))):
        model, x = nn.Sequential(Divided()), ht.Variable("x")
        executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(model(x)), model.parameters())])
    start = {"0.fc.weight": np.arange(32.0).reshape(8, 4), "0.fc.bias": np.zeros(8)}
    model.load_state_dict(executor, start)
    executor.run(feed_dict={x: np.ones((1, 4))})
    return {name: value - 1 for name, value in start.items()}, model.state_dict(executor), executor.state_dict()


def test_a_dispatched_weight_is_loaded_trained_and_named():
    for expected, *states in run_job(train_divided).values:
        for state in states:
            assert_same_state(state, expected)


def copy_on_servers():
    layer = nn.Linear(3, 3)
    model = nn.Sequential(layer, copy.deepcopy(layer))
    executor = ht.Executor([ht.optim.SGDOptimizer().minimize(total(model(ht.Variable("x"))))], comm_mode="PS")
    return [part.state_dict(executor) for part in model]


def test_servers_start_a_copy_as_its_original():
    assert_same_state(*run_job(copy_on_servers, workers=1, servers=1).values[0])
