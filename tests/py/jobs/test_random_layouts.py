"""Random graphs, on random stages and in random layouts or under random strategies, train as in one process."""

import math
import os
from collections import Counter

import numpy as np
import pytest

import hetu as ht
from jobs import run_job
from parallel_models import OPTIMIZERS, assert_same, assert_same_state, cpus, draw

GRAPHS = int(os.environ.get("HETU_TEST_GRAPHS", "200")) // 8
WORKERS = 4


class Builder:
    """It makes the same draws whether or not it places anything."""

    def __init__(self, seed, placed):
        self.rng, self.placed = np.random.default_rng(seed), placed
        self.ranks = range(WORKERS)

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def stage(self):
        self.ranks = self.rng.permutation(WORKERS)[: self.choose([1, 2, 2, 3, 4, 4])]
        return ht.context(cpus(*self.ranks) if self.placed else ht.cpu())

    def cut(self, node, shape):
        parts = [1] * len(shape)
        for factor in {1: [], 2: [2], 3: [3], 4: [2, 2]}[len(self.ranks)]:
            axis = self.rng.integers(len(shape) + 1)
            if axis < len(shape) and parts[axis] * factor <= shape[axis]:
                parts[axis] *= factor
        wanted = self.rng.random() < 0.7 and self.placed
        return ht.dispatch(node, parts, len(self.ranks) // math.prod(parts)) if wanted else node

    def weight(self, *shape):
        return self.cut(ht.init.random_normal(shape, stddev=0.5, name="w"), shape)

    def grow(self, values):
        node, (rows, columns) = self.choose(values[-3:])
        x, width = self.cut(node, (rows, columns)), int(self.choose([1, 4, 6, 7]))
        other = self.choose([value for value, shape in values if shape == (rows, columns)])
        ids = ht.Variable("ids", value=self.rng.integers(0, rows, width), trainable=False)
        table_ids = ht.Variable("table ids", value=self.rng.integers(0, 9, rows), trainable=False)
        return self.choose(
            [
                lambda: (ht.tanh_op(ht.matmul_op(x, self.weight(columns, width))), (rows, width)),
                lambda: (ht.matmul_op(self.weight(rows, width), x, trans_A=True) * 0.5, (width, columns)),
                lambda: (x * ht.sigmoid_op(other), (rows, columns)),
                lambda: (x + other + self.weight(columns), (rows, columns)),
                lambda: (ht.transpose_op(x), (columns, rows)),
                lambda: (ht.array_reshape_op(x, (columns, rows)), (columns, rows)),
                lambda: (ht.softmax_op(x), (rows, columns)),
                lambda: (ht.log_softmax_op(x) * 0.3, (rows, columns)),
                lambda: (x - ht.reduce_mean_op(other, [width % 2], keepdims=True), (rows, columns)),
                lambda: (ht.concat_op(x, other, axis=1)[:, ::2], (rows, columns)),
                lambda: (ht.layer_normalization_op(x, self.weight(columns), self.weight(columns)), (rows, columns)),
                lambda: (ht.dropout_op(x, 0.8), (rows, columns)),
                lambda: (ht.embedding_lookup_op(x, ids), (width, columns)),
                lambda: (x + ht.embedding_lookup_op(self.weight(9, columns), table_ids), (rows, columns)),
            ]
        )()


def build(builder):
    placed = builder.placed
    with ht.context(cpus(*range(WORKERS)) if placed else ht.cpu()):
        x = ht.Variable("x")
        values = [(x * builder.weight(8, 6), (8, 6))]
    for _ in range(4):
        with builder.stage():
            for _ in range(3):
                values.append(builder.grow(values))
    loss = ht.sum_op([ht.reduce_mean_op(ht.square_op(value), [0, 1]) for value, _ in values[-3:]])
    return x, OPTIMIZERS[builder.choose(list(OPTIMIZERS))]().minimize(loss, clip_norm=1.0)


def train(seed, placed):
    builder = Builder(seed, placed)
    x, step = build(builder)
    pipeline = builder.choose([None, "gpipe", "1f1b"])
    executor = ht.Executor([x, step.grad_norm, step], seed=seed, pipeline=pipeline, optimize=bool(seed % 3))
    feeds = [{x: draw(batch, 8, 6)} for batch in range(3)]
    runs = [executor.run(feed_dict=fed, convert_to_numpy_ret_vals=True) for fed in ([feeds] if pipeline else feeds)]
    return [run[1] for run in runs], executor.state_dict()


def train_all():
    outcomes = []
    for seed in range(GRAPHS):
        print("seed", seed, flush=True)
        outcomes.append(train(seed, placed=True))
    return outcomes


@pytest.fixture(scope="module")
def outcomes():
    return run_job(train_all, workers=WORKERS, deadline=120 + GRAPHS).values


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_layout_matches_one_process(outcomes, seed):
    norms, state = train(seed, placed=False)
    for own_norms, own_state in (own[seed] for own in outcomes):
        assert_same(own_norms, norms)
        assert_same_state(own_state, state)


def train_by_strategy(seed, in_job):
    """None if the graph cannot follow it."""
    builder = Builder(seed, placed=False)
    x, step = build(builder)
    degrees = Counter(builder.choose(["data", "data", "tensor", "pipeline"]) for _ in range(2))
    settings = {"zero": builder.choose(range(4)), "micro_batches": builder.choose([0, 1, 2])}
    parallel = ht.Parallel(**{name: 2**count for name, count in degrees.items()}, **settings) if in_job else None
    executor = ht.Executor(
        [x, step.grad_norm, step], ctx=ht.cpu(0), seed=seed, parallel=parallel, optimize=bool(seed % 3)
    )
    try:
        norms = [
            executor.run(feed_dict={x: draw(batch, 8, 6)}, convert_to_numpy_ret_vals=True)[1] for batch in range(3)
        ]
    except ValueError as error:
        assert "follow" in str(error)
        return None
    return norms, executor.state_dict()


def train_all_by_strategy():
    return [train_by_strategy(seed, in_job=True) for seed in range(4 * GRAPHS)]


def test_random_strategies_match_one_process():
    outcomes = run_job(train_all_by_strategy, workers=WORKERS, deadline=120 + GRAPHS).values
    followed = [seed for seed, outcome in enumerate(outcomes[0]) if outcome is not None]
    assert len(followed) >= GRAPHS
    for seed in followed:
        norms, state = train_by_strategy(seed, in_job=False)
        for own_norms, own_state in (own[seed] for own in outcomes):
            assert_same(own_norms, norms, seed)
            assert_same_state(own_state, state, seed)
