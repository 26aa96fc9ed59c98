"""Whatever is given or assigned to an optimizer takes effect or raises."""

import dataclasses

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, refused, run, total
from hetu import static
from static_fixtures import fresh_programs, started  # noqa: F401

SETTINGS = [
    (ht.optim.SGDOptimizer, "l2reg", 0.5),
    (ht.optim.MomentumOptimizer, "momentum", 0.5),
    (ht.optim.MomentumOptimizer, "nesterov", True),
    (ht.optim.AdaGradOptimizer, "initial_accumulator_value", 2),
    (ht.optim.RowWiseAdaGradOptimizer, "eps", 0.5),
    (ht.optim.AdamOptimizer, "beta1", 0.5),
    (ht.optim.AdamOptimizer, "beta2", 0.5),
    (ht.optim.AdamOptimizer, "epsilon", 0.5),
    (ht.optim.AdamWOptimizer, "weight_decay", 0.5),
]


def trained(optimizer):
    w = ht.init.ones((2, 2), name="w")
    executor = ht.Executor([optimizer.minimize(total(w * w))])
    for _ in range(3):
        run(executor)
    return executor.state_dict()


@pytest.mark.parametrize(("kind", "name", "value"), SETTINGS)
def test_a_setting_acts_before_minimize_and_raises_after(kind, name, value):
    optimizer = kind(0.1)
    default = getattr(optimizer, name)
    setattr(optimizer, name, value)
    state = trained(optimizer)
    assert_same_state(state, trained(kind(0.1, **{name: value})))
    assert (state["w"] != trained(kind(0.1))["w"]).all()
    with refused(ValueError, name, "minimize"):
        setattr(optimizer, name, default)
    assert getattr(optimizer, name) == value


def test_bad_and_unknown_settings_raise():
    optimizer = ht.optim.AdamOptimizer()
    with refused(ValueError, "beta1"):
        optimizer.beta1 = 1
    for name in ("lr", "weight_decay", "handle"):
        with pytest.raises(AttributeError, match="learning_rate"):
            setattr(optimizer, name, 0.1)
    assert optimizer.beta1 == 0.9


def test_a_subclass_may_have_attributes_of_its_own():
    class Tagged(ht.optim.MomentumOptimizer):
        def __init__(self):
            self.tag = "early"
            super().__init__(0.1)
            self.momentum, self.note = 0.5, "late"

    assert_same_state(trained(Tagged()), trained(ht.optim.MomentumOptimizer(0.1, 0.5)))


def test_what_has_been_used_up_cannot_be_assigned():
    w = ht.init.ones((1,))
    train = ht.optim.SGDOptimizer().minimize(w * w)
    for target, names in [
        (train, ["optimizer", "params", "grad_norm"]),
        *[(item, vars(item)) for item in (ht.optim.ParameterGroup([w]), ht.MixedPrecision())],
    ]:
        for name in names:
            with pytest.raises((AttributeError, dataclasses.FrozenInstanceError)):
                setattr(target, name, None)


def test_assigned_params_are_what_minimize_trains():
    a, b = ht.init.ones((1,), name="a"), ht.init.ones((1,), name="b")
    optimizer = ht.optim.SGDOptimizer(0.5)
    optimizer.params = [b]
    assert optimizer.minimize(a * b).params == [b]
    assert optimizer.minimize(a * b).params == [a, b]


@pytest.mark.parametrize("empty", [list, tuple, lambda: iter([])])
@pytest.mark.parametrize("make", [lambda: ht.init.ones((1,)), lambda: static.create_parameter([1], "float32")])
def test_an_empty_list_of_variables_raises(make, empty):
    optimizer = ht.optim.SGDOptimizer()
    with refused(ValueError, "empty"):
        optimizer.minimize(make() * 2, empty())
    assert optimizer.params is None


def test_a_static_program_trains_what_is_named_or_raises():
    used, other, unused, frozen = (static.create_parameter([1], "float32", name=name) for name in "abcd")
    frozen.trainable = False
    counter = static.create_global_var([1], 0, "float32", persistable=True, name="counter")
    loss, optimizer, group = used + other + frozen + counter, ht.optim.SGDOptimizer(1), ht.optim.ParameterGroup
    with refused(ValueError, '"c"'):
        optimizer.minimize(loss, [used, unused])
    with refused(ValueError, '"c"'):
        optimizer.minimize(loss, groups=[group([unused], lr_scale=2)])
    with refused(ValueError, '"counter"'):
        optimizer.minimize(loss, [used, counter])
    with refused(ValueError, '"b"', "var_list"):
        optimizer.minimize(loss, [used], groups=[group([other], lr_scale=2)])
    assert [param for param, _ in optimizer.minimize(loss, [used, frozen]).pairs] == [used]


def test_options_of_precision_that_would_do_nothing_raise():
    nodes = [ht.init.ones((1,))]
    with refused(ValueError, "incr_ratio", "use_dynamic_loss_scaling"):
        ht.Executor(nodes, amp=ht.MixedPrecision("bf16", incr_ratio=4))
    with refused(ValueError, "matmul_op"):
        ht.Executor(nodes, amp=ht.MixedPrecision(custom_black_list=["matmul_op"]))


def test_an_average_of_no_steps_leaves_the_parameters():
    w = static.create_parameter([3], "float32", attr=static.ParamAttr(initializer=2))
    average = static.ExponentialMovingAverage()
    with average.apply(started()):
        assert_equal(w.get_value(), np.full(3, 2))
