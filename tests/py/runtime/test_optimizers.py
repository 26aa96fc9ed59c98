"""The four optimizers, dense and sparse, against their formulas in NumPy."""

from collections import defaultdict

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, refused, run, total


def sgd(p, g, state, t, lr):
    return p - lr * g


def momentum_sgd(p, g, state, t, lr, momentum=0.9, nesterov=False):
    if nesterov:
        state["v"] = momentum * (state["v"] - lr * g)
        return p + state["v"] - lr * g
    state["v"] = momentum * state["v"] - lr * g
    return p + state["v"]


def adagrad(p, g, state, t, lr, initial_accumulator_value=0.0, eps=1e-7):
    state["squares"] = state["squares"] + g**2
    return p - lr * g / (np.sqrt(initial_accumulator_value + state["squares"]) + eps)


def adam(p, g, state, t, lr, beta1=0.9, beta2=0.999, epsilon=1e-7):
    state["m"] = beta1 * state["m"] + (1 - beta1) * g
    state["v"] = beta2 * state["v"] + (1 - beta2) * g**2
    return p - lr * state["m"] / (1 - beta1**t) / (np.sqrt(state["v"] / (1 - beta2**t)) + epsilon)


class Rule:
    """An optimizer and its formula. `options` are in the order of the classic signature."""

    def __init__(self, name, formula, **options):
        self.name, self.formula, self.options = name, formula, options

    def __str__(self):
        return "-".join([self.name, *self.options])

    def optimizer(self, learning_rate, **extra):
        return getattr(ht.optim, self.name)(learning_rate=learning_rate, **self.options, **extra)


class Reference:
    def __init__(self, rule, value):
        self.rule, self.value, self.steps = rule, value.astype(np.float64), 0
        self.state = defaultdict(lambda: np.zeros(value.shape))

    def step(self, gradient, lr, rows=slice(None)):
        self.steps += 1
        proposed = self.state.copy()
        updated = self.rule.formula(self.value, gradient, proposed, self.steps, lr, **self.rule.options)
        self.value[rows] = updated[rows]
        for name, array in proposed.items():
            self.state[name][rows] = array[rows]

    def sparse_step(self, ids, vectors, lr):
        gradient = np.zeros(self.value.shape)
        np.add.at(gradient, ids, vectors)
        self.step(gradient, lr, slice(None) if self.rule.formula is momentum_sgd else np.unique(ids))


RULES = [
    Rule("SGDOptimizer", sgd),
    Rule("MomentumOptimizer", momentum_sgd),
    Rule("MomentumOptimizer", momentum_sgd, momentum=0.6, nesterov=True),
    Rule("AdaGradOptimizer", adagrad),
    Rule("AdaGradOptimizer", adagrad, initial_accumulator_value=0.5, eps=0.1),
    Rule("AdamOptimizer", adam),
    Rule("AdamOptimizer", adam, beta1=0.5, beta2=0.8, epsilon=0.1),
]
every_rule = pytest.mark.parametrize("rule", RULES, ids=str)


def eighths(rng, shape):
    """Numbers whose sums are exact, since Adam and AdaGrad magnify any rounding error in a gradient near zero."""
    return rng.integers(-16, 17, shape) / 8


def linear_problem(optimizer, value, ctx, **options):
    """An executor that trains "p", and the node that feeds its gradient."""
    p, g = ht.Variable("p", value=value, dtype=value.dtype), ht.Variable("g", dtype=value.dtype)
    return ht.Executor([optimizer.minimize(total(p * g))], ctx=ctx, **options), g


@pytest.mark.parametrize(("shape", "dtype"), [((3, 5), np.float64), ((1,), np.float32), ((257, 263), np.float32)])
@every_rule
def test_dense_update(rule, shape, dtype, ctx, optimize, rng):
    value = rng.normal(size=shape).astype(dtype)
    executor, g = linear_problem(rule.optimizer(0.1), value, ctx, optimize=optimize)
    reference = Reference(rule, value)
    for _ in range(5):
        gradient = eighths(rng, shape)
        run(executor, {g: gradient})
        reference.step(gradient, 0.1)
        assert_close(executor.state_dict()["p"], reference.value)


@every_rule
def test_l2reg_joins_the_gradient_and_is_the_last_positional_argument(rule, ctx, optimize, rng):
    defaults = rule.formula.__defaults__ or ()
    optimizer = getattr(ht.optim, rule.name)(0.1, *(rule.options.values() or defaults), 0.3)
    value = rng.normal(size=7)
    executor, g = linear_problem(optimizer, value, ctx, optimize=optimize)
    reference = Reference(rule, value)
    for _ in range(4):
        gradient = rng.normal(size=7)
        run(executor, {g: gradient})
        reference.step(gradient + 0.3 * reference.value, 0.1)
    assert_close(executor.state_dict()["p"], reference.value)


def test_l2reg_leaves_a_shared_gradient_intact(ctx, optimize):
    a, b = ht.Variable("a", value=np.array([4.0])), ht.Variable("b", value=np.array([8.0]))
    loss = a + b
    train = ht.optim.SGDOptimizer(0.5, l2reg=0.25).minimize(loss)
    executor = ht.Executor([train, *ht.gradients(loss, [a, b])], ctx=ctx, optimize=optimize)
    assert_equal(run(executor)[1:], [[1], [1]])
    assert {key: value.tolist() for key, value in executor.state_dict().items()} == {"a": [3], "b": [6.5]}


@pytest.mark.parametrize(("shape", "batch", "dtype"), [((9, 3), 3, np.float64), ((3001, 37), 1009, np.float32)])
@every_rule
def test_sparse_update_has_no_l2reg(rule, shape, batch, dtype, ctx, optimize, rng):
    value = rng.normal(size=shape).astype(dtype)
    table, ids, g = ht.Variable("table", value=value, dtype=dtype), ht.Variable("ids"), ht.Variable("g", dtype=dtype)
    train = rule.optimizer(0.1, l2reg=0.3).minimize(total(ht.embedding_lookup_op(table, ids) * g))
    executor = ht.Executor([train], ctx=ctx, optimize=optimize)
    reference = Reference(rule, value)
    for rows in (batch, batch, 0, 1, batch):
        feeds = {ids: rng.integers(shape[0], size=(rows, 2)), g: eighths(rng, (rows, 2, shape[1]))}
        run(executor, feeds)
        reference.sparse_step(feeds[ids], feeds[g], 0.1)
        assert_close(executor.state_dict()["table"], reference.value)


@every_rule
def test_repeated_ids_are_summed_before_the_update(rule, ctx, optimize):
    table, ids = ht.init.zeros((3, 1), name="table"), ht.Variable("ids")
    train = rule.optimizer(0.1).minimize(total(ht.embedding_lookup_op(table, ids)))
    executor = ht.Executor([train], ctx=ctx, optimize=optimize)
    reference = Reference(rule, np.zeros((3, 1)))
    # The second step reveals the state that the first one left.
    for repeats in (2, 1):
        run(executor, {ids: [1] * repeats})
        reference.step(np.array([[0], [repeats], [0]]), 0.1)
        assert_close(executor.state_dict()["table"], reference.value)


@every_rule
def test_table_with_a_dense_use_takes_a_dense_update(rule, ctx, rng):
    value = rng.normal(size=(4, 2))
    table, ids = ht.Variable("table", value=value, dtype=np.float64), ht.Variable("ids")
    loss = total(ht.embedding_lookup_op(table, ids)) + total(table * table)
    executor = ht.Executor([rule.optimizer(0.1, l2reg=0.3).minimize(loss)], ctx=ctx)
    reference = Reference(rule, value)
    for index in ([1, 1], [0, 3], [2, 1]):
        run(executor, {ids: index})
        reference.step(np.bincount(index, minlength=4)[:, None] + 2.3 * reference.value, 0.1)
    assert_close(executor.state_dict()["table"], reference.value)


@every_rule
def test_schedule_drives_the_rate_only_when_stepped(rule, ctx, rng):
    schedule = ht.lr.ExponentialScheduler(0.5, gamma=0.5)
    optimizer = rule.optimizer(schedule)
    executor, g = linear_problem(optimizer, np.zeros(3), ctx)
    reference = Reference(rule, np.zeros(3))
    for rate in (0.5, 0.25, 0.125):
        for _ in range(2):
            assert optimizer.learning_rate == rate
            gradient = rng.normal(size=3)
            run(executor, {g: gradient})
            reference.step(gradient, rate)
        schedule.step()
    assert_close(executor.state_dict()["p"], reference.value)


def test_learning_rate_can_be_assigned(ctx):
    optimizer = ht.optim.SGDOptimizer(0.5)
    executor, g = linear_problem(optimizer, np.zeros(1), ctx)
    run(executor, {g: 1})
    optimizer.learning_rate = 0.125
    run(executor, {g: 1})
    assert optimizer.learning_rate == 0.125
    assert_equal(executor.state_dict()["p"], [-0.625])


@pytest.mark.parametrize("name", sorted({rule.name for rule in RULES}))
def test_default_learning_rate(name):
    assert getattr(ht.optim, name)().learning_rate == 0.01


def test_updates_read_the_values_from_before_the_run(ctx, optimize, rng):
    """Each gradient is just the other variable, or a transposed view of the variable itself."""
    values = {name: rng.normal(size=(40, 40)) for name in "abc"}
    a, b, c = (ht.Variable(name, value=value) for name, value in values.items())
    optimizer = ht.optim.SGDOptimizer(0.5)
    optimizer.params = [a, b, c]
    executor = ht.Executor([ht.optim.OptimizerOp([b, a, ht.transpose_op(c)], optimizer)], ctx=ctx, optimize=optimize)
    run(executor)
    state = executor.state_dict()
    assert_close(state["a"], values["a"] - 0.5 * values["b"])
    assert_close(state["b"], values["b"] - 0.5 * values["a"])
    assert_close(state["c"], values["c"] - 0.5 * values["c"].T)


@pytest.fixture
def abc():
    return [ht.Variable(name, value=np.array([value])) for name, value in zip("abc", (2.0, 3.0, 5.0), strict=True)]


def values_after(train, ctx, steps=1):
    executor = ht.Executor(train, ctx=ctx)
    for _ in range(steps):
        run(executor)
    return {name: value.item() for name, value in executor.state_dict().items()}


def test_manual_form(abc, ctx):
    a, b, c = abc
    optimizer = ht.optim.SGDOptimizer(0.5)
    optimizer.params = [c, a]
    halved = [gradient * 0.5 for gradient in ht.gradients(a * b * c, optimizer.params)]
    assert values_after([ht.optim.OptimizerOp(halved, optimizer)], ctx) == {"a": -1.75, "b": 3, "c": 3.5}


def test_var_list_limits_the_update(abc, ctx):
    a, b, c = abc
    train = ht.optim.SGDOptimizer(0.5).minimize(a * b * c, var_list=[b])
    assert values_after([train], ctx) == {"a": 2, "b": -2, "c": 5}


def test_get_var_list_is_depth_first_and_trainable_only(abc):
    a, b, c = abc
    loss = (c * ht.Variable("x") + a) * ht.init.ones((1,), trainable=False) + b * c
    assert list(ht.optim.SGDOptimizer().get_var_list(loss)) == [c, a, b]


def test_unreached_variable_is_skipped_unless_listed(abc, ctx):
    a, b, _ = abc
    loss = a * ht.oneslike_op(b)
    assert values_after([ht.optim.SGDOptimizer(0.5, l2reg=1).minimize(loss)], ctx) == {"a": 0.5, "b": 3}
    with refused(ValueError):
        ht.optim.SGDOptimizer(0.5).minimize(loss, var_list=[a, b])


def test_two_optimizers_on_separate_variables(abc, ctx):
    a, b, _ = abc
    train = [ht.optim.SGDOptimizer(0.5).minimize(a * b, [a]), ht.optim.SGDOptimizer(1).minimize(a * b, [b])]
    assert values_after(train, ctx, steps=2) == {"a": 0, "b": 0.5}


def test_two_optimizers_on_one_variable_are_refused_in_one_run_only(abc, ctx):
    first, second = (ht.optim.SGDOptimizer(rate).minimize(abc[0] * 1) for rate in (0.5, 0.25))
    with pytest.raises(ht.HetuError):
        values_after([first, second], ctx)
    executor = ht.Executor({"first": [first], "second": [second]}, ctx=ctx)
    executor.run("first")
    executor.run("second")
    assert_equal(executor.state_dict()["a"], [1.25])


def test_state_is_shared_by_the_plans_and_groups_of_one_training_node(ctx, rng):
    rule = Rule("AdamOptimizer", adam)
    p, g = ht.Variable("p", value=np.zeros(3), dtype=np.float64), ht.Variable("g", dtype=np.float64)
    loss = total(p * g)
    train = rule.optimizer(0.1).minimize(loss)
    executor = ht.Executor({"quiet": [train], "verbose": [loss, train], "loss": [loss]}, ctx=ctx)
    reference = Reference(rule, np.zeros(3))
    for rows, name in enumerate(["quiet", "verbose", "quiet", "verbose"], start=1):
        gradient = rng.normal(size=(rows, 3))
        run(executor, {g: gradient}, name)
        run(executor, {g: gradient}, "loss")
        reference.step(gradient.sum(0), 0.1)
    assert_close(executor.state_dict()["p"], reference.value)


def test_assigning_lr_sched_changes_the_training(ctx):
    weight, optimizer = ht.init.ones((1,), name="weight"), ht.optim.SGDOptimizer(1)
    executor = ht.Executor([optimizer.minimize(weight * 1)], ctx=ctx)
    optimizer.lr_sched = schedule = ht.lr.FixedScheduler(0.25)
    with refused(TypeError, "schedule"):
        optimizer.lr_sched = "fast"
    run(executor)
    assert (optimizer.lr_sched, optimizer.learning_rate) == (schedule, 0.25)
    assert_equal(executor.state_dict()["weight"], [0.75])
