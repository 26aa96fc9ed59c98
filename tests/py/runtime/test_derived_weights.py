"""What depends only on weights is computed once, and again whenever they may have changed."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run, total


class Model:
    def __init__(self, ctx):
        self.x, self.w = ht.Variable("x"), ht.Variable("w", value=np.full((3, 2), 4.0))
        y = ht.matmul_op(self.x, ht.sqrt_op(self.w))
        groups = {"infer": [y], "train": [ht.optim.SGDOptimizer(1).minimize(total(y))]}
        self.executor = ht.Executor(groups | {"fill": [ht.fill_op(self.w, 25)]}, ctx=ctx)

    def run(self, name="infer", rows=1):
        return run(self.executor, {self.x: np.ones((rows, 3))}, name)[0]

    def check(self, rows=1):
        expected = np.ones((rows, 3)) @ np.sqrt(self.executor.state_dict()["w"])
        for _ in range(3):
            assert_close(self.run(rows=rows), expected)


def test_it_is_computed_once(ctx):
    model = Model(ctx)
    with ht.profile() as profile:
        model.check()
    assert [row.calls for row in profile.rows if "sqrt" in row.node] == [1]


@pytest.mark.parametrize("way", ["train", "fill", "state_dict", "checkpoint", "shared", "exposed"])
def test_every_way_to_change_a_weight_is_noticed(way, ctx, tmp_path):
    model = Model(ctx)
    executor = model.executor
    executor.save_checkpoint(tmp_path / "start")
    model.run("train")
    live = executor.config.placeholder_to_arr_map[model.w] if way == "exposed" else None
    model.check()
    before = model.run()
    if way == "state_dict":
        executor.load_state_dict({"w": np.ones((3, 2))})
    elif way == "checkpoint":
        executor.load_checkpoint(tmp_path / "start")
    elif way == "shared":
        ht.Executor([ht.fill_op(model.w, 1)], config=executor.config).run()
    elif way == "exposed":
        live[:] = np.ones((3, 2))
    else:
        model.run(way)
    model.check()
    assert not np.allclose(before, model.run())


def test_many_plans_take_turns(ctx):
    model = Model(ctx)
    for rows in [*range(1, 8), 1, 2]:
        model.check(rows)
