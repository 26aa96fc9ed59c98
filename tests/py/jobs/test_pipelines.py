"""Pipelines match a serial simulation of their schedules."""

import numpy as np
import pytest

import hetu as ht
from jobs import run_job
from parallel_models import OPTIMIZERS, assert_same, assert_same_state, cpus, draw, squared_error, weight

WIDTH, BATCH, MICRO_BATCHES, RUNS, RATE = 6, 4, 5, 2, 0.3
ROWS = BATCH * MICRO_BATCHES * RUNS
X, TARGET = draw(1, ROWS, WIDTH), draw(2, ROWS, WIDTH)
SCHEDULES = ["gpipe", "pipedream", "1f1b"]


def initial_weights(stages):
    return [draw(10 + stage, WIDTH, WIDTH) * 0.5 for stage in range(stages)]


def simulate(schedule, stages):
    """Each stage keeps its weight's versions, and a micro-batch uses throughout those that its forward pass met."""
    weights, losses = [w.astype(np.float64) for w in initial_weights(stages)], []
    for run in range(RUNS):
        versions = [[w] for w in weights]
        for batch in range(MICRO_BATCHES):
            late = [max(batch - (stages - stage) + 1, 0) if schedule == "pipedream" else 0 for stage in range(stages)]
            seen = [own[version] for own, version in zip(versions, late, strict=True)]
            rows = slice((run * MICRO_BATCHES + batch) * BATCH, (run * MICRO_BATCHES + batch + 1) * BATCH)
            values = [X[rows]]
            for w in seen:
                values.append(np.tanh(values[-1] @ w))
            losses.append(np.mean((values[-1] - TARGET[rows]) ** 2))
            gradient = 2 * (values[-1] - TARGET[rows]) / values[-1].size
            for stage in reversed(range(stages)):
                gradient = gradient * (1 - values[stage + 1] ** 2)
                rate = RATE / MICRO_BATCHES if schedule == "1f1b" else RATE
                versions[stage].append(versions[stage][-1] - rate * values[stage].T @ gradient)
                gradient = gradient @ seen[stage].T
        weights = [own[-1] for own in versions]
    return losses, {f"w{stage}": w for stage, w in enumerate(weights)}


def loader(rows, replicas):
    return ht.dataloader_op([ht.Dataloader(rows, BATCH // replicas, "train")])


def train(schedule, placements):
    replicas = len(placements[0])
    for stage, (placement, value) in enumerate(zip(placements, initial_weights(len(placements)), strict=True)):
        with ht.context(placement):
            if stage == 0:
                hidden = loader(X, replicas)
            w = ht.Variable(f"w{stage}", value=value)
            if isinstance(placement[0], tuple):
                w = ht.dispatch(w, (1, len(placement[0])))
            hidden = ht.tanh_op(ht.matmul_op(hidden, w))
    with ht.context(placements[-1]):
        loss = squared_error(hidden, loader(TARGET, replicas))
        step = ht.optim.SGDOptimizer(RATE).minimize(loss)
        executor = ht.Executor({"train": [loss, step]}, pipeline=schedule)
    runs = [executor.run("train", batch_num=MICRO_BATCHES, convert_to_numpy_ret_vals=True) for _ in range(RUNS)]
    return runs, executor.state_dict()


def losses_of(schedule, runs):
    """None on a stage that has no loss."""
    if schedule == "pipedream":
        assert all(len(run) == MICRO_BATCHES and batch[-1] is None for run in runs for batch in run)
        return [float(batch[0]) for run in runs for batch in run] if len(runs[0][0]) == 2 else None
    assert all(run[1] is None for run in runs)
    return None if runs[0][0] is None else [float(loss) for run in runs for loss in run[0]]


def placed(layout):
    return [[cpus(*member) if isinstance(member, tuple) else ht.cpu(member) for member in stage] for stage in layout]


def train_all(layout):
    return [train(schedule, placed(layout)) for schedule in SCHEDULES]


@pytest.mark.parametrize(
    "layout",
    [[[0], [1]], [[2], [0], [1]], [[0], [1], [2], [3]], [[0, 1], [2, 3]], [[0], [(1, 2)], [3]], [[(0, 1)], [(2, 3)]]],
    ids=str,
)
def test_schedules_match_their_simulations(layout):
    workers = len(np.concatenate([np.ravel(stage) for stage in layout]))
    outcomes = run_job(train_all, layout, workers=workers).values
    for schedule, *ranks in zip(SCHEDULES, *outcomes, strict=True):
        losses, state = simulate(schedule, len(layout))
        found = [losses_of(schedule, runs) for runs, _ in ranks]
        assert [worker for worker, own in enumerate(found) if own] == sorted(np.ravel(layout[-1]))
        assert_same(np.mean([own for own in found if own], axis=0), losses, schedule)
        for _, own_state in ranks:
            assert_same_state(own_state, state, schedule)


def test_all_three_kinds_compose():
    """Two stages of two replicas of two workers."""
    layout = [[(0, 1), (2, 3)], [(4, 5), (6, 7)]]
    outcomes = run_job(train_all, layout, workers=8).values
    for schedule, (_, state) in zip(SCHEDULES, outcomes[0], strict=True):
        assert_same_state(state, simulate(schedule, 2)[1], schedule)


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
def test_one_process_runs_all_stages(schedule):
    runs, state = train(schedule, placed([[0], [1]]))
    losses, expected = simulate(schedule, 2)
    assert_same(losses_of(schedule, runs), losses)
    assert_same_state(state, expected)


def train_tied(stages, pipeline, dropout=1.0, **options):
    """A table that both stages read, a skipped stage, a clipped norm, and micro-batches of a new shape in each run."""
    first, second, third = (ht.cpu(index) for index in stages)
    with ht.context(first):
        ids = ht.Variable("ids")
        tied = weight("tied", WIDTH, WIDTH)
        rows = ht.embedding_lookup_op(weight("table", 30, WIDTH), ids)
        hidden = ht.dropout_op(ht.matmul_op(rows, tied), dropout)
    with ht.context(second):
        hidden = ht.layer_normalization_op(hidden, weight("scale", WIDTH), weight("shift", WIDTH))
    with ht.context(third):
        target = ht.Variable("target")
        y = ht.dropout_op(ht.matmul_op(hidden + rows, tied, trans_B=True), dropout)
        loss = squared_error(y, target)
    step = OPTIMIZERS["adam"]().minimize(loss, clip_norm=0.5)
    executor = ht.Executor({"train": [step.grad_norm, step], "validate": [y]}, pipeline=pipeline, seed=2, **options)
    norms = []
    for size in (2, 3, 2):
        whole = {ids: np.random.default_rng(size).integers(0, 30, 4 * size), target: draw(size, 4 * size, WIDTH)}
        parts = [{node: np.split(value, 4)[part] for node, value in whole.items()} for part in range(4)]
        norm = executor.run("train", feed_dict=parts if pipeline else whole, convert_to_numpy_ret_vals=True)[0]
        norms.append(np.ravel(norm)[-1])
    return norms, executor.state_dict(), executor.run("validate", feed_dict=whole, convert_to_numpy_ret_vals=True)[0]


TIED = [{"pipeline": None}, {"pipeline": "1f1b"}, {"pipeline": "1f1b", "optimize": False}]
DROPPING = [{"pipeline": name, "dropout": 0.7} for name in (None, "gpipe", "1f1b")]


def train_tied_all():
    return [train_tied((0, 1, 2), **case) for case in TIED + DROPPING]


def test_1f1b_equals_one_large_batch_and_masks_do_not_depend_on_stages():
    outcomes = run_job(train_tied_all, workers=3).values
    for case, *ranks in zip(TIED + DROPPING, *outcomes, strict=True):
        norms, state, y = train_tied((0, 0, 0), **case) if case in DROPPING else train_tied((0, 0, 0), None)
        assert [own[2] is None for own in ranks] == [True, True, False]
        assert_same(ranks[2][2], y, case)
        for own in ranks:
            assert_same(own[0], norms, case)
            assert_same_state(own[1], state, case)


def test_shuffled_micro_batches_keep_their_labels():
    rows = np.arange(12.0)[:, None]
    x, label = (ht.dataloader_op([ht.Dataloader(rows, 2, shuffle=True)]) for _ in range(2))
    step = ht.optim.SGDOptimizer(0.1).minimize(squared_error(x * ht.init.ones((1,)), label))
    xs, labels, _ = ht.Executor([x, label, step], pipeline="gpipe").run(batch_num=6, convert_to_numpy_ret_vals=True)
    np.testing.assert_array_equal(xs, labels)
    assert sorted(np.ravel(xs)) == list(range(12))


def test_bad_micro_batches_change_nothing():
    x, w = ht.Variable("x"), weight("w", 3, 1)
    loss = ht.reduce_mean_op(ht.matmul_op(x, w), [0])
    groups = {"train": [ht.optim.SGDOptimizer(0.1).minimize(loss)], "validate": [loss]}
    executor = ht.Executor(groups, pipeline="pipedream")
    before, good = executor.state_dict(), {x: np.ones((2, 3))}
    for arguments, message in [
        ({"feed_dict": [good, {x: np.ones((2, 4))}]}, "cannot multiply"),
        ({"feed_dict": [good, {}]}, "not fed"),
        ({"feed_dict": [good], "batch_num": 2}, "has 1 dicts"),
        ({"feed_dict": good, "batch_num": 0}, "at least one micro-batch"),
        ({"name": "validate", "feed_dict": good, "batch_num": 2}, "needs a pipeline"),
    ]:
        with pytest.raises(ValueError, match=message):
            executor.run(**{"name": "train", **arguments})
    np.testing.assert_array_equal(executor.state_dict()["w"], before["w"])


def train_in_half_width(amp):
    """An input that overflows float16 reaches one replica of the last stage alone."""
    with ht.context([ht.cpu(0), ht.cpu(1)]):
        x = ht.Variable("x")
        hidden = ht.tanh_op(ht.matmul_op(x, weight("a", WIDTH, WIDTH)))
    with ht.context([ht.cpu(2), ht.cpu(3)]):
        target = ht.Variable("target")
        loss = squared_error(ht.matmul_op(hidden, weight("b", WIDTH, WIDTH)), target)
        precision = ht.MixedPrecision("fp16", init_loss_scaling=64) if amp == "fp16" else amp
        executor = ht.Executor([OPTIMIZERS["sgd"]().minimize(loss)], amp=precision, pipeline="1f1b", seed=0)
    executor.run(feed_dict={x: X[:4], target: TARGET[:4]}, batch_num=2)
    state = executor.state_dict()
    executor.run(feed_dict={x: X[:4], target: TARGET[:4] * (1e8 if executor.rank == 3 else 1)}, batch_num=2)
    return state, executor.state_dict(), executor.get_loss_scaling()


def train_in_all_widths():
    return [train_in_half_width(amp) for amp in (None, "bf16", "fp16")]


def test_mixed_precision_skips_an_overflow_on_all_workers():
    for (exact, _, _), (brain, _, _), (half, after, scale) in run_job(train_in_all_widths, workers=4).values:
        assert scale == 32
        for name in exact:
            np.testing.assert_allclose(brain[name], exact[name], atol=2**-7)
            np.testing.assert_allclose(half[name], exact[name], atol=2**-10)
            np.testing.assert_array_equal(after[name], half[name])


def receive_two_of_a_kind():
    with ht.context(ht.cpu(0)):
        a, b = ht.Variable("a", value=[1.0]), ht.Variable("b", value=[2.0])
    with ht.context(ht.cpu(1)):
        difference = ht.stop_gradient_op(a) - ht.stop_gradient_op(b)
    return ht.Executor([difference]).run(convert_to_numpy_ret_vals=True)[0]


def test_messages_that_look_alike_are_not_merged():
    assert run_job(receive_two_of_a_kind).values[1].tolist() == [-1]


@pytest.mark.parametrize("given", [lambda step: step, lambda step: iter([step])], ids=["lone", "iterator"])
def test_a_pipeline_takes_any_eval_node_list(given):
    w = ht.init.ones((1,))
    step = ht.optim.SGDOptimizer(0.1).minimize(w * w)
    assert ht.Executor([w * 2, step], pipeline="gpipe").run(eval_node_list=given(step), batch_num=2) == [None]
