"""Every public attribute that can be assigned acts or raises, and so does a misspelt one."""

import enum
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, refused, run, total
from hetu import metrics, nn, static
from static_fixtures import fresh_programs  # noqa: F401

STATELESS = {"HetuBackend", "Schedule"}
FLAGS = "requires_grad", "trainable", "persistable", "stop_gradient", "training"


def public_classes():
    names = [module.name for module in pkgutil.walk_packages(ht.__path__, "hetu.") if "._" not in module.name]
    classes = set()
    for module in map(importlib.import_module, ["hetu", *names]):
        for name, item in inspect.getmembers(module, inspect.isclass):
            is_offered = hasattr(module, "__path__") or item.__module__ == module.__name__
            if name in getattr(module, "__all__", [name] * is_offered) and not name.startswith("_"):
                classes.add(item)
    return [kind for kind in classes if kind.__module__.startswith("hetu.")]


def test_every_public_class_checks_its_assignments():
    def checks(kind):
        is_closed = not kind.__dictoffset__ or issubclass(kind, BaseException | enum.Enum | str)
        return is_closed or kind.__setattr__ is not object.__setattr__

    assert {kind.__name__ for kind in public_classes() if not checks(kind)} == STATELESS


def executor_of_a_weight():
    return ht.Executor([ht.optim.SGDOptimizer().minimize(total(ht.init.ones((2,))))])


def loaded_model(folder):
    x = ht.Variable("x")
    ht.Executor([y := x * ht.init.ones((1,))]).export(folder / "model.hetu", [x], [y])
    return ht.load_model(folder / "model.hetu")


def tokenizer(folder):
    (folder / "vocab.txt").write_text("[UNK]\n")
    return ht.BertTokenizer(folder / "vocab.txt")


# Each with the names that it takes. The tests below, or those of its subject, show that these act.
OBJECTS = {
    "node": (lambda _: ht.Variable("x") + 1, ""),
    "feed": (lambda _: ht.Variable("x"), ""),
    "variable": (lambda _: ht.init.ones((2,)), "requires_grad trainable"),
    "parameter": (lambda _: nn.Parameter([1.0]), "requires_grad trainable"),
    "training node": (lambda _: executor_of_a_weight().eval_node_dict["default"][0], ""),
    "executor": (lambda _: executor_of_a_weight(), ""),
    "config": (lambda _: executor_of_a_weight().config, ""),
    "checkpoints": (lambda folder: ht.Checkpoints(executor_of_a_weight(), folder, on_sigterm=False), ""),
    "model": (loaded_model, ""),
    "loader": (lambda _: ht.Dataloader(np.arange(9), 2), ""),
    "loader node": (lambda _: ht.dataloader_op([ht.Dataloader(np.arange(9), 2)]), ""),
    "iterable node": (lambda _: ht.iterable_op([[1.0]]), ""),
    "array": (lambda _: ht.array([1]), "handle"),
    "slices": (lambda _: ht.IndexedSlices(), "dense_shape indices values"),
    "sparse": (lambda _: ht.sparse_array([1], ([0], [0]), (1, 1)), "col data ncol nrow row"),
    "device": (lambda _: ht.cpu(0), ""),
    "devices": (lambda _: ht.DeviceGroup([ht.cpu(0)]), ""),
    "precision": (lambda _: ht.MixedPrecision("bf16"), ""),
    "auc": (lambda _: metrics.StreamingAUC(), ""),
    "ndcg": (lambda _: metrics.NDCG(), ""),
    "tokenizer": (tokenizer, "max_len"),
    "program": (lambda _: static.Program(), "random_seed"),
    "block": (lambda _: static.Program().global_block(), ""),
    "operator": (lambda _: (static.data("x", [1]) + 1).op, ""),
    "static variable": (lambda _: static.data("x", [1]) + 1, "persistable stop_gradient"),
    "static parameter": (
        lambda _: static.create_parameter([1], "float32"),
        "do_model_average learning_rate need_clip persistable regularizer requires_grad stop_gradient trainable",
    ),
    "static executor": (lambda _: static.Executor(), ""),
    "scope": (lambda _: static.Scope(), ""),
    "scope entry": (lambda _: static.Scope().var("x"), ""),
    "compiled program": (lambda _: static.CompiledProgram(static.Program()), "build_strategy program"),
    "ipu strategy": (lambda _: static.IpuStrategy(), ""),
    "average": (lambda _: static.ExponentialMovingAverage(), ""),
}


def taken_by(make):
    """The names that take a value other than their own."""

    def takes(name):
        with static.program_guard(static.Program(), static.Program()):
            subject = make()
        if callable(getattr(type(subject), name, None)):
            return False
        old = getattr(subject, name, None) if name in FLAGS else vars(subject).get(name)
        try:
            setattr(subject, name, (not old) if isinstance(old, bool) else 0.25)
        except (AttributeError, ht.HetuError):
            return False
        return True

    return [name for name in [*dir(make()), "misspelt"] if not name.startswith("_") and takes(name)]


@pytest.mark.parametrize(("make", "names"), OBJECTS.values(), ids=OBJECTS)
def test_what_an_object_takes(make, names, tmp_path):
    assert taken_by(lambda: make(tmp_path)) == names.split()


IMAGES, SEQUENCES = (2, 4, 6, 6), (3, 2, 4)
LAYERS = [
    (nn.Linear, dict(in_features=4, out_features=3), SEQUENCES, {}),
    (nn.Conv2d, dict(in_channels=4, out_channels=2, kernel_size=2), IMAGES, dict(stride=2, padding=1, dilation=2)),
    (nn.Embedding, dict(num_embeddings=9, embedding_dim=2), (20,), dict(padding_idx=0)),
    (nn.Dropout, {}, IMAGES, dict(p=0.1)),
    *(
        (pool, dict(kernel_size=2, stride=1), IMAGES, dict(kernel_size=3, stride=2, padding=1))
        for pool in (nn.MaxPool2d, nn.AvgPool2d)
    ),
    (nn.Flatten, {}, IMAGES, dict(start_dim=0, end_dim=2)),
    (nn.GELU, {}, IMAGES, dict(approximate="tanh")),
    (nn.ReLU, {}, IMAGES, {}),
    (nn.BatchNorm2d, dict(num_features=4), IMAGES, dict(eps=0.5, momentum=0.5)),
    (nn.GroupNorm, dict(num_groups=2, num_channels=4), IMAGES, dict(eps=0.5)),
    *((norm, dict(normalized_shape=4), SEQUENCES, dict(eps=0.5)) for norm in (nn.LayerNorm, nn.RMSNorm)),
    *(
        (net, dict(input_size=4, hidden_size=2, num_layers=2), SEQUENCES, dict(dropout=0.5, batch_first=True))
        for net in (nn.GRU, nn.LSTM, nn.RNN)
    ),
    (nn.MultiheadAttention, dict(embed_dim=4, num_heads=2), SEQUENCES, dict(dropout=0.5, batch_first=True)),
]


@pytest.mark.parametrize(("kind", "arguments", "shape", "settings"), LAYERS, ids=[row[0].__name__ for row in LAYERS])
def test_a_layer_s_setting_acts_until_the_layer_is_called(kind, arguments, shape, settings, ctx, rng):
    data = rng.integers(3, size=shape) if kind is nn.Embedding else rng.normal(size=shape)

    def results(layer):
        x = ht.Variable("x")
        y = layer(x, x, x) if kind is nn.MultiheadAttention else layer(x)
        executor = ht.Executor([y[0] if isinstance(y, tuple) else y], ctx=ctx, seed=0)
        (value,) = run(executor, {x: data}, training=True)
        return np.concatenate([value, value.shape, *executor.state_dict().values()], None)

    assert set(taken_by(lambda: kind(**arguments))) <= {*settings, "training", "misspelt"}
    for name, value in settings.items():
        layer, plain = kind(**arguments), kind(**arguments)
        setattr(layer, name, value)
        assert_equal(assigned := results(layer), results(kind(**arguments | {name: value})))
        assert not np.array_equal(assigned, results(plain))
        with refused(AttributeError, name, "has been called"):
            setattr(plain, name, value)


def test_a_subclass_adds_names_of_its_own():
    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.scale, self.in_features = 2, 2

    layer = Scaled()
    layer(ht.Variable("x"))
    layer.scale = 3
    with refused(AttributeError, "Scaled.out_features"):
        layer.out_features = 3
    with refused(AttributeError, "Did you mean weight?"):
        nn.Linear(2, 2).wieght = layer.weight
    with refused(AttributeError, "nn.Parameter"):
        nn.Linear(2, 2).weight = np.eye(2)


@pytest.mark.parametrize(
    ("make", "own", "mistaken"),
    [
        (lambda: nn.Linear(2, 2), "SCALE_INIT name weight_init", "bais Weight kernel in_feature require_grad"),
        (lambda: nn.Sequential(nn.ReLU()), "out_dim name", "trainabel frozen"),
        (lambda: nn.BatchNorm1d(2), "layer_id", "esp momentun track_running_stats"),
        (nn.Dropout, "tag", "keep_prob rate"),
        (ht.optim.AdamOptimizer, "name steps", "lr betas learning_rte beta_1 param_groups weight_decay"),
    ],
)
def test_a_program_marks_layers_and_optimizers(make, own, mistaken):
    subject = make()
    for name in own.split():
        for value in (1, 2):
            setattr(subject, name, value)
            assert getattr(subject, name) == value
    for name in mistaken.split():
        with pytest.raises(AttributeError, match=name):
            setattr(subject, name, 1)


FREEZERS = {
    "requires_grad": lambda layer, on: [setattr(weight, "requires_grad", on) for weight in layer.parameters()],
    "trainable": lambda layer, on: [setattr(weight, "trainable", on) for weight in layer.parameters()],
    "method": lambda layer, on: layer.requires_grad_(on),
    "module": lambda layer, on: setattr(layer, "requires_grad", on),
}


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("freeze", FREEZERS.values(), ids=FREEZERS)
def test_freezing(freeze, early, listed, ctx):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), ht.Variable("x")
    loss = None if early else total(model(x))
    freeze(model, False)
    freeze(model[1], True)
    loss = total(model(x)) if early else loss
    options = dict(var_list=model.parameters(), groups=[ht.optim.ParameterGroup(model[0].parameters(), 1)])
    executor = ht.Executor([ht.optim.AdamWOptimizer().minimize(loss, **options if listed else {})], ctx=ctx)
    before = model.state_dict(executor)
    run(executor, {x: np.ones((1, 2))})
    moved = [name for name, value in model.state_dict(executor).items() if (value != before[name]).any()]
    assert moved == ["1.weight", "1.bias"]
    for layer, on in zip(model, (True, False), strict=True):
        with refused(AttributeError, "trainable"):
            freeze(layer, on)


def test_unfreezing_after_the_first_call_names_the_way():
    layer = nn.Linear(2, 2).requires_grad_(False)
    layer(ht.Variable("x"))
    with refused(AttributeError, "first call", "var_list"):
        layer.requires_grad_(True)


def test_a_training_node_refuses_a_frozen_variable():
    weight, optimizer = ht.init.ones((1,), name="w"), ht.optim.SGDOptimizer()
    optimizer.params = [weight.requires_grad_(False)]
    with refused(ValueError, '"w" is frozen'):
        ht.optim.OptimizerOp([weight * 2], optimizer)


def test_freezing_a_classic_variable(ctx):
    a, b = ht.init.ones((1,), name="a"), ht.init.ones((1,), name="b")
    b.trainable = False
    with refused(ValueError, "frozen"):
        ht.optim.SGDOptimizer().minimize(a * b, [b])
    with refused(ValueError, "frozen"):
        ht.optim.SGDOptimizer().minimize(b * b)
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(a * b)], ctx=ctx)
    executor.run()
    assert {name: value.item() for name, value in executor.state_dict().items()} == {"a": 0, "b": 1}
    assert_equal(evaluate(ht.gradients(a * b, [b]), ctx)[0], [1])


def test_static_flags_act_until_minimize(ctx):
    layer, x = nn.Linear(1, 1), static.data("x", [1, 1])
    hidden = layer(x)
    layer.weight.requires_grad = False
    ((bias, _),) = tuple(ht.optim.SGDOptimizer().minimize(total(hidden)))[1]
    assert bias.name.startswith("bias")
    for subject, name, value in [(hidden, "stop_gradient", True), (bias, "learning_rate", 2), (bias, "trainable", 0)]:
        with refused(AttributeError, name):
            setattr(subject, name, value)
    with refused(ValueError, "none of the names"):
        static.default_main_program().set_state_dict({"model.bias": [0.0]})
