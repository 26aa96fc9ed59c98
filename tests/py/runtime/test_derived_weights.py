"""What depends only on weights is computed once, and again whenever they may have changed."""

from concurrent.futures import ThreadPoolExecutor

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


def derivations_in(runs):
    """The name of the node of each hoisted step that `runs()` carries out, once for each time."""
    with ht.profile() as profile:
        runs()
    return sorted(row.node for row in profile.rows if "sqrt" in row.node for _ in range(row.calls))


def test_all_plans_and_executors_of_a_state_share_it(ctx):
    model = Model(ctx)
    other = ht.Executor([-ht.matmul_op(model.x, ht.sqrt_op(model.w))], config=model.executor.config)

    def runs():
        for rows in [*range(1, 12), 1]:
            model.check(rows)
        assert_close(run(other, {model.x: np.ones((2, 3))})[0], np.full((2, 2), -6.0))

    assert len(derivations_in(runs)) == 1


def test_packed_weights_serve_every_length(cpu, rng):
    x, value = ht.Variable("x"), rng.normal(size=(96, 96)).astype(np.float32)
    executor = ht.Executor([x @ ht.Variable("w", value=value)], ctx=cpu)
    with ht.profile() as profile:
        for rows in [*range(8, 20)] * 2:
            fed = rng.normal(size=(rows, 96)).astype(np.float32)
            np.testing.assert_allclose(run(executor, {x: fed})[0], fed @ value, atol=1e-4)
    assert sum(row.calls for row in profile.rows if "pack" in row.step) == 1


def test_threads_share_it_while_another_writes(ctx):
    model = Model(ctx)

    def serve(rows):
        for _ in range(20):
            assert np.unique(model.run(rows=rows)).tolist() in ([6], [15], [3])

    with ThreadPoolExecutor(8) as pool:
        assert len(derivations_in(lambda: list(pool.map(serve, range(1, 9))))) == 1
        served = pool.map(serve, range(1, 9))
        for _ in range(10):
            model.run("fill")
            model.executor.load_state_dict({"w": np.ones((3, 2))})
        list(served)


@pytest.mark.parametrize("way", ["assign", "state_dict"])
def test_writing_one_variable_spares_what_stems_from_others(way, ctx):
    x, a, b = ht.Variable("x"), ht.Variable("a", value=np.full((3, 3), 4.0)), ht.Variable("b", value=np.ones((3, 2)))
    root = ht.sqrt_op(a)
    executor = ht.Executor({"default": [x @ root @ ht.sqrt_op(b)], "assign": [ht.fill_op(a, 9)]}, ctx=ctx)
    feeds = {x: np.ones((1, 3))}
    assert len(derivations_in(lambda: run(executor, feeds))) == 2
    for writes in (1, 3):  # After several, its memory has been given up.
        for _ in range(writes):
            executor.run("assign") if way == "assign" else executor.load_state_dict({"a": np.full((3, 3), 9)}, False)
        (name,) = derivations_in(lambda: assert_close(run(executor, feeds)[0], np.full((1, 2), 27.0)))
        assert root.name in name


def test_what_differs_only_in_a_detail_is_not_shared(ctx, rng):
    value = rng.uniform(1, 2, (4, 4)).astype(np.float32)
    x, w = ht.Variable("x"), ht.Variable("w", value=value)
    variants = [
        (ht.sqrt_op(w), np.sqrt(value)),
        (ht.sqrt_op(w[::-1]), np.sqrt(value[::-1])),
        (ht.sqrt_op(w.T), np.sqrt(value.T)),
        (ht.sqrt_op(w + 1), np.sqrt(value + 1)),
        (ht.sqrt_op(w + 2), np.sqrt(value + 2)),
        (ht.softmax_op(w), np.exp(value) / np.exp(value).sum(1, keepdims=True)),
        (ht.concatenate_op([w[:2] * 2, w[2:] * 3], 0) + 1, value * [[2], [2], [3], [3]] + 1),
        (ht.concatenate_op([w[:2] * 4, w[2:] * 3], 0) + 1, value * [[4], [4], [3], [3]] + 1),
    ]
    executor = ht.Executor({str(i): [x @ node] for i, (node, _) in enumerate(variants)}, ctx=ctx)
    for _ in range(2):
        for i, (_, expected) in enumerate(variants):
            assert_close(run(executor, {x: np.eye(4)}, str(i))[0], expected)


def test_a_step_with_a_current_and_a_stale_result(ctx):
    x, w = ht.Variable("x"), ht.Variable("w", value=np.full((2, 2), 4.0))
    root = ht.sqrt_op(w)
    first, second = x @ root, x @ (root + 1)
    kept = ht.softmax_op(root + 1)
    executor = ht.Executor({"one": [first, x @ kept], "both": [first, second]}, ctx=ctx)
    assert_close(run(executor, {x: np.eye(2)}, "one")[1], np.full((2, 2), 0.5))
    for _ in range(2):
        assert_close(np.array(run(executor, {x: np.eye(2)}, "both")), np.full((2, 2, 2), [[[2]], [[3]]]))


def test_two_hundred_lengths_stay_planned(ctx):
    model = Model(ctx)

    def serve():
        for rows in range(1, 201):
            model.run(rows=rows)

    with ht.profile() as once:
        serve()
    with ht.profile() as twice:  # It has rows for each plan that it sees.
        serve()
        serve()
    assert len(twice.rows) <= len(once.rows)
