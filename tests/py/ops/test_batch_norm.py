"""Batch norm's running statistics."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, here, refused, run, total

SCALE, BIAS = np.array([0.5, 2.0, -1.0]).reshape(1, 3, 1, 1), np.array([1.0, 0.0, -3.0]).reshape(1, 3, 1, 1)


class Model:
    def __init__(self, ctx, optimize=True, **options):
        self.x, scale, bias = ht.Variable("x"), ht.Variable("scale", value=SCALE), ht.Variable("bias", value=BIAS)
        y, self.line = ht.batch_normalization_op(self.x, scale, bias, **options), here()
        # The optimizer puts its group in training mode, but moves neither the scale nor the bias.
        other = ht.init.ones((1,), name="other")
        step = ht.optim.SGDOptimizer(0.1).minimize(total(y) * other, [other])
        groups = {"train": [y, step, *ht.gradients(y * y, [self.x])], "infer": [y, *ht.gradients(y, [self.x])]}
        self.executor = ht.Executor(groups, ctx=ctx, optimize=optimize)

    def run(self, name, batch, **options):
        return run(self.executor, {self.x: batch}, name, **options)

    def statistics(self):
        state = self.executor.state_dict()
        return state["scale.running_mean"], state["scale.running_var"]


@pytest.fixture
def batch(rng):
    return rng.normal(2, 3, (4, 3, 2, 2))


def test_statistics_start_at_zero_and_one(ctx):
    assert_equal(Model(ctx).statistics(), [[0, 0, 0], [1, 1, 1]])


@pytest.mark.parametrize(("options", "momentum"), [({}, 0.99), ({"momentum": 0.1}, 0.1)], ids=["default", "0.1"])
def test_training_updates_once_a_run_and_inference_uses_the_result(options, momentum, batch, ctx, optimize, rng):
    model = Model(ctx, optimize, **options)
    mean, variance = np.zeros(3), np.ones(3)
    for size in (4, 2, 1, 4):
        x = rng.normal(2, 3, (size, 3, 2, 3))
        model.run("train", x)
        mean = (1 - momentum) * mean + momentum * x.mean((0, 2, 3))
        variance = (1 - momentum) * variance + momentum * x.var((0, 2, 3), ddof=1)
        assert_close(model.statistics(), [mean, variance])

        gain = SCALE / np.sqrt(variance.reshape(SCALE.shape) + 0.01)
        y, dx = model.run("infer", batch)
        assert_close(y, gain * (batch - mean.reshape(SCALE.shape)) + BIAS)
        assert_close(dx, np.broadcast_to(gain, batch.shape))


@pytest.mark.parametrize(
    ("name", "training", "updates"), [("infer", None, False), ("infer", True, True), ("train", False, False)]
)
def test_only_training_mode_updates(name, training, updates, batch, ctx):
    model = Model(ctx)
    model.run(name, batch, training=training)
    assert_close(model.statistics()[0], 0.99 * batch.mean((0, 2, 3)) * updates)


def test_equal_nodes_have_statistics_of_their_own(batch, ctx, optimize):
    x, scale, bias = ht.Variable("x"), ht.Variable("scale", value=SCALE), ht.Variable("bias", value=BIAS)
    used, unused = (ht.batch_normalization_op(x, scale, bias) for _ in range(2))
    executor = ht.Executor({"one": [used], "both": [used, unused]}, ctx=ctx, optimize=optimize)
    run(executor, {x: batch}, "one", training=True)
    trained, fresh = run(executor, {x: batch}, "both")
    assert_close(fresh, SCALE * batch / np.sqrt(1.01) + BIAS)
    assert not np.allclose(trained, fresh)
    assert len(executor.state_dict()) == 6


def test_training_on_one_value_per_channel_is_refused(ctx):
    model = Model(ctx)
    before = model.executor.state_dict()
    with refused(ValueError, at=model.line):
        model.run("train", np.ones((1, 3, 1, 1)))
    assert_same_state(model.executor.state_dict(), before)
    assert_close(model.run("infer", np.ones((1, 3, 1, 1)))[0], SCALE / np.sqrt(1.01) + BIAS)


def test_gradient_operator_has_a_dummy_value(batch, ctx):
    x, scale = ht.Variable("x"), ht.Variable("scale", value=SCALE)
    forward = ht.batch_normalization_op(x, scale, ht.Variable("bias", value=BIAS))
    (dummy,) = evaluate(
        [ht.batch_normalization_gradient_op(x, x, scale, forward, 0.01)], ctx, {x: batch}, training=True
    )
    assert dummy.shape == (1,)


def test_layer_norm_keeps_no_statistics(ctx):
    x = ht.Variable("x")
    y = ht.layer_normalization_op(x, ht.init.ones((2,), name="scale"), ht.init.zeros((2,), name="bias"), eps=3)
    executor = ht.Executor([y], ctx=ctx)
    run(executor, {x: [[100.0, -300.0]]}, training=True)
    assert_close(run(executor, {x: [[1.0, 3.0]]})[0], [[-0.5, 0.5]])
    assert executor.state_dict().keys() == {"scale", "bias"}
