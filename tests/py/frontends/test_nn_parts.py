"""What a module holds, and how its parts are named, copied, frozen and kept in inference mode."""

import copy
import functools

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, refused, run, total
from hetu import nn


class Holding(nn.Module):
    def __init__(self, hold, unpack):
        self.hidden, self.unpack = hold([nn.Linear(2, 2, bias=False) for _ in range(2)]), unpack

    def forward(self, x):
        return sum(layer(x) for layer in self.unpack(self.hidden))


def call(layer, x):
    return layer(x)


HOLDERS = {
    "list": (list, list, ["0", "1"]),
    "tuple": (tuple, list, ["0", "1"]),
    "dict": (lambda layers: dict(zip("ab", layers, strict=True)), dict.values, ["a", "b"]),
    "nested": (lambda layers: [{"a": layers}], lambda held: held[0]["a"], ["0.a.0", "0.a.1"]),
    "methods": (lambda layers: [layer.forward for layer in layers], list, ["0", "1"]),
    "partial": (lambda layers: [functools.partial(call, layer) for layer in layers], list, ["0.0", "1.0"]),
    "closure": (lambda layers: lambda: layers, lambda held: held(), ["layers.0", "layers.1"]),
}


@pytest.mark.parametrize(("hold", "unpack", "paths"), HOLDERS.values(), ids=HOLDERS)
def test_layers_in_plain_containers_count(hold, unpack, paths, ctx):
    model = Holding(hold, unpack)
    executor = ht.Executor([model(ht.Variable("x"))], ctx=ctx)
    assert [name for name, _ in model.named_parameters()] == [f"hidden.{path}.weight" for path in paths]
    assert_same_state(model.state_dict(executor), executor.state_dict())


def test_appended_items_count_and_aliases_and_results_do_not():
    class Net(nn.Module):
        def __init__(self):
            self.gains, self.fc = [], nn.Linear(2, 2, bias=False)
            self.gains.append(nn.Parameter([1.0]))
            self.all = [self.fc, self]

        def forward(self, x):
            self.last = self.fc(x) * self.gains[0]
            return self.last

    model = Net()
    assert model.gains[0].name == "gains.0"
    model(ht.init.ones((1, 2)))
    assert [name for name, _ in model.named_parameters()] == ["fc.weight", "gains.0"]
    with refused(ValueError, "set of layers"):
        model.more = {nn.ReLU()}


class Adapted(nn.Module):
    def __init__(self, base):
        self.base, self.weight = base, nn.Parameter(ht.init.zeros((2, 2)))

    def forward(self, x):
        return self.base(x) + x @ self.weight


def test_names_follow_a_layer_into_its_wrapper_or_its_new_model(ctx):
    old = nn.Sequential({"body": nn.Linear(2, 2, bias=False), "head": nn.Linear(2, 2, bias=False)})
    old.head = Adapted(old.head)
    assert old.head.base.weight.name == "head.base.weight"
    model = nn.Sequential(old.body, old.head)
    executor = ht.Executor([model(ht.Variable("x"))], ctx=ctx)
    assert set(executor.state_dict()) == set(model.state_dict(executor)) == {"0.weight", "1.weight", "1.base.weight"}


@pytest.mark.parametrize("wrap", [lambda weight: ht.dispatch(weight, (1, 1)), lambda weight: weight * np.tri(2)])
def test_a_wrapped_weight_is_trained_named_and_copied(wrap, ctx):
    layer, x = nn.Linear(2, 2, bias=False), ht.Variable("x")
    layer.weight = wrap(layer.weight)
    model = nn.Sequential(layer, copy.deepcopy(layer))
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(model(x)), model.parameters())], ctx=ctx)
    before = model.state_dict(executor)
    assert set(executor.state_dict()) == set(before) == {"0.weight", "1.weight"}
    run(executor, {x: np.ones((1, 2))})
    assert all((value != before[name]).any() for name, value in model.state_dict(executor).items())


@pytest.mark.parametrize("called", [False, True])
def test_a_copy_starts_alike_and_has_weights_and_ties_of_its_own(called, ctx):
    model, ids = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5)), ht.Variable("ids")
    model[2].weight = model[0].weight
    model.gain = ht.init.random_normal((1,), name="gain")
    if called:
        model(ids)
    both = nn.Sequential({"online": model, "target": copy.deepcopy(model).eval()})
    assert both.target[2].weight is both.target[0].weight is not model[0].weight
    losses = [total(ht.square_op(net(ids))) * net.gain for net in both]
    executor = ht.Executor([losses[1], ht.optim.SGDOptimizer(0.1).minimize(losses[0])], ctx=ctx)
    before = model.state_dict(executor)
    run(executor, {ids: [0, 1, 4]})
    assert_same_state(both.target.state_dict(executor), before)
    assert (model.state_dict(executor)["0.weight"] != before["0.weight"]).any()
    assert both.target[0].weight.name == "target.0.weight"


def test_a_copy_would_not_follow_into_a_closure():
    with refused(ValueError, "hidden.layers.0", "functools.partial"):
        copy.deepcopy(Holding(*HOLDERS["closure"][:2]))
    model = Holding(*HOLDERS["partial"][:2])
    assert not set(copy.deepcopy(model).parameters()) & set(model.parameters())


def test_the_state_of_a_module_is_in_the_executor_that_has_it(ctx):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), ht.Variable("x")
    hidden = model[0](x)
    other = ht.Executor([hidden], ctx=ctx)
    with refused(ValueError, 'no "weight"'):
        model[1].state_dict(other)
    with refused(ValueError, 'no "weight"'):
        model[1].load_state_dict(other, {"bias": [0, 0]}, strict=False)
    trainer = ht.Executor([ht.optim.SGDOptimizer().minimize(total(model[1](hidden)))], ctx=ctx)
    model.load_state_dict(other, model.state_dict(trainer))
    assert_same_state(model.state_dict(other), model.state_dict(trainer))


def test_loads_that_would_lose_a_value_are_refused(ctx):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    executor = ht.Executor([model(ht.Variable("x"))], ctx=ctx)
    model.load_state_dict(executor, {"0.weight": [[3.0]], "1.weight": [[3.0]]})
    with refused(ValueError, '"0.weight" and "1.weight"', "tied"):
        model.load_state_dict(executor, {"0.weight": [[1.0]], "1.weight": [[2.0]]})
    with refused(ValueError, "no name", '"model.0.weight"'):
        model.load_state_dict(executor, {"model.0.weight": [[1.0]]}, strict=False)
    assert_equal(executor.state_dict()["0.weight"], [[3]])


def test_a_part_in_eval_mode_trains_as_pytorch_s(ctx, optimize, rng, tmp_path):
    torch = pytest.importorskip("torch")

    def build(k):
        body = k.Sequential(k.Linear(3, 4), k.BatchNorm1d(4), k.Dropout(0.5), k.BatchNorm1d(4)).eval()
        body[3].train()
        return k.Sequential(body, k.Linear(4, 1))

    ours, theirs, x, batch = build(nn), build(torch.nn), ht.Variable("x"), rng.normal(2, 1, (8, 3)).astype("f")
    loss = total(ht.square_op(ours(x)))
    step = ht.optim.SGDOptimizer(0.01).minimize(loss)
    executor = ht.Executor([loss, step], ctx=ctx, optimize=optimize)
    ours.load_state_dict(executor, theirs.state_dict())
    executor.export(tmp_path / "model.hetu", [x], [loss, step])
    loaded, optimizer = ht.load_model(tmp_path / "model.hetu", ctx), torch.optim.SGD(theirs.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        (expected := theirs(torch.tensor(batch)).square().sum()).backward()
        optimizer.step()
        for value in (run(executor, {x: batch})[0], loaded.train(batch)[0]):
            assert float(value[0]) == pytest.approx(expected.item(), rel=1e-4)
    for name, value in ours.state_dict(executor).items():
        assert_close(value, theirs.state_dict()[name], 1e-4)
    with refused(AttributeError, "has been called", "eval_mode"):
        ours.eval()


class Noisy(nn.Module):
    def __init__(self):
        self.dropout = nn.Dropout()

    def shift(self):
        return 1 if self.training else 0

    def forward(self, x):
        return self.dropout(x) + self.shift()


def test_forward_cannot_read_the_mode_of_a_run(ctx):
    x = ht.full_op([1], 0)
    for build in (lambda: Noisy()(x), lambda: nn.Sequential(Noisy()).train()(x), Noisy().shift):
        with refused(AttributeError, "Noisy.training", "nn.Dropout"):
            build()
    with ht.eval_mode():
        inside = Noisy()(x)
    assert_equal(run(ht.Executor([Noisy().eval()(x), inside], ctx=ctx)), [[0], [0]])
    assert Noisy().training


def test_a_subclass_flips_a_flag_of_its_own(ctx):
    model, x, outputs = Noisy(), ht.full_op([64], 1), []
    for flag in (False, True, False):
        model.training = flag
        outputs.append(model(x))
    executor = ht.Executor(outputs, ctx=ctx, seed=0)
    assert [set(value) for value in run(executor)] == [{1}, {2}, {1}]
    assert [set(value) for value in run(executor, training=True)] == [{0, 2}, {1, 3}, {0, 2}]


def test_classic_operators_in_eval_mode(ctx, rng):
    x, scale, bias = ht.Variable("x"), ht.init.ones((2,)), ht.init.zeros((2,))
    with ht.eval_mode():
        norm, dropped = ht.batch_normalization_op(x, scale, bias), ht.dropout_op(x, 0.5)
        nodes = [norm, dropped, ht.dropout2d_op(x, 0.5), ht.attention_op(x, x, x, keep_prob=0.5), nn.Dropout()(x)]
        with ht.eval_mode(False):
            exception = ht.dropout_op(x, 0.5)
    gradients = ht.batch_normalization_gradient_op(x, x, scale, norm, 0.01)
    nodes += [ht.dropout_gradient_op(x, 0.5, dropped), ht.batch_normalization_gradient_of_data_op(gradients, x)]
    executor, feeds = ht.Executor([exception, *nodes], ctx=ctx, seed=0), {x: rng.normal(size=(3, 2, 4, 4))}
    before, training = executor.state_dict(), run(executor, feeds, training=True)
    assert (training[0] == 0).any()
    for value, expected in zip(training[1:], run(executor, feeds)[1:], strict=True):
        assert_close(value, expected)
    assert_same_state(executor.state_dict(), before)


def test_a_file_loads_by_its_path(ctx, tmp_path):
    save_file = pytest.importorskip("safetensors.torch").save_file
    torch = pytest.importorskip("torch")
    save_file({"weight": torch.tensor([[1.5, -2]], dtype=torch.bfloat16), "more": torch.ones(1)}, tmp_path / "weights")
    layer = nn.Linear(2, 1)
    executor = ht.Executor([layer(ht.Variable("x"))], ctx=ctx)
    assert layer.load_state_dict(executor, tmp_path / "weights", strict=False) == (["bias"], ["more"])
    assert_equal(layer.state_dict(executor)["weight"], [[1.5, -2]])
