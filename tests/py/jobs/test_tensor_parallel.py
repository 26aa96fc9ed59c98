"""A model that is divided over a tuple of workers computes what it does in one process."""

import itertools
import math

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job
from parallel_models import (
    OPTIMIZERS,
    assert_same,
    assert_same_state,
    block,
    cpus,
    draw,
    error_of,
    on,
    shards,
    squared_error,
    weight,
)


class Cut:
    """Dispatches over `width` workers; with none, it leaves the graph as one process would write it."""

    def __init__(self, width):
        self.width = width

    def __call__(self, node, *parts):
        """-1 stands for all the workers that the other parts leave."""
        if self.width is None:
            return node
        rest = self.width // abs(math.prod(parts))
        parts = [rest if part == -1 else part for part in parts]
        return ht.dispatch(node, parts, self.width // math.prod(parts))


def perceptron(cut, x):
    hidden = ht.linear_op(x, cut(weight("up", 24, 13), 1, -1), cut(weight("bias", 13), -1))
    return ht.matmul_op(ht.dropout_op(ht.gelu_op(hidden), 0.8), cut(weight("down", 13, 5), -1, 1))


def by_rows(cut, x):
    hidden = ht.layer_normalization_op(cut(x, -1, 1), weight("scale", 24), weight("shift", 24))
    return ht.softmax_op(ht.matmul_op(hidden, cut(weight("w", 5, 24), 1, -1), trans_B=True))


def norms(cut, x):
    images = cut(ht.array_reshape_op(x, (-1, 2, 3, 4)) * weight("gain", 2, 3, 4), -1, 1, 1, 1)
    images = ht.silu_op(ht.group_normalization_op(images, weight("scale", 2), weight("shift", 2), 2))
    rows = ht.rms_normalization_op(ht.array_reshape_op(images, (-1, 24)), weight("size", 24))
    return ht.log_softmax_op(rows @ weight("w", 24, 5))


def convolutions(cut, x):
    images = ht.conv2d_op(
        ht.array_reshape_op(x, (-1, 1, 4, 6)), cut(weight("first", 12, 1, 3, 3), -1, 1, 1, 1), padding=1
    )
    images = ht.batch_normalization_op(images, cut(weight("scale", 12), -1), weight("shift", 12))
    images = ht.max_pool2d_op(ht.relu_op(images), 2, 2, 0, 2)
    images = ht.conv2d_op(images, cut(weight("second", 5, 12, 2, 2), 1, -1, 1, 1))
    return ht.reduce_max_op(cut(images, -1, 1, 1, 1), [2, 3])


def attention(cut, x):
    def heads(name):
        projected = ht.matmul_op(ht.array_reshape_op(x, (-1, 8)), cut(weight(name, 8, 24), 1, -1))
        return ht.transpose_op(ht.array_reshape_op(projected, (-1, 3, 12, 2)), (0, 2, 1, 3))

    mixed = ht.transpose_op(ht.attention_op(heads("q"), heads("k"), heads("v"), causal=True), (0, 2, 1, 3))
    out = ht.matmul_op(ht.array_reshape_op(mixed, (-1, 24)), cut(weight("o", 24, 5), -1, 1))
    return ht.reduce_mean_op(ht.array_reshape_op(out, (-1, 3, 5)), [1])


def tables(cut, x):
    ids = ht.floor_op(ht.sigmoid_op(x[:, :2]) * 41)
    by_row = ht.embedding_lookup_op(cut(weight("tall", 41, 5), -1, 1), ids)
    by_column = ht.embedding_lookup_op(cut(weight("wide", 41, 5), 1, -1), ids)
    return ht.reduce_sum_op(by_row * by_column, [1])


def without_rules(cut, x):
    running = ht.cumsum_with_bias_op(ht.matmul_op(x, cut(weight("w", 24, 5), 1, -1)), 0, 1)
    return ht.tanh_op(ht.roll_op(running, 2, 1))


def recurrent(cut, x):
    gates = ht.transpose_op(ht.array_reshape_op(cut(x, -1, 1) @ weight("into", 24, 45), (-1, 3, 15)), (1, 0, 2))
    states = ht.recurrence_op(gates, cut(weight("across", 15, 5), -1, 1), "gru", bias=weight("bias", 15))[0]
    w = cut(weight("w", 5, 5), 1, -1)
    return ht.scan(lambda h, state: (ht.tanh_op(h @ w + state), None), states[0], states)[0]


def grid(cut, x):
    return ht.matmul_op(cut(x, 1, -1), cut(weight("w", 24, 5), -1, 2 if cut.width == 4 else 1))


CASES = [
    *[(model, "adam", {}) for model in (perceptron, by_rows, convolutions, attention, tables, without_rules, grid)],
    (recurrent, "adam", {}),
    (norms, "momentum", {}),
    (perceptron, "row_wise", {"optimize": False}),
    (tables, "momentum", {}),
    (tables, "row_wise", {"shard_optimizer": True}),
    (attention, "adam", {"clip_norm": 0.2, "shard_optimizer": True}),
]


def train(model, optimizer, placement, width, clip_norm=None, **options):
    with on(placement):
        x, target = ht.Variable("x"), ht.Variable("target")
        loss = squared_error(model(Cut(width), x), target)
        step = OPTIMIZERS[optimizer]().minimize(loss, clip_norm=clip_norm)
        executor = ht.Executor([loss, step], seed=5, sync_batch_norm=True, **options)
    own = executor.config.replica, executor.config.replicas
    feeds = [{x: block(draw(seed, 8, 24), *own), target: block(draw(9 + seed, 8, 5), *own)} for seed in range(3)]
    losses = [float(executor.run(feed_dict=fed, convert_to_numpy_ret_vals=True)[0]) for fed in feeds]
    return losses, executor.state_dict(), executor.explain(feed_dict=feeds[0]).steps, shards(executor)


def cases_for(replicas):
    """Replicas draw their own dropout masks."""
    return [case for case in CASES if replicas == 1 or case[0] is not perceptron]


def train_all(width, replicas):
    placement = [cpus(*range(first, first + width)) for first in range(0, width * replicas, width)]
    return [train(model, optimizer, placement, width, **options) for model, optimizer, options in cases_for(replicas)]


@pytest.mark.parametrize(("width", "replicas"), [(2, 1), (3, 1), (4, 1), (2, 2)])
def test_divided_models_match_one_process(width, replicas):
    outcomes = run_job(train_all, width, replicas, workers=width * replicas).values
    for (model, optimizer, options), *ranks in zip(cases_for(replicas), *outcomes, strict=True):
        losses, state, _, _ = train(model, optimizer, ht.cpu(), None, **options)
        assert_same(np.mean([own[0] for own in ranks], axis=0), losses, model.__name__)
        for own in ranks:
            assert_same_state(own[1], state, f"{model.__name__} with {optimizer}")
        if model is attention and not options:
            assert ranks[0][3]["q"].shape == (8, 24 // width)
            assert sum("allreduce" in step for step in ranks[0][2]) == (1 if replicas == 1 else 2)
            assert not any("allgather" in step or "receive" in step for step in ranks[0][2])


LAYOUTS = [((0,), (1, 1)), ((1, 2), (2, 1)), ((3, 0), (1, 1)), ((3, 1, 0), (1, 3))]
LAYOUTS += [((0, 1, 2, 3), parts) for parts in [(2, 2), (4, 1), (1, 2), (1, 1)]]


def convert_all():
    """From each layout, whole or as the terms of a product, to each other."""
    fetches = []
    for ((ranks, parts), (next_ranks, next_parts)), partial in itertools.product(
        itertools.product(LAYOUTS, LAYOUTS), (0, 1)
    ):
        with ht.context(cpus(*ranks)):
            value = ht.dispatch(ht.Variable("x", value=draw(0, 8, 7)), parts, len(ranks) // math.prod(parts))
            value = ht.matmul_op(value, ht.Variable("eye", value=np.eye(7, 8))) if partial else -value
        with ht.context(cpus(*next_ranks)):
            fetches.append(ht.dispatch(value, next_parts, len(next_ranks) // math.prod(next_parts)) * 2)
    return ht.Executor(fetches).run(convert_to_numpy_ret_vals=True)


def test_any_layout_converts_to_any_other():
    outcomes = run_job(convert_all, workers=4).values
    cases = itertools.product(itertools.product(LAYOUTS, LAYOUTS), (0, 1))
    for ((_, (readers, _)), partial), *values in zip(cases, *outcomes, strict=True):
        assert [worker for worker in range(4) if values[worker] is not None] == sorted(readers)
        for worker in readers:
            np.testing.assert_array_equal(
                values[worker], 2 * draw(0, 8, 7) @ np.eye(7, 8) if partial else -2 * draw(0, 8, 7)
            )


CLASSIC = [(((2, 1), 1), ((1, 1), 2)), (((1, 1), 2), ((1, 2), 1)), (((1, 2), 1), ((2, 1), 1))]


def classic(left, right, devices):
    """Each dispatch stands in the stage before the one that it is for."""
    first, middle, last = devices
    with ht.context(first):
        x = ht.Variable("x")
        hidden = ht.dispatch(ht.relu_op(ht.matmul_op(x, weight("a", 6, 9))), *left)
        w = ht.dispatch(weight("w", 9, 7), *right)
    with ht.context(middle):
        hidden = ht.dispatch(ht.matmul_op(hidden, w), (1, 1))
    with ht.context(last):
        target = ht.Variable("target")
        loss = squared_error(ht.matmul_op(ht.relu_op(hidden), weight("b", 7, 3)), target)
        executor = ht.Executor([loss, OPTIMIZERS["momentum"]().minimize(loss)], seed=1)
    losses = []
    for rows in (5, 8, 5):
        feeds = {x: draw(rows, rows, 6), target: draw(0, rows, 3)}
        if executor.rank is not None:
            feeds = {node: feeds[node] for node, owner in ((x, 0), (target, 3)) if owner == executor.rank}
        losses.append(executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0])
    return losses, executor.state_dict(), sorted(shards(executor))


def classic_all():
    return [classic(*layouts, [ht.gpu(1), (ht.gpu(2), ht.gpu(5)), ht.gpu(7)]) for layouts in CLASSIC]


def test_the_classic_spelling():
    outcomes = run_job(classic_all, workers=4, environment=ON_CPUS).values
    for layouts, *ranks in zip(CLASSIC, *outcomes, strict=True):
        losses, state, _ = classic(*layouts, [ht.cpu()] * 3)
        assert [own[0] for own in ranks[:3]] == [[None] * 3] * 3
        assert [own[2] for own in ranks] == [["a"], ["w"], ["w"], ["b"]]
        assert_same(ranks[3][0], losses)
        assert_same_state(ranks[0][1], state)


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def train_large():
    with ht.context(cpus(0, 1, 2, 3)):
        ht.Executor([weight("warm", 1)])
        before = peak_megabytes()
        x = ht.Variable("x")
        w = ht.dispatch(ht.init.random_uniform((4096, 8192), -0.01, 0.01, name="w"), (1, 4))
        loss = ht.reduce_mean_op(ht.square_op(ht.matmul_op(x, w)), [0, 1])
        executor = ht.Executor([loss, ht.optim.SGDOptimizer(0.5).minimize(loss)], seed=0)
    losses = [float(executor.run(feed_dict={x: draw(0, 2, 4096)})[0].asnumpy()[0]) for _ in range(2)]
    return losses, peak_megabytes() - before


def test_no_worker_ever_has_a_whole_dispatched_weight():
    for losses, grown in run_job(train_large, workers=4).values:
        assert losses[1] < losses[0]
        assert grown < 128  # The weight's megabytes, and as many again for its gradient.


def mistakes():
    def executor(first, second, parts=None, **options):
        with ht.context(first):
            w = weight("w", 4, 4)
        with ht.context(second):
            return ht.Executor([ht.relu_op(w if parts is None else ht.dispatch(w, parts))], **options)

    def fed_differently():
        with ht.context(cpus(0, 1)):
            x = ht.Variable("x")
            ht.Executor([-x]).run(feed_dict={x: np.zeros(2 + rank())})

    def branch_across_stages():
        with ht.context(ht.cpu(0)):
            x = weight("x", 1)
            y = ht.cond(ht.greater_op(x, 0), lambda: ht.exp_op(x, ctx=ht.cpu(1)), lambda: -x)
        ht.Executor([y]).run()

    both = [ht.cpu(0), ht.cpu(1)]
    with ht.context(ht.cpu(0)):
        alone = weight("alone", 2)
    stages = ht.Executor({"both": [ht.relu_op(alone, ctx=ht.cpu(1))], "first": [alone]})
    if rank() == 0:
        stages.run("first")  # It needs no other worker, and so waits for none.
    return [
        error_of(lambda: executor(cpus(0, 1), cpus(0, 1), (2, 2))),
        error_of(lambda: executor(both, ht.cpu(0))),
        error_of(lambda: executor(both, both[::-1])),
        error_of(lambda: executor(cpus(0, 1, 1), cpus(0, 1))),
        error_of(lambda: executor(cpus(0, 1, 2), cpus(0, 1))),
        error_of(lambda: executor("elsewhere:cpu:0", ht.cpu(0))),
        error_of(lambda: executor(both, both, ctx=ht.cpu(0))),
        error_of(fed_differently),
        error_of(branch_across_stages),
    ]


def test_mistakes_are_named_on_every_worker():
    expected = ["for 4 devices, but its reader is on 2", "equally many", "pairs its devices otherwise", "twice"]
    expected += ["heturun -n 3", "on another host", "no device of its own", "rank 0 was fed f64[2], but rank 1 f64[3]"]
    for messages in run_job(mistakes).values:
        for message, part in zip(messages, [*expected, "a value of a branch cannot be sent"], strict=True):
            assert part in message


def fed_apart():
    with ht.context(cpus(0, 1)):
        x = ht.Variable("x")
        executor = ht.Executor([x @ ht.dispatch(ht.init.ones((4, 2)), (1, 2))])
    error = error_of(lambda: executor.run(feed_dict={x: draw(executor.rank, 300, 4)}))
    return error, executor.run(feed_dict={x: np.ones((1, 4))})[0].asnumpy().tolist()


def test_the_workers_of_a_tuple_cannot_be_fed_different_batches():
    for error, values in run_job(fed_apart).values:
        assert '"x"' in error and "different values" in error
        assert values == [[4, 4]]
