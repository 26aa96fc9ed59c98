"""Variables that only their order tells apart load right, or the load raises."""

import copy
import pickle
import types

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, refused, run, total
from hetu import nn, static

ROWS = np.arange(4.0).reshape(2, 2)


def by_checkpoint(saver, loader, folder):
    saver.save_checkpoint(folder / "c")
    loader.load_checkpoint(folder / "c")


def by_folder(saver, loader, folder):
    saver.save(folder)
    loader.load(folder)


def by_state_dict(saver, loader, folder):
    loader.load_state_dict(pickle.loads(pickle.dumps(saver.state_dict())))


def by_path(saver, loader, folder):
    saver.save_checkpoint(folder / "c")
    loader.load_state_dict(folder / "c")


ways = pytest.mark.parametrize("carry", [by_checkpoint, by_folder, by_state_dict, by_path])


def executor_of(outputs, trains, seed):
    if trains:
        outputs = [ht.optim.SGDOptimizer(0).minimize(sum(map(total, outputs[1:]), total(outputs[0]))), *outputs]
    return ht.Executor(outputs, seed=seed)


def twins(built="ab", called="ab", trains=False, seed=0):
    nets, x = {name: nn.Sequential(nn.Linear(2, 2)) for name in built}, ht.full_op((1, 2), 1)
    outputs = {name: nets[name](x) for name in called}
    return executor_of([outputs["a"], outputs["b"]], trains, seed)


def copies(called="ab", trains=False, seed=0):
    nets, x = {"a": nn.Sequential(nn.Linear(2, 2))}, ht.full_op((1, 2), 1)
    nets["b"] = copy.deepcopy(nets["a"])
    outputs = {name: nets[name](x) for name in called}
    return executor_of([outputs["a"], outputs["b"]], trains, seed)


def towers(built="ab", trains=False, seed=0):
    weights = {name: ht.init.random_normal((2, 2)) for name in built}
    return executor_of([ht.Variable(name) @ weights[name] for name in "ab"], trains, seed)


def chain(built="ab", trains=False, seed=0):
    weights = {name: ht.init.random_normal((2, 2)) for name in built}
    x = ht.dataloader_op([ht.Dataloader(ROWS, 2)]) if trains else ht.Variable("x")
    return executor_of([ht.relu_op(x @ weights["a"]) @ weights["b"]], trains, seed)


@ways
@pytest.mark.parametrize(
    ("model", "change", "trains"),
    [
        (twins, {"called": "ba"}, False),
        (twins, {"called": "ba"}, True),
        (twins, {"built": "ba", "called": "ba"}, False),
        (copies, {"called": "ba"}, True),
        (towers, {"built": "ba"}, True),
        (chain, {"built": "ba"}, True),
    ],
)
def test_another_order_raises_and_changes_nothing(model, change, trains, carry, tmp_path):
    saver, loader = model(trains=trains), model(**change, seed=1)
    before = loader.state_dict()
    with refused(ValueError, "distinct names"):
        carry(saver, loader, tmp_path)
    assert_same_state(loader.state_dict(), before)


@ways
@pytest.mark.parametrize("model", [twins, copies, towers, chain])
def test_a_predictor_loads_what_a_trainer_saved(model, carry, tmp_path):
    saver, loader = model(trains=True), model(seed=1)
    carry(saver, loader, tmp_path)
    assert_same_state(loader.state_dict(), saver.state_dict())


@ways
def test_two_heads_may_be_read_in_another_order_than_the_loss_reads_them(carry, tmp_path):
    def heads():
        x = ht.full_op((1, 2), 1)
        return [x @ ht.init.random_normal((2, 2)) for _ in range(2)]

    mean, spread = heads()
    saver = ht.Executor([ht.optim.SGDOptimizer(0).minimize(total(spread) + total(mean))], seed=0)
    loader = ht.Executor(heads(), seed=1)
    carry(saver, loader, tmp_path)
    assert_equal(run(loader)[0], saver.evaluate(mean))


@ways
def test_layers_in_a_row_may_be_built_in_any_order(carry, tmp_path):
    def build(order, seed):
        nets = {name: nn.Sequential(nn.Linear(2, 2)) for name in order}
        return ht.Executor([nets["b"](nets["a"](ht.full_op((1, 2), 1)))], seed=seed)

    saver, loader = build("ab", 0), build("ba", 1)
    carry(saver, loader, tmp_path)
    assert_equal(run(loader)[0], run(saver)[0])


def mlp():
    return nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))


def distiller(s, t, evaluates):
    loss = total((s - ht.stop_gradient_op(t)) ** 2)
    groups = {"train": [loss, ht.optim.SGDOptimizer(0).minimize(loss)]}
    return ht.Executor(groups | ({"validate": [s, t]} if evaluates else {}), seed=0)


def in_variables(x, swapped):
    if swapped:
        teacher, student = mlp(), mlp()
        t = teacher(x)
        return student(x), t
    student = mlp()
    teacher = mlp()
    return student(x), teacher(x)


def in_attributes(x, swapped):
    agent = types.SimpleNamespace()
    if swapped:
        agent.target = mlp()
        agent.online = copy.deepcopy(agent.target)
        return (agent.target(x), agent.online(x))[::-1]
    agent.online = mlp()
    agent.target = copy.deepcopy(agent.online)
    return agent.online(x), agent.target(x)


def in_functions(x, swapped):
    def net():
        weight = ht.init.random_normal((2, 2))
        return x @ weight

    outputs = {}
    if swapped:
        outputs["t"] = net()
        outputs["s"] = net()
    else:
        outputs["s"] = net()
        outputs["t"] = net()
    return outputs["s"], outputs["t"]


def in_a_list(x, swapped):
    return [mlp()(x) for _ in range(2)][:: -1 if swapped else 1]


def in_a_dict(x, swapped):
    if swapped:
        outputs = {"t": mlp()(x), "s": mlp()(x)}
        return outputs["s"], outputs["t"]
    outputs = {"s": mlp()(x), "t": mlp()(x)}
    return outputs["s"], outputs["t"]


def in_a_comprehension(x, swapped):
    outputs = {name: mlp()(x) for name in ("ts" if swapped else "st")}
    return outputs["s"], outputs["t"]


@ways
@pytest.mark.parametrize(
    ("build", "evaluates"),
    [
        (in_variables, True),
        (in_variables, False),
        (in_attributes, False),
        (in_functions, False),
        (in_a_dict, False),
        (in_a_comprehension, False),
        (in_a_list, True),
    ],
)
def test_a_predictor_that_builds_the_teacher_first_is_refused(build, evaluates, carry, tmp_path):
    x = ht.full_op((1, 2), 1)
    saver = distiller(*build(x, False), evaluates)
    with refused(ValueError, "distinct names"):
        carry(saver, ht.Executor(list(build(x, True)), seed=1), tmp_path)
    loader = ht.Executor(list(build(x, False)), seed=1)
    carry(saver, loader, tmp_path)
    assert_same_state(loader.state_dict(), saver.state_dict())


@ways
def test_models_that_the_program_calls_the_same_may_be_fetched_in_any_order(carry, tmp_path):
    x = ht.full_op((1, 2), 1)
    saver = distiller(*in_variables(x, False), evaluates=True)
    loader = ht.Executor(list(in_variables(x, False))[::-1], seed=1)
    carry(saver, loader, tmp_path)
    assert_equal(run(loader)[::-1], saver.run("validate", convert_to_numpy_ret_vals=True))


def test_a_plain_dict_goes_by_its_names():
    saver, loader = twins(), twins(called="ba", seed=1)
    loader.load_state_dict(dict(saver.state_dict()))
    assert_same_state(loader.state_dict(), saver.state_dict())


def static_towers(order, named):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), static.unique_name.guard():
        x = static.data("x", [None, 2])
        towers = {key: static.nn.fc(x, 2, name=f"tower_{ord(key)}" if named else None) for key in order}
        y = towers["a"] - towers["b"]
    static.Executor().run(startup)
    return main, y


STATIC = {
    "save": (lambda main, path: static.save(main, path), lambda main, path, _: static.load(main, path)),
    "vars": (
        lambda main, path: static.save_vars(None, path, main),
        lambda main, path, _: static.load_vars(None, path, main),
    ),
    "program state": (
        lambda main, path: static.save(main, path),
        lambda main, path, _: static.set_program_state(main, static.load_program_state(path)),
    ),
    "dict": (lambda main, path: main.state_dict(), lambda main, path, state: main.set_state_dict(state)),
}


@pytest.mark.parametrize(("save", "load"), STATIC.values(), ids=STATIC)
@pytest.mark.parametrize(("order", "named"), [("ab", False), ("ba", True), ("ba", False)])
def test_static_layers_that_are_numbered(order, named, save, load, tmp_path):
    with static.scope_guard(static.Scope()):
        main, y = static_towers("ab", named)
        expected = static.Executor().run(main, {"x": ROWS}, [y])
        state = save(main, tmp_path / "m")
    with static.scope_guard(static.Scope()):
        main, y = static_towers(order, named)
        if (order, named) == ("ba", False):
            with refused(ValueError, "fc_0", "fc_1"):
                load(main, tmp_path / "m", state)
        else:
            load(main, tmp_path / "m", state)
            assert_equal(static.Executor().run(main, {"x": ROWS}, [y]), expected)
