"""Files in which older releases named the parameters of listed and wrapped layers otherwise."""

import numpy as np
import pytest

import hetu as ht
from hetu import nn, static

ROWS = np.array([[1.0, 2.0], [3.0, -1.0]])
# In the order of their first use, which decided the suffixes.
FORMER = {"weight.0": "hidden.1.weight", "weight.1": "hidden.0.weight", "out.weight": "out.base.weight"}


class Wrapper(nn.Module):
    def __init__(self, base):
        self.base = base

    def forward(self, x):
        return self.base(x)


class Net(nn.Module):
    def __init__(self):
        self.hidden = [nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)]
        self.out = nn.Linear(2, 2, bias=False)
        self.out = Wrapper(self.out)

    def forward(self, x):
        return self.out(self.hidden[0](self.hidden[1](x)))


def as_it_was_named(x):
    for name in ["weight", "weight", "out.weight"]:
        x = x @ ht.init.random_normal((2, 2), name=name).T
    return x


def trainer(model, seed):
    x = ht.Variable("x")
    y = model(x)
    executor = ht.Executor([y, ht.optim.AdamOptimizer(0.1).minimize((y * y).sum())], seed=seed)
    return executor, lambda: executor.run(feed_dict={x: ROWS})[0].asnumpy()


def test_a_checkpoint_resumes_with_its_moments(tmp_path):
    (old, old_step), (new, new_step) = trainer(as_it_was_named, 1), trainer(Net(), 2)
    old_step()
    old.save_checkpoint(tmp_path / "c")
    new.load_checkpoint(tmp_path / "c")
    for _ in range(3):
        np.testing.assert_allclose(new_step(), old_step(), rtol=1e-5)


@pytest.mark.parametrize("form", ["folder", "dict"])
def test_weights_load(form, tmp_path):
    state = {name: np.full((2, 2), number, np.float32) for number, name in enumerate(FORMER)}
    executor, _ = trainer(Net(), 0)
    if form == "dict":
        executor.load_state_dict(state)
    else:
        for name, value in state.items():
            np.save(tmp_path / f"{name}.npy", value)
        executor.load(tmp_path)
    assert {name: value[0, 0] for name, value in executor.state_dict().items()} == {
        name: number for number, name in enumerate(FORMER.values())
    }


def test_some_of_the_former_names_do_not_match():
    with pytest.raises(ht.HetuError, match="none of its names"):
        trainer(Net(), 0)[0].load_state_dict({"weight.0": np.ones((2, 2))}, strict=False)


def test_a_static_program_keeps_the_names_of_its_saved_states():
    main = static.Program()
    with static.program_guard(main, static.Program()), static.unique_name.guard():
        Net()(static.data("x", [None, 2]))
    assert [parameter.name for parameter in main.all_parameters()] == ["weight_0", "weight_1", "out.weight_0"]
