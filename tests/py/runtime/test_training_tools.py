"""AdamW, row-wise AdaGrad, groups of parameters, clipping, accumulation and the cosine schedule."""

import math

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, refused, run, total

ROWS, WIDTH, BATCH = 9, 3, 6
OPTIMIZERS = ["SGD", "Momentum", "AdaGrad", "RowWiseAdaGrad", "Adam", "AdamW"]
Group = ht.optim.ParameterGroup


def optimizer(name, rate=0.1, **options):
    return getattr(ht.optim, f"{name}Optimizer")(rate, **options)


class Model:
    """A table, whose gradient is row-sparse, then a weight and a bias."""

    def __init__(self):
        rng = np.random.default_rng(1)
        shapes = {"table": (ROWS, WIDTH), "weight": (WIDTH, 2), "bias": (2,)}
        self.start = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        self.table, self.weight, self.bias = (ht.Variable(name, value=value) for name, value in self.start.items())
        self.ids, self.targets = ht.Variable("ids"), ht.Variable("targets")
        errors = ht.embedding_lookup_op(self.table, self.ids) @ self.weight + self.bias - self.targets
        self.loss = ht.reduce_mean_op(errors * errors, [0, 1])

    def feeds(self, *numbers):
        """Those batches as one. Ids repeat, and the last row is never used."""
        rngs = [np.random.default_rng(number) for number in numbers]
        return {
            self.ids: np.concatenate([rng.integers(ROWS - 1, size=BATCH) for rng in rngs]),
            self.targets: np.concatenate([rng.normal(size=(BATCH, 2)) for rng in rngs]),
        }

    def gradients(self, values, number):
        ids, targets = self.feeds(number).values()
        errors = (values["table"][ids] @ values["weight"] + values["bias"] - targets) / BATCH
        table = np.zeros((ROWS, WIDTH))
        np.add.at(table, ids, errors @ values["weight"].T)
        return {"table": table, "weight": values["table"][ids].T @ errors, "bias": errors.sum(0)}

    def trained(self, nodes, ctx, batches=(0, 1, 2), **options):
        executor = ht.Executor(nodes, ctx=ctx, **options)
        for numbers in batches:
            run(executor, self.feeds(*np.atleast_1d(numbers)))
        return executor.state_dict()


@pytest.fixture
def model():
    return Model()


def assert_close_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name])


def norm_of(gradients):
    return math.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))


def test_adamw_decays_what_it_moves(model, ctx, optimize):
    decayed, plain = (
        model.trained([optimizer("AdamW", weight_decay=decay).minimize(model.loss)], ctx, [0], optimize=optimize)
        for decay in (0.5, 0)
    )
    assert_same_state(plain, model.trained([optimizer("Adam").minimize(model.loss)], ctx, [0], optimize=optimize))
    for name, start in model.start.items():
        assert_close(decayed[name], plain[name] - 0.05 * start * (plain[name] != start))
    assert_equal(decayed["table"][-1], model.start["table"][-1])


def test_row_wise_adagrad(model, ctx, optimize):
    values = {name: value.astype(np.float64) for name, value in model.start.items()}
    squares = dict.fromkeys(values, 0.25)
    for number in range(3):
        for name, gradient in model.gradients(values, number).items():
            squares[name] = squares[name] + (gradient**2).mean(axis=tuple(range(1, gradient.ndim)), keepdims=True)
            values[name] -= 0.1 * gradient / (np.sqrt(squares[name]) + 0.01)
    train = optimizer("RowWiseAdaGrad", initial_accumulator_value=0.25, eps=0.01).minimize(model.loss)
    assert_close_state(model.trained([train], ctx, optimize=optimize), values)


@pytest.mark.parametrize("limit", [0.3, 1000])
def test_clipping_scales_all_gradients_alike(model, ctx, optimize, limit):
    train = optimizer("SGD").minimize(model.loss, clip_norm=limit)
    executor = ht.Executor([train.grad_norm, train], ctx=ctx, optimize=optimize)
    norm, _ = run(executor, model.feeds(0))
    gradients = model.gradients(model.start, 0)
    assert 0.3 < norm_of(gradients) < 1000
    assert_close(norm, [norm_of(gradients)])
    rate = 0.1 * min(1, limit / norm_of(gradients))
    assert_close_state(executor.state_dict(), {name: model.start[name] - rate * gradients[name] for name in gradients})


def test_clipping_a_zero_gradient_changes_nothing(model, ctx):
    assert_same_state(model.trained([optimizer("SGD").minimize(model.loss * 0, clip_norm=1)], ctx), model.start)


def test_the_norm_needs_no_step(model, ctx):
    (norm,) = evaluate([optimizer("SGD").minimize(model.loss).grad_norm], ctx, model.feeds(0))
    assert_close(norm, [norm_of(model.gradients(model.start, 0))])


@pytest.mark.parametrize("clip_norm", [None, 0.5])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_accumulation_equals_a_larger_batch(model, ctx, name, clip_norm):
    def train(**options):
        return [optimizer(name, l2reg=0.1).minimize(model.loss, clip_norm=clip_norm, **options)]

    assert_same_state(model.trained(train(accumulate=3), ctx, [0, 1]), model.start)
    whole = model.trained(train(), ctx, [(0, 1), (2, 3), (4, 5)])
    assert_close_state(model.trained(train(accumulate=2), ctx, range(7)), whole)


def test_the_norm_of_an_accumulated_step_is_of_the_mean_so_far(model, ctx):
    train = optimizer("SGD").minimize(model.loss, accumulate=2)
    executor = ht.Executor([train, train.grad_norm], ctx=ctx)
    first, second = (model.gradients(model.start, number) for number in (0, 1))
    assert_close(run(executor, model.feeds(0))[1], [norm_of(first)])
    assert_close(run(executor, model.feeds(1))[1], [norm_of({name: first[name] + second[name] for name in first}) / 2])


def test_groups_equal_optimizers_of_their_own(model, ctx, optimize):
    groups = [Group([model.table], learning_rate=0.3, weight_decay=0), Group([model.bias], lr_scale=0.5, l2reg=0.2)]
    together = optimizer("AdamW", weight_decay=0.4).minimize(model.loss, groups=groups)
    apart = [
        optimizer("Adam", 0.3).minimize(model.loss, [model.table]),
        optimizer("AdamW", weight_decay=0.4).minimize(model.loss, [model.weight]),
        optimizer("AdamW", 0.05, weight_decay=0.4, l2reg=0.2).minimize(model.loss, [model.bias]),
    ]
    assert_close_state(model.trained([together], ctx, optimize=optimize), model.trained(apart, ctx))


def test_a_checkpoint_holds_half_a_step_and_a_groups_schedule(ctx, tmp_path):
    def job():
        model, schedule = Model(), ht.lr.CosineScheduler(0.2, 8, warmup_steps=2)
        train = optimizer("AdamW").minimize(model.loss, None, 0.5, 2, [Group([model.table], schedule)])
        executor = ht.Executor([train], ctx=ctx)

        def steps(numbers):
            for number in numbers:
                run(executor, model.feeds(number))
                schedule.step()
            return executor.state_dict()

        return executor, steps

    (first, first_steps), (second, second_steps) = job(), job()
    first_steps(range(3))
    first.save_checkpoint(tmp_path / "state")
    second.load_checkpoint(tmp_path / "state")
    assert_same_state(second_steps(range(3, 6)), first_steps(range(3, 6)))


@pytest.mark.parametrize("options", [{}, {"amp": "fp16"}, {"numerics": "flex16"}], ids=str)
def test_optimizers_share_one_backward_pass(ctx, options):
    x = ht.Variable("x")
    weights = [ht.init.random_normal((8, 8), name=f"w{layer}") for layer in range(4)]
    y = x
    for weight in weights:
        y = ht.tanh_op(y @ weight)
    loss = total(y)

    def flops(*lists):
        nodes = [optimizer(name).minimize(loss, part) for name, part in zip(OPTIMIZERS, lists, strict=False)]
        return ht.Executor(nodes, ctx=ctx, **options).explain(feed_dict={x: np.ones((5, 8))}).flops

    assert flops(weights[::2], weights[1::2]) == flops(weights) == (4 + 4 + 3) * 2 * 5 * 8 * 8


def test_arguments_are_attributes():
    momentum, adamw = ht.optim.MomentumOptimizer(0.1, 0.8, True, 0.25), ht.optim.AdamWOptimizer(beta2=0.5)
    assert (momentum.momentum, momentum.l2reg) == (0.8, 0.25)
    assert momentum.nesterov is True
    assert (adamw.beta1, adamw.beta2, adamw.epsilon, adamw.weight_decay) == (0.9, 0.5, 1e-7, 0.01)
    assert (ht.optim.AdaGradOptimizer(1, 2, 3).initial_accumulator_value, ht.optim.AdaGradOptimizer().eps) == (2, 1e-7)


def test_bad_options_are_refused(model):
    minimize = optimizer("SGD").minimize
    for limit in (0, -1, math.nan):
        with refused(ValueError, "clip_norm"):
            minimize(model.loss, clip_norm=limit)
    with refused(ValueError, "accumulate"):
        minimize(model.loss, accumulate=0)
    with refused(TypeError, "accumulate"):
        minimize(model.loss, accumulate=1.5)
    with refused(ValueError, "bias", "no other group"):
        minimize(model.loss, groups=[Group([model.bias]), Group([model.bias])])
    with refused(ValueError, "bias", "among the variables"):
        minimize(model.loss, [model.weight], groups=[Group([model.bias])])
    with refused(ValueError, "lr_scale"):
        minimize(model.loss, groups=[Group([model.bias], lr_scale=-1)])
    with refused(TypeError, "ParameterGroup"):
        minimize(model.loss, groups=[model.bias])
    with refused(ValueError, "weight_decay"):
        ht.optim.AdamWOptimizer(weight_decay=-1)
    with refused(ValueError, "total_steps"):
        ht.lr.CosineScheduler(0.1, 5, warmup_steps=5)


def test_cosine_schedule():
    schedule = ht.lr.CosineScheduler(1.0, 6, warmup_steps=2, ending=0.2)
    assert schedule.get() == 0.5
    wave = [0.6 + 0.4 * math.cos(math.pi * quarter / 4) for quarter in range(5)]
    assert [schedule.step() for _ in range(9)] == pytest.approx([0.5, 1, *wave, 0.2, 0.2])


def test_a_cosine_schedule_goes_on_from_an_assigned_rate():
    schedule = ht.lr.CosineScheduler(1.0, 2)
    schedule.learning_rate = 0.5
    assert [schedule.step() for _ in range(4)] == pytest.approx([0.5, 0.25, 0, 0])


def test_a_whole_recipe_matches_pytorch(ctx, rng):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    starts, batches = [rng.normal(size=(4, 3)), rng.normal(size=3)], rng.normal(size=(12, 5, 4))
    weight, bias = (ht.Variable(name, value=value, dtype=np.float64) for name, value in zip("wb", starts, strict=True))
    x = ht.Variable("x", dtype=np.float64)
    schedule = ht.lr.CosineScheduler(0.1, 6, ending=0.01)
    train = ht.optim.AdamWOptimizer(schedule, weight_decay=0.1).minimize(
        total(ht.tanh_op(x @ weight + bias)), clip_norm=4, accumulate=2, groups=[Group([bias], weight_decay=0)]
    )
    executor = ht.Executor([train.grad_norm, train], ctx=ctx)

    w, b = (torch.tensor(value, requires_grad=True) for value in starts)
    theirs = torch.optim.AdamW([{"params": [w]}, {"params": [b], "weight_decay": 0}], 0.1, eps=1e-7, weight_decay=0.1)
    their_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 6, eta_min=0.01)
    for pair in batches.reshape(6, 2, 5, 4):
        theirs.zero_grad()
        for batch in pair:
            norm, _ = run(executor, {x: batch})
            (torch.tanh(torch.tensor(batch) @ w + b).sum() / 2).backward()
        # PyTorch adds 1e-6 to the norm that it divides by.
        assert_close(norm, [torch.nn.utils.clip_grad_norm_([w, b], 4).item()], 1e-6)
        theirs.step()
        their_schedule.step()
        schedule.step()
    assert_close(executor.state_dict()["w"], w.detach(), 1e-6)
    assert_close(executor.state_dict()["b"], b.detach(), 1e-6)
