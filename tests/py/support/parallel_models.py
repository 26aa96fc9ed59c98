"""Small models that tests divide among workers in many ways, and compare with one process."""

from contextlib import nullcontext

import numpy as np

import hetu as ht

OPTIMIZERS = {
    "sgd": lambda: ht.optim.SGDOptimizer(0.1, l2reg=0.01),
    "momentum": lambda: ht.optim.MomentumOptimizer(0.1, nesterov=True),
    "adagrad": lambda: ht.optim.AdaGradOptimizer(0.1, initial_accumulator_value=0.1),
    "row_wise": lambda: ht.optim.RowWiseAdaGradOptimizer(0.1, initial_accumulator_value=0.1),
    "adam": lambda: ht.optim.AdamOptimizer(0.02, epsilon=1e-3),
}


def cpus(*indices):
    """A tuple of workers: one replica."""
    return tuple(ht.cpu(index) for index in indices)


def on(placement):
    return nullcontext() if placement is None else ht.context(placement)


def draw(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def weight(name, *shape):
    return ht.init.random_normal(shape, stddev=0.4, name=name)


def squared_error(y, target):
    return ht.reduce_mean_op(ht.square_op(y - target), [0, 1])


def block(rows, index, count):
    return np.array_split(rows, count)[index]


def shards(executor):
    return {variable.name: array.asnumpy() for variable, array in executor.config.placeholder_to_arr_map.items()}


def assert_same(actual, expected, what=""):
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5, err_msg=str(what))


def assert_same_state(actual, expected, what=""):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name], f"{what}: {name}")


def error_of(action):
    try:
        action()
    except ht.HetuError as error:
        return str(error)
    return "no error"
