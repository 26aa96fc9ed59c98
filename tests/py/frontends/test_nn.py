"""hetu.nn: names, state dicts, and values against NumPy. test_nn_pytorch.py compares each layer with PyTorch's."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, refused, run, total
from hetu import nn
from operator_table.attention import attention
from operator_table.layers import recurrence
from operator_table.normalization import standardize


class Net(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), ht.relu_op, nn.Flatten())
        self.blocks = nn.ModuleList(nn.Sequential({"fc": nn.Linear(8, 8), "act": nn.Tanh()}) for _ in range(2))
        self.gain = nn.Parameter([2.0])

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return x * self.gain


NET_PARAMETERS = ["gain", "stem.0.weight", "stem.1.weight", "stem.1.bias"]
NET_PARAMETERS += [f"blocks.{number}.fc.{name}" for number in range(2) for name in ("weight", "bias")]


def randomised(module, outputs, ctx, rng):
    """An executor of `outputs`, and the random values that the module has in it."""
    executor = ht.Executor(outputs, ctx=ctx)
    state = {name: rng.uniform(0.1, 0.5, value.shape) for name, value in module.state_dict(executor).items()}
    module.load_state_dict(executor, state)
    return executor, state


def test_variables_are_named_by_their_paths(ctx):
    net = Net()
    executor = ht.Executor([net(ht.Variable("x"))], ctx=ctx)
    assert [name for name, _ in net.named_parameters()] == [node.name for node in net.parameters()] == NET_PARAMETERS
    assert set(executor.state_dict()) == {*NET_PARAMETERS, "stem.1.running_mean", "stem.1.running_var"}
    assert_same_state(net.state_dict(executor), executor.state_dict())
    assert set(net.blocks[1].state_dict(executor)) == {"fc.weight", "fc.bias"}
    assert "\n      fc: Linear(weight=(8, 8), bias=(8,))\n" in repr(net)


def test_looking_at_a_parameter_does_not_fix_its_name():
    layer = nn.Linear(2, 3)
    assert (repr(layer.weight), len(layer.parameters())) == ("<Parameter 'weight' of shape (3, 2)>", 2)
    nn.Sequential({"head": layer})(ht.Variable("x"))
    assert layer.weight.handle.name == "head.weight"


def test_a_layer_may_refer_to_its_model():
    net = Net()
    net.stem.model = net
    assert [node.name for node in net.parameters()] == NET_PARAMETERS


def test_a_tied_weight_is_one_variable_with_two_names(ctx):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    ids = ht.Variable("ids")
    executor = ht.Executor([model(ids)], ctx=ctx)
    assert (len(model.parameters()), list(model.state_dict(executor))) == (1, ["0.weight", "1.weight"])
    table = np.arange(15).reshape(5, 3)
    model.load_state_dict(executor, {"1.weight": table})
    assert_equal(run(executor, {ids: [4, 0]})[0], table[[4, 0]] @ table.T)


def test_two_models_with_the_same_names_keep_their_own_values(ctx):
    x, teacher, student = ht.Variable("x"), nn.Linear(3, 2), nn.Linear(3, 2)
    executor = ht.Executor([teacher(x), student(x)], ctx=ctx)
    before = teacher.state_dict(executor)
    assert not np.array_equal(before["weight"], student.state_dict(executor)["weight"])
    student.load_state_dict(executor, before)
    assert_equal(*run(executor, {x: np.eye(3)}))
    assert_same_state(teacher.state_dict(executor), before)


def test_a_refused_state_dict_changes_nothing(ctx):
    net = Net()
    executor = ht.Executor([net(ht.Variable("x"))], ctx=ctx)
    before = executor.state_dict()
    moved = {name: value + 1 for name, value in before.items()}
    with refused(ValueError, "blocks.1.fc.bias", (1,), (8,)):
        net.load_state_dict(executor, moved | {"blocks.1.fc.bias": [0.0]})
    with refused(ValueError, 'Unexpected: "head.weight"'):
        net.load_state_dict(executor, moved | {"head.weight": [0.0]})
    with refused(ValueError, 'Missing: "stem.0.weight"', "4 more"):
        net.load_state_dict(executor, {"gain": [5.0]})
    with refused(TypeError, "Executor"):
        net.load_state_dict(moved, executor)
    assert_same_state(executor.state_dict(), before)
    net.load_state_dict(executor, {"gain": [5.0], "head.weight": [0.0]}, strict=False)
    assert_same_state(executor.state_dict(), before | {"gain": [5.0]})


def test_calls_of_a_batch_norm_share_its_running_statistics(ctx, optimize, rng, tmp_path):
    norm, x, other = nn.BatchNorm1d(3), ht.Variable("x"), ht.Variable("other")
    groups = {"train": [ht.optim.SGDOptimizer(0).minimize(total(norm(x)))], "test": [norm(other)]}
    executor = ht.Executor(groups, ctx=ctx, optimize=optimize)
    batch = rng.normal(3, 2, (16, 3))
    run(executor, {x: batch}, "train")
    mean, variance = 0.1 * batch.mean(0), 0.9 + 0.1 * batch.var(0, ddof=1)
    for _ in range(2):
        assert_close(run(executor, {other: batch}, "test")[0], (batch - mean) / np.sqrt(variance + 1e-5))
    executor.save(tmp_path)
    assert_close(np.load(tmp_path / "running_var.npy"), variance)


def test_a_batch_norm_trains_once_in_a_run(ctx):
    norm, x = nn.BatchNorm1d(3), ht.Variable("x")
    with refused(ValueError, "running_mean"):
        run(ht.Executor([norm(x), norm(x * 2)], ctx=ctx), {x: np.eye(3)}, training=True)


def test_a_batch_norm_in_the_branch_not_taken_keeps_its_statistics(ctx):
    norm, x, flag = nn.BatchNorm1d(2), ht.Variable("x"), ht.Variable("flag")
    executor = ht.Executor([ht.cond(flag, lambda: norm(x), lambda: x)], ctx=ctx)
    for taken in (0, 1):
        run(executor, {x: np.ones((4, 2)), flag: [taken]}, training=True)
        assert_close(executor.state_dict()["running_mean"], [0.1 * taken] * 2)


def test_running_statistics_must_be_frozen_vectors():
    x, good = ht.init.ones((4, 2)), ht.init.ones((2,), trainable=False)
    for bad in (
        ht.init.ones((2,)),
        good + 1,
        None,
        *(ht.init.ones(shape, trainable=False) for shape in [(3,), (1, 2)]),
    ):
        with refused(ValueError):
            ht.batch_normalization_op(x, good, good, running_mean=good, running_var=bad)


@pytest.mark.parametrize(
    ("layer", "name", "bound"),
    [
        (lambda: nn.Linear(100, 300), "weight", 0.1),
        (lambda: nn.Linear(4, 9000), "bias", 0.5),
        (lambda: nn.Conv2d(8, 100, 5, groups=2), "weight", 0.1),
        (lambda: nn.LSTM(30, 100), "weight_ih_l0", 0.1),
        (lambda: nn.MultiheadAttention(96, 4), "in_proj_weight", 0.125),
    ],
)
def test_initial_values_are_uniform_within_pytorchs_bounds(layer, name, bound, ctx):
    (values,) = run(ht.Executor([getattr(layer(), name)], ctx=ctx, seed=0))
    assert 0.99 * bound < abs(values).max() <= bound * 1.000001
    assert values.std() == pytest.approx(bound / 3**0.5, rel=0.03)


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (lambda: nn.Linear(4, 3), lambda x, weight, bias: x @ weight.T + bias),
        (lambda: nn.Linear(4, 3, bias=False), lambda x, weight: x @ weight.T),
        (
            lambda: nn.Conv2d(6, 3, (5, 4)),
            lambda x, weight, bias: (np.tensordot(x, weight.T, ([3, 2, 1], [0, 1, 2])) + bias)[..., None, None],
        ),
        (lambda: nn.LayerNorm((5, 4)), lambda x, weight, bias: standardize(x, (2, 3), 1e-5) * weight + bias),
        (lambda: nn.RMSNorm(4, 0.5), lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weight),
        (lambda: nn.GroupNorm(1, 6, affine=False), lambda x: standardize(x, (1, 2, 3), 1e-5)),
        (lambda: nn.InstanceNorm2d(6), lambda x: standardize(x, (2, 3), 1e-5)),
        (lambda: nn.MaxPool2d((5, 2)), lambda x: x.reshape(2, 6, 1, 5, 2, 2).max((3, 5))),
        (lambda: nn.Dropout(0.9), lambda x: x),
    ],
)
def test_layer_agrees_with_numpy(layer, reference, ctx, rng):
    module, x, data = layer(), ht.Variable("x"), rng.normal(size=(2, 6, 5, 4))
    executor, state = randomised(module, [module(x)], ctx, rng)
    assert_close(run(executor, {x: data})[0], reference(data, **state))


def test_dropout_takes_the_probability_to_drop(ctx):
    (kept,) = run(ht.Executor([nn.Dropout(0.2)(ht.full_op([10_000], 1))], ctx=ctx, seed=0), training=True)
    assert set(kept) == {0, 1.25}
    assert np.mean(kept == 0) == pytest.approx(0.2, abs=0.02)


def test_the_padding_row_is_zero_in_the_state_dict(ctx):
    table, ids = nn.Embedding(4, 3, padding_idx=-1), ht.Variable("ids")
    executor = ht.Executor([table(ids)], ctx=ctx)
    assert_equal(run(executor, {ids: np.arange(4)})[0], table.state_dict(executor)["weight"])


def test_lstm_takes_any_length(ctx, rng):
    lstm, x = nn.LSTM(3, 5), ht.Variable("x")
    output, (hidden, cell) = lstm(x)
    executor, state = randomised(lstm, [ht.concatenate_op([output, hidden, cell])], ctx, rng)
    for length in (1, 6):
        data = rng.normal(size=(length, 2, 3))
        gates = data @ state["weight_ih_l0"].T + state["bias_ih_l0"] + state["bias_hh_l0"]
        assert_close(run(executor, {x: data})[0], recurrence(gates, state["weight_hh_l0"], "lstm", False))


def test_attention_hides_padded_keys(ctx, rng):
    layer, x, padding = nn.MultiheadAttention(6, 2, batch_first=True), ht.Variable("x"), ht.Variable("padding")
    executor, state = randomised(layer, [layer(x, x, x, padding)[0]], ctx, rng)
    data = rng.normal(size=(1, 5, 6))
    projected = data @ state["in_proj_weight"].T + state["in_proj_bias"]
    q, k, v = projected.reshape(1, 5, 3, 2, 3).transpose(2, 0, 3, 1, 4)
    mixed = attention(q, k[:, :, :3], v[:, :, :3]).swapaxes(1, 2).reshape(1, 5, 6)
    (output,) = run(executor, {x: data, padding: [np.arange(5) >= 3]})
    assert_close(output, mixed @ state["out_proj.weight"].T + state["out_proj.bias"])


def test_reading_a_parameter_s_type_leaves_its_name_open():
    layer, owner = nn.Linear(2, 3), nn.Module()
    assert (layer.weight.dtype, layer.weight.ndim) == (np.float32, 2)
    owner.fc = layer
    assert layer.weight.name == "fc.weight"


def test_attention_takes_floats_or_bools_beside_padding(ctx, rng):
    layer, (x, padding, mask) = nn.MultiheadAttention(4, 2), map(ht.Variable, ("x", "padding", "mask"))
    nodes = [layer(x, x, x, padding, attn_mask=mask)[0], layer(x, x, x, padding, is_causal=True)[0]]
    executor, future = ht.Executor(nodes, ctx=ctx), ~np.tri(3, dtype=bool)
    feeds = {x: rng.normal(size=(3, 1, 4)), padding: [[False, True, False]]}
    assert_close(*run(executor, feeds | {mask: np.where(future, -np.inf, 0)}))
    assert_close(*run(executor, feeds | {mask: future}))
    with refused(TypeError, "bools", or_at=str(nodes[0].handle.site)):
        run(executor, feeds | {mask: future.astype(np.int64)})


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: nn.Linear(0, 3), "in_features"),
        (lambda: nn.Linear(3, 2.5), "out_features"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "in_channels"),
        (lambda: nn.Conv2d(3, 4, 3, padding="same"), "padding"),
        (lambda: nn.Embedding(4, 2, padding_idx=4), "padding_idx"),
        (lambda: nn.Dropout(1.5), "1.5"),
        (lambda: nn.BatchNorm2d(3, momentum=None), "momentum"),
        (lambda: nn.MultiheadAttention(10, 3), "num_heads"),
        (lambda: nn.RNN(2, 2, nonlinearity="gelu"), "tanh"),
        (lambda: nn.LSTM(2, 2)(ht.Variable("x"), ht.Variable("h")), "pair"),
        (lambda: nn.RNN(2, 2)(ht.Variable("x"), ht.init.zeros((2, 1, 2))), "f32[2,1,2]"),
        (lambda: nn.Sequential([nn.ReLU()]), "Sequential"),
        (lambda: nn.Sequential({"forward": nn.ReLU()}), "forward"),
        (lambda: nn.ModuleList()(ht.Variable("x")), "forward"),
        (lambda: nn.Linear(3, 2)(np.ones((1, 3))), "ht.Variable"),
        (lambda: nn.Linear(3, 2)(ht.init.zeros((1, 4))), "f32[1,4]"),
    ],
)
def test_bad_arguments_are_refused(make, word):
    with refused(ValueError, word):
        make()


def test_layers_go_through_a_model_file(ctx, rng, tmp_path):
    lstm, attention, norm = nn.LSTM(3, 4, batch_first=True), nn.MultiheadAttention(4, 2), nn.BatchNorm1d(5)
    x = ht.Variable("x")
    hidden = lstm(x)[0]
    y = norm(attention(hidden, hidden, hidden)[0])
    executor = ht.Executor([y], ctx=ctx)
    run(executor, {x: rng.normal(size=(2, 5, 3))}, training=True)
    executor.export(tmp_path / "model.hetu", [x], [y])
    data = rng.normal(size=(7, 5, 3))
    assert_close(ht.load_model(tmp_path / "model.hetu", ctx)(data)[0], run(executor, {x: data})[0])


@pytest.mark.parametrize(("other", "zeroed"), [(0, True), (-4, True), (1, False), (None, False)])
def test_a_shared_table_loses_only_a_row_that_nobody_reads(other, zeroed, ctx):
    first, second, ids = nn.Embedding(4, 3, padding_idx=0), nn.Embedding(4, 3, padding_idx=other), ht.Variable("ids")
    second.weight = first.weight
    model = nn.Sequential({"first": first, "second": second})
    state = model.state_dict(ht.Executor([first(ids) + second(ids)], ctx=ctx))
    assert_equal(state["first.weight"], state["second.weight"])
    assert state["first.weight"].any(axis=1).tolist() == [not zeroed, True, True, True]


@pytest.mark.parametrize("tied", [False, True])
def test_a_head_outside_any_module_keeps_the_padding_row(tied, ctx):
    table, ids = nn.Embedding(4, 3, padding_idx=0), ht.Variable("ids")
    y = ht.matmul_op(table(ids), table.weight, trans_B=True) if tied else table(ids)
    step = ht.optim.AdamOptimizer().minimize(ht.reduce_sum_op(y * y, [0, 1]))
    executor = ht.Executor({"train": [step, table.weight], "test": [y]}, ctx=ctx)
    run(executor, feeds := {ids: np.arange(4)}, "train")
    (before,), state = run(executor, feeds, "test"), table.state_dict(executor)
    assert state["weight"][0].any() == tied
    table.load_state_dict(executor, state)
    assert_equal(run(executor, feeds, "test")[0], before)


def test_a_tied_table_keeps_its_padding_row(ctx):
    table, head, ids = nn.Embedding(4, 3, padding_idx=0), nn.Linear(3, 4, bias=False), ht.Variable("ids")
    table.weight = head.weight
    model = nn.Sequential({"head": head, "table": table})
    executor = ht.Executor([head(table(ids))], ctx=ctx)
    before = executor.state_dict()
    for module in (model, table):
        module.load_state_dict(executor, module.state_dict(executor))
        assert_same_state(executor.state_dict(), before)


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize(("shape", "wrong"), [((2, 3), (1, 3, 2)), ((2, 3), (2, 4)), ((2, 3, 4), (2, 4, 3))], ids=str)
def test_a_norm_refuses_other_last_axes(norm, shape, wrong, ctx):
    x = ht.Variable("x")
    executor = ht.Executor([norm(shape)(x)], ctx=ctx)
    assert run(executor, {x: np.ones((5, *shape))})[0].shape == (5, *shape)
    with pytest.raises(ht.errors.ShapeError):
        run(executor, {x: np.ones(wrong)})
