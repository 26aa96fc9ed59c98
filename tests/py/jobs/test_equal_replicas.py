"""What could leave replicas apart besides their gradients: learning rates, positions, moments and assignments."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal
from jobs import FAILURE, rank, run_job

CPU = ht.cpu(0)
ROWS = np.random.default_rng(0).standard_normal((13, 2)).astype(np.float32)


def mean(node):
    return ht.reduce_mean_op(node, [0, 1])


# Rank 0 reduces its rate with the third value, and rank 1 would with the second and the fourth.
VALUES = [[3, 2, 2, 1, 0.5], [1, 1, 0.5, 0.5, 0.1]]


def descend_on_plateaus(folder):
    """The gradient is -1, so the weight is the sum of the rates."""
    weights = []
    for steppers, in_group in [((0, 1), False), ((0,), False), ((1,), False), ((0, 1), True)]:
        schedule = ht.lr.ReduceOnPlateauScheduler(1, factor=0.5, patience=0)
        w = ht.init.zeros((1,), name="w")
        groups = [ht.optim.ParameterGroup([w], learning_rate=schedule)] if in_group else []
        update = ht.optim.SGDOptimizer(7 if in_group else schedule).minimize(-w, groups=groups)
        executor = ht.Executor([update], ctx=CPU, comm_mode="AllReduce")
        for step, value in enumerate(VALUES[rank()]):
            if rank() in steppers:
                schedule.step(value)
            if step == 1 and len(steppers) == 2:
                executor.save_checkpoint(folder / "c")
                executor.load_checkpoint(folder / "c")
            executor.run()
        weights.append((executor.state_dict()["w"].item(), schedule.learning_rate))
    return weights


def test_plateau_schedules_follow_the_first_replica_that_steps_them(tmp_path):
    first, second = (1 + 1 + 0.5 + 0.5 + 0.5, 0.5), (1 + 0.5 + 0.5 + 0.25 + 0.25, 0.25)
    assert run_job(descend_on_plateaus, tmp_path).values == [[first, first, second, first]] * 2


def step_the_last_stage():
    schedule = ht.lr.ReduceOnPlateauScheduler(1, factor=0.5, patience=0)
    with ht.context(ht.cpu(0)):
        x = ht.Variable("x")
        hidden = x * ht.init.zeros((1, 1), name="a")
    with ht.context(ht.cpu(1)):
        loss = -mean(hidden + ht.init.zeros((1, 1), name="b"))
        executor = ht.Executor([ht.optim.SGDOptimizer(schedule).minimize(loss)], pipeline="gpipe")
    for _ in range(3):
        if rank() == 1:
            schedule.step(1)
        executor.run(feed_dict=[{x: np.ones((1, 1))}] * 2)
    state = executor.state_dict()
    return state["a"].item(), state["b"].item()


def test_all_stages_follow_the_plateau_schedule_of_the_one_with_the_loss():
    for a, b in run_job(step_the_last_stage).values:
        assert a == b
        assert a == 2 * (1 + 0.5 + 0.25)  # Each micro-batch adds its gradient.


class Trainer:
    def __init__(self, rate=0.1, **options):
        self.rate, self.optimizer = rate, ht.optim.AdamOptimizer(rate)
        self.loss = mean(ht.square_op(ht.dataloader_op([ht.Dataloader(ROWS, 2)]) @ ht.init.ones((2, 1), name="w")))
        self.executor = ht.Executor([self.optimizer.minimize(self.loss)], ctx=CPU, comm_mode="AllReduce", **options)

    def try_weights(self, load, path):
        old = self.executor.state_dict()
        getattr(self.executor, load)(path)
        self.executor.evaluate([self.loss])
        self.executor.load_state_dict(old)


def plateau():
    return ht.lr.ReduceOnPlateauScheduler(0.1)


def cosine():
    return ht.lr.CosineScheduler(0.1, 10)


RATES = "same learning rates"
ON_ONE_RANK = {
    "a rate": (lambda: 0.1, lambda model, path: setattr(model.optimizer, "learning_rate", 0.01), "0.01"),
    "a schedule's step": (cosine, lambda model, path: model.rate.step(), RATES),
    "a plateau's rate": (plateau, lambda model, path: setattr(model.rate, "learning_rate", 0.01), RATES),
    "a rate for a plateau": (plateau, lambda model, path: setattr(model.optimizer, "learning_rate", 0.01), RATES),
    "a batch": (lambda: 0.1, lambda model, path: model.executor.skip_batch(), "skip its batches"),
    "moments": (lambda: 0.1, lambda model, path: model.try_weights("load_checkpoint", path), "optimizer's state"),
}


def act_on_one_rank(name, path):
    rate, act, _ = ON_ONE_RANK[name]
    model = Trainer(rate())
    model.executor.run()
    model.executor.save_checkpoint(path)
    model.executor.run()
    if rank() == 1:
        act(model, path)
    model.executor.run()


@pytest.mark.parametrize("name", ON_ONE_RANK)
def test_replicas_that_would_drift_apart_do_not_train_on(name, tmp_path):
    outcome = run_job(act_on_one_rank, name, tmp_path / "c", status=FAILURE)
    assert any(ON_ONE_RANK[name][2] in line for line in outcome.output.splitlines() if "CommunicationError" in line)


def act_alike(path):
    weights = []
    for tries in (False, True):
        model = Trainer(cosine(), seed=0)
        for step in range(5):
            model.executor.run()
            model.rate.step()
            if step == 0:
                model.executor.save_checkpoint(path)
            if step == 2:
                model.optimizer.learning_rate = 0.01
            if tries and rank() == 0:
                model.try_weights("load_state_dict", path)
        weights.append(model.executor.state_dict()["w"])
    return weights


def test_a_rank_may_evaluate_the_weights_of_a_checkpoint(tmp_path):
    first, second = run_job(act_alike, tmp_path / "c").values
    for weight in (*first, *second):
        assert_equal(weight, first[0])


def use_own_rates():
    own = ht.init.zeros((1,), name="own")
    updates = [ht.optim.SGDOptimizer(1 + rank()).minimize(-own), ht.optim.SGDOptimizer(1).minimize(ht.init.ones((1,)))]
    executor = ht.Executor(updates, ctx=CPU, comm_mode="AllReduce", per_rank=[own], grad_reduce="sum")
    executor.run()
    return executor.state_dict()["own"].item()


def test_per_rank_variables_may_have_rates_of_their_own():
    assert run_job(use_own_rates).values == [1, 2]


WEIGHTS = np.float32([[1, 2, 3], [9, 1, 4], [2, 2, 7]])  # By run and third of its batch.


def accumulate_weighted(path, ranks, runs):
    """Each third of a batch has as many rows as it weighs, and a row's gradient is its value."""
    x, count = ht.Variable("x"), ht.Variable("count")
    table = ht.init.zeros((2, 1), name="table")
    loss = -mean(x * (ht.init.zeros((1, 1), name="w") + ht.embedding_lookup_op(table, ht.full_op((1,), 1))))
    update = ht.optim.SGDOptimizer(1).minimize(loss, weight=count, accumulate=3)
    executor = ht.Executor([update], ctx=CPU, comm_mode="AllReduce" if ranks > 1 else None)
    if runs[0] > 0:
        executor.load_checkpoint(path)
    for run in runs:
        own = slice(rank() if ranks > 1 else 0, None, ranks)
        rows = np.repeat((np.arange(3.0) + 3 * run)[own], WEIGHTS[run, own].astype(int))
        executor.run(feed_dict={x: rows[:, None], count: np.float32([len(rows)])})
    executor.save_checkpoint(path)
    state = executor.state_dict()
    return state["w"].item(), state["table"][1].item()


def test_a_weighted_step_goes_on_from_its_middle_on_other_counts_of_ranks(tmp_path):
    run_job(accumulate_weighted, tmp_path / "c", 2, [0])
    accumulate_weighted(tmp_path / "c", 1, [1])
    values = run_job(accumulate_weighted, tmp_path / "c", 3, [2], workers=3).values
    np.testing.assert_allclose(values, np.full((3, 2), np.average(np.arange(9), weights=WEIGHTS.ravel())), rtol=1e-6)


def assign_from_batches(path):
    x = ht.dataloader_op([ht.Dataloader(ROWS, 2, drop_last=False)])  # The last batch has one row.
    trained, frozen, shared, noise = (
        ht.Variable(name, np.zeros(2, np.float32), trainable=name in ("trained", "noise"))
        for name in ("trained", "frozen", "shared", "noise")
    )
    centre = ht.reduce_mean_op(x, [0])
    total = ht.allreduceCommunicate_op(ht.reduce_sum_op(x, [0]), ht.wrapped_mpi_nccl_init())
    nodes = [
        ht.optim.SGDOptimizer(1).minimize(ht.init.ones((1,))),
        ht.assign_op(trained, 0.5 * trained + centre),
        ht.assign_op(frozen, frozen + ht.reduce_sum_op(x, [0])),
        ht.assign_op(shared, shared + total),
        ht.assign_op(noise, ht.dropout_op(ht.full_op((2,), 1), 0.5) + noise * 4),
    ]
    executor = ht.Executor(nodes, ctx=CPU, comm_mode="AllReduce", seed=0)
    for _ in range(executor.batch_num):
        executor.run()
    executor.save_checkpoint(path)
    executor.load_checkpoint(path)
    return executor.state_dict()


def test_a_step_assigns_one_value_to_all_copies_of_a_trainable_variable(tmp_path):
    first, second = run_job(assign_from_batches, tmp_path / "c").values
    expected = np.zeros(2)
    for start in range(0, len(ROWS), 4):
        expected = 0.5 * expected + ROWS[start : start + 4].mean(0)
    np.testing.assert_allclose(first["trained"], expected, rtol=1e-5)
    np.testing.assert_allclose(first["shared"], ROWS.sum(0), rtol=1e-5)
    np.testing.assert_allclose(first["frozen"] + second["frozen"], ROWS.sum(0), rtol=1e-5)
    for name in ("trained", "shared", "noise"):
        assert_equal(first[name], second[name])
    # Each draw is 0 or 2, and a mean of two could be 1.
    assert first["noise"].any()
    assert not (first["noise"].astype(int) & 0b01010101).any()
