"""`Executor.export` and `ht.load_model`."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, refused, run, total
from jobs import rank, run_job
from operator_table import CASES, collectives
from operator_table.case import Sample
from released_models import MODEL_1

CALLBACKS = {"custom_op", "system_init_op", "system_shutdown_op"}
CALLBACKS |= {"decode_and_resize_jpeg_op", "decode_and_crop_and_resize_jpeg_op"}
CALLBACKS |= {case.name for case in collectives.CASES}
SAMPLES = [Sample(case, call) for case in CASES for call in case.calls if case.name not in CALLBACKS]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hetu"


class Classifier:
    def __init__(self):
        self.x, self.y = ht.Variable("x"), ht.Variable("y")
        self.unrelated_dropout = ht.dropout_op(self.x, 0.5)
        self.w1, self.w2 = ht.init.he_normal((6, 8), "w"), ht.init.he_normal((8, 3), "w")
        scale, bias = ht.init.ones((8,), "scale"), ht.init.zeros((8,), "bias")
        self.hidden = ht.relu_op(ht.batch_normalization_op(self.x @ self.w1, scale, bias, momentum=0.1))
        self.logits = ht.dropout_op(self.hidden, 0.8) @ self.w2
        self.loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(self.logits, self.y), [0])

    def batch(self, rng, size=16):
        return {self.x: rng.normal(size=(size, 6)).astype(np.float32), self.y: rng.integers(0, 3, size)}


@pytest.fixture
def trained(ctx, rng):
    net = Classifier()
    executor = ht.Executor([net.loss, ht.optim.AdamOptimizer().minimize(net.loss)], ctx=ctx, seed=1)
    for _ in range(3):
        run(executor, net.batch(rng))
    return net, executor


def round_trip(path, ctx, outputs, feeds):
    """Checks that the loaded model gives the executor's very results."""
    executor = ht.Executor(outputs, ctx=ctx)
    executor.export(path, list(feeds), outputs)
    loaded = ht.load_model(path, ctx)(*feeds.values())
    for actual, expected in zip(loaded, run(executor, feeds), strict=True):
        assert actual.dtype == expected.dtype
        assert_equal(actual, expected)
    return loaded


@pytest.mark.parametrize("case", sorted({str(sample.case) for sample in SAMPLES}))
def test_every_operator_and_its_gradient_survive(case, path, ctx):
    for sample in [sample for sample in SAMPLES if str(sample.case) == case][:6]:
        nodes, feeds = sample.leaves(ctx, np.float32)
        outputs = [sample.build(nodes)]
        if sample.differentiable:
            outputs += ht.gradients(outputs[0], [nodes[position] for position in sample.differentiable])
        round_trip(path, ctx, outputs, feeds)


@pytest.mark.parametrize("size", [1, 5, 300, 0])
def test_runs_at_any_batch_size(trained, size, path, ctx, rng):
    net, executor = trained
    probabilities = ht.softmax_op(net.logits)
    executor.export(path, [net.x], [probabilities, net.hidden])
    feeds = net.batch(rng, size)
    expected = run(executor, feeds, eval_node_list=[probabilities, net.hidden])
    for actual, wanted in zip(ht.load_model(path, ctx)(feeds[net.x]), expected, strict=True):
        assert_equal(actual, wanted)


def test_the_graph_is_pruned_and_cut_at_an_interior_input(trained, path, ctx, rng):
    net, executor = trained
    executor.export(path, net.hidden, net.logits)
    model, hidden = ht.load_model(path, ctx), rng.normal(size=(4, 8))
    weights = executor.state_dict()["w.1"]
    assert list(model.state_dict()) == ["w"]
    assert_close(model(hidden)[0], hidden @ weights)


def test_a_loader_can_be_an_input(path, ctx):
    data = np.arange(12.0).reshape(6, 2)
    batches = ht.dataloader_op([ht.Dataloader(data, 2, "default")])
    executor = ht.Executor([doubled := batches * 2], ctx=ctx)
    with refused(ValueError, "dataloader", "among the inputs"):
        executor.export(path, [], [doubled])
    executor.export(path, [batches], [doubled])
    assert_equal(ht.load_model(path, ctx)(data)[0], data * 2)


def test_threads_share_a_model(trained, path, ctx, rng):
    net, executor = trained
    executor.export(path, [net.x], [net.logits])
    model = ht.load_model(path, ctx)
    inputs = [rng.normal(size=(1 + i % 7, 6)) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, inputs))
    for x, (result,) in zip(inputs, results, strict=True):
        assert_equal(result, model(x)[0])


OPTIMIZERS = {
    "sgd": lambda: ht.optim.SGDOptimizer(ht.lr.StepScheduler(0.1, 2, 0.5), l2reg=0.01),
    "momentum": lambda: ht.optim.MomentumOptimizer(ht.lr.MultiStepScheduler(0.1, [1, 4, 5]), nesterov=True),
    "adagrad": lambda: ht.optim.AdaGradOptimizer(ht.lr.ExponentialScheduler(0.1), 0.1),
    "row_wise": lambda: ht.optim.RowWiseAdaGradOptimizer(0.1),
    "adam": lambda: ht.optim.AdamOptimizer(ht.lr.ReduceOnPlateauScheduler(0.1, patience=1)),
    "adamw": lambda: ht.optim.AdamWOptimizer(ht.lr.CosineScheduler(0.1, 10, 2)),
}


@pytest.mark.parametrize("with_options", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_goes_on_bit_for_bit(name, with_options, path, cpu, rng):
    net, optimizer, own_rate = Classifier(), OPTIMIZERS[name](), ht.lr.ExponentialScheduler(0.05)
    groups = [ht.optim.ParameterGroup([net.w1], own_rate), ht.optim.ParameterGroup([net.w2], lr_scale=2, l2reg=0.1)]
    train = optimizer.minimize(
        net.loss, **({"clip_norm": 0.5, "accumulate": 2, "groups": groups} if with_options else {})
    )
    outputs = [net.loss, train, train.grad_norm]
    executor = ht.Executor({"default": outputs, "other": [net.unrelated_dropout]}, ctx=cpu)

    def step(feeds, metric):
        loss, _, norm = run(executor, feeds)
        optimizer.lr_sched.step(*[metric] * (name == "adam"))
        own_rate.step()
        return loss, norm

    for metric in range(3):
        step(net.batch(rng), metric)
    executor.export(path, [net.x, net.y], outputs)
    for first in (3, 6):
        model = ht.load_model(path, cpu)
        for metric in range(first, first + 3):
            feeds = net.batch(rng)
            assert_equal(model.train(*feeds.values()), step(feeds, metric))
            model.step_schedules(metric)
            assert model.learning_rate == optimizer.learning_rate
        model(*feeds.values())
        assert_same_state(model.state_dict(), executor.state_dict())
        model.save(path)


def test_branches_and_loops(path, ctx):
    x, limit, w = ht.Variable("x"), ht.Variable("limit"), ht.Variable("w", value=[2.0, 3.0])

    def inner():
        return ht.cond(ht.greater_op(total(x), 5), lambda: x * w, lambda: x + ht.Variable("inside", value=[1.0]))

    _, chosen = ht.cond(ht.greater_op(total(x), 0), lambda: [ht.exp_op(x), inner()], lambda: [x, -x * w])

    def body(count, value):
        twice = ht.while_loop(lambda i, _: ht.less_op(i, 2), lambda i, v: [i + 1, v * w], [0, value])[1]
        return [count + 1, ht.cond(ht.equal_op(count, 1), lambda: twice + x, lambda: twice)]

    looped = ht.while_loop(lambda count, _: ht.less_op(count, limit), body, [0, chosen])[1]
    outputs = [looped, *ht.gradients(chosen, [w])]
    results = [round_trip(path, ctx, outputs, {x: [value, 1.0], limit: [2]})[0] for value in (9, 1, -4)]
    assert_equal(results, [[297, 244], [33, 163], [124, -242]])


def test_what_cannot_be_exported_leaves_the_old_file(trained, path):
    net, executor = trained
    executor.export(path, [net.x], [net.logits])
    before = path.read_bytes()

    class Schedule:
        def get(self):
            return 0.1

    train = ht.optim.SGDOptimizer(Schedule()).minimize(net.loss)
    with refused(ValueError, "callback"):
        executor.export(path, [net.x], [ht.custom_op(np.tanh, net.logits)])
    with refused(ValueError, "schedule", "callback"):
        ht.Executor([train]).export(path, [net.x, net.y], [train])
    with refused(ValueError, '"y"', "among the inputs"):
        executor.export(path, [net.x], [net.loss])
    with refused(ValueError, '"stranger"', "none of the executor's groups"):
        executor.export(path, [net.x], [net.logits * ht.init.ones((3,), "stranger")])
    with refused(ValueError, "twice"):
        executor.export(path, [net.x, net.x], [net.logits])
    with refused(ValueError, "no outputs"):
        executor.export(path, [net.x], [])
    with refused(OSError, "absent"):
        executor.export(path.parent / "absent" / "model", [net.x], [net.logits])
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_the_first_version_still_opens_and_trains(path, ctx):
    path.write_bytes(MODEL_1)
    model, batch = ht.load_model(path, ctx), ([[1.0, 2], [3, -1], [0, 1]], [[1.0, 0], [0, 1], [1, 1]])
    assert_close(np.ravel(model(*batch)), [1.32634985, 10.6107988])
    losses = [model.train(*batch)[0]]
    model.step_schedules()
    losses += [model.train(*batch)[0], model.train(*batch)[0]]
    assert_close(np.ravel(losses), [1.39922619, 1.10579526, 1.18240321])


def test_operators_keep_their_released_names():
    """Renaming an operator or an attribute would strand the files that exist."""
    for line in (Path(__file__).parents[1] / "released_operators.txt").read_text().splitlines():
        operator, *attributes = re.findall(r"\w+", line)
        if operator not in ("input", "variable", "arange") and not operator.startswith("onnx_"):
            assert set(attributes) <= set(re.findall(r"(\w+):", ht._core.operator_signature(operator))), line


def test_weights_travel_through_the_safetensors_library(trained, path):
    _, executor = trained
    state = executor.state_dict()
    executor.save_checkpoint(path)
    assert_same_state({name: array for name, array in load_file(path).items() if name in state}, state)
    save_file({name: array.astype(np.float16) for name, array in state.items()}, path)
    executor.load_state_dict(load_file(path))
    assert_same_state(executor.state_dict(), {name: array.astype(np.float16) for name, array in state.items()})


def test_bfloat16_weights_from_pytorch(trained, path):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    library, (_, executor) = pytest.importorskip("safetensors.torch"), trained
    executor.save_checkpoint(path)
    rounded = {name: library.load_file(path)[name].to(torch.bfloat16) for name in executor.state_dict()}
    library.save_file(rounded, path)
    executor.load_state_dict(library.load_file(path))
    assert_same_state(executor.state_dict(), {name: tensor.float().numpy() for name, tensor in rounded.items()})


def export_from_two_stages(folder):
    with ht.context(ht.cpu(0)):
        x = ht.Variable("x")
        hidden = ht.tanh_op(x @ ht.init.he_normal((3, 4), "first"))
    with ht.context(ht.cpu(1)):
        y = hidden @ ht.init.he_normal((4, 2), "second")
        train = ht.optim.AdamOptimizer().minimize(y)
    executor, feeds = ht.Executor([y, train]), {x: np.eye(3)}
    run(executor, feeds)
    executor.export(folder / f"{rank()}.hetu", [x], [y, train])
    return [run(executor, feeds)[0] for _ in range(2)]


def test_a_job_exports_what_its_workers_divide(tmp_path, cpu):
    expected = run_job(export_from_two_stages, tmp_path, workers=2).values[1]
    for worker in range(2):
        model = ht.load_model(tmp_path / f"{worker}.hetu", cpu)
        assert_close([model.train(np.eye(3))[0] for _ in range(2)], expected)


def test_a_long_chain(path, ctx):
    x = y = ht.Variable("x")
    for _ in range(20_000):
        y = y + 1
    ht.Executor([y], ctx=ctx).export(path, x, y)
    assert_equal(ht.load_model(path, ctx)([0.0])[0], [20_000])


def test_bad_calls(trained, path, ctx):
    net, executor = trained
    executor.export(path, [net.x], [net.logits])
    model = ht.load_model(path, ctx)
    assert (model.input_names, model.has_optimizer) == (["x"], False)
    with refused(ValueError, "takes 1 inputs", '"x"', "got 2"):
        model(np.ones((1, 6)), np.ones(1))
    with refused(ValueError, "cannot multiply", "model.hetu"):
        model(np.ones((1, 7)))
    with refused(ValueError, "no optimizer"):
        model.train(np.ones((2, 6)))
    assert model(np.ones((1, 6)))[0].shape == (1, 3)
