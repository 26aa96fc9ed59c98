"""Weights are in memory once, and the graph still starts every executor from its own values."""

import itertools
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, in_new_process, run, total
from hetu import nn

WAYS = ["train", "assign", "state_dict", "checkpoint", "exposed"]


def mib(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def executor_of(w, ctx):
    train = ht.optim.SGDOptimizer(1).minimize(total(w))
    return ht.Executor({"default": [w], "train": [train], "assign": [ht.fill_op(w, 7)]}, ctx=ctx)


def write(executor, w, way, folder):
    if way == "state_dict":
        executor.load_state_dict({"w": np.zeros(w.shape)})
    elif way == "checkpoint":
        executor_of(ht.init.zeros(w.shape, name="w"), executor.config.context).save_checkpoint(folder / "zeros")
        executor.load_checkpoint(folder / "zeros")
    elif way == "exposed":
        executor.config.placeholder_to_arr_map[w][:] = np.zeros(w.shape)
    else:
        executor.run(way)


@pytest.mark.parametrize("rows", [3, 1001], ids=["small", "large"])
@pytest.mark.parametrize("way", WAYS)
def test_a_write_reaches_neither_the_graph_nor_another_executor(way, rows, ctx, rng, tmp_path):
    value = rng.normal(size=(rows, 99)).astype(np.float32)
    w = ht.Variable("w", value=value)
    first, second = executor_of(w, ctx), executor_of(w, ctx)
    write(first, w, way, tmp_path)
    assert not np.array_equal(run(first)[0], value)
    assert_equal(run(second)[0], value)
    write(second, w, way, tmp_path)
    assert_equal(run(executor_of(w, ctx))[0], value)
    assert_equal(w.tensor_value, value)


@pytest.mark.parametrize("read_first", [False, True])
def test_a_value_that_was_handed_out_never_changes(read_first, ctx):
    w = ht.Variable("w", value=np.ones((1000, 99)))
    seen = w.tensor_value if read_first else None
    executor = executor_of(w, ctx)
    seen = seen if read_first else w.tensor_value
    executor.run("assign")
    assert (seen == 1).all()


def test_variables_that_start_alike_stay_apart(ctx):
    a = ht.Variable("a", value=np.ones((2, 2)))
    b = ht.Variable("b", initializer=a)
    executor = ht.Executor({"default": [a, b], "a": [ht.fill_op(a, 2)], "b": [ht.fill_op(b, 3)]}, ctx=ctx)
    executor.run("b")
    executor.run("a")
    assert [value[0, 0] for value in run(executor)] == [2, 3]


def restarts(most_file_bytes):
    w = ht.Variable("w", value=np.ones((1000, 99)))
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_file_bytes, most_file_bytes))
    executor_of(w, ht.cpu(0)).run("assign")
    return bool((run(executor_of(w, ht.cpu(0)))[0] == 1).all())


@pytest.mark.parametrize(("folder", "limit"), [("missing", 1 << 30), (".", 1000)])
def test_a_value_that_no_file_can_take_stays_in_memory(folder, limit, cpu, tmp_path):
    assert in_new_process(restarts, limit, environment={"TMPDIR": str(tmp_path / folder)})


def copies_held(trains):
    ids, value, before = ht.Variable("ids"), np.ones((1 << 18, 64), np.float32), mib("VmRSS")
    loss = total(ht.embedding_lookup_op(ht.Variable("table", value=value), ids))
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(loss) if trains else loss], ctx=ht.cpu(0))
    executor.run(feed_dict={ids: np.arange(4)})
    return (mib("VmHWM") - before) / 64


def is_on_a_roomy_disk(folder):
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    _, kind = max((point, kind) for _, point, kind, *_ in mounts if folder.is_relative_to(point))
    usage = shutil.disk_usage(folder)
    return kind in ("ext4", "xfs", "btrfs") and usage.free > usage.total / 5


@pytest.mark.parametrize("trains", [False, True])
def test_a_value_is_held_once(trains, cpu, tmp_path):
    if trains and not is_on_a_roomy_disk(tmp_path):
        pytest.skip("the temporary folder is not on a disk with room")
    assert in_new_process(copies_held, trains, environment={"TMPDIR": str(tmp_path)}) < 1.5


def copies_while_loading(through):
    before = mib("VmHWM")
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(16)))
    executor = ht.Executor([model(ht.Variable("x"))], ctx=ht.cpu(0))
    if through == "module":
        model.load_state_dict(executor, {name: np.ones(p.shape, np.float32) for name, p in model.named_parameters()})
    else:
        executor.load_state_dict(executor.state_dict())
    return (mib("VmHWM") - before) / 64


@pytest.mark.parametrize("through", ["module", "executor"])
def test_loading_makes_no_third_copy(through, cpu):
    assert in_new_process(copies_while_loading, through) < 2.5


def test_feeds_that_are_views_of_what_a_run_writes_are_read_first(ctx):
    a, b = ht.Variable("a", value=np.ones(4)), ht.Variable("b", value=np.full(4, 2.0))
    to_a, to_b = ht.Variable("to_a"), ht.Variable("to_b")
    executor = ht.Executor([ht.assign_op(a, to_a), ht.assign_op(b, to_b)], ctx=ctx)
    live = executor.config.placeholder_to_arr_map
    executor.run(feed_dict={to_a: live[b], to_b: live[a]})
    assert [live[a].asnumpy()[0], live[b].asnumpy()[0]] == [2, 1]
    executor.load_state_dict({"a": live[b], "b": live[a]})
    assert [live[a].asnumpy()[0], live[b].asnumpy()[0]] == [1, 2]


def copies_while_serving():
    x = ht.Variable("x")
    executor = ht.Executor([nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(4)])(x)], ctx=ht.cpu(0))
    before, gate = mib("VmRSS"), threading.Barrier(8)

    def serve(_):
        for rows in range(2, 8):
            gate.wait()
            executor.run(feed_dict={x: np.ones((rows, 1024), np.float32)})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    return (mib("VmRSS") - before) / 16


def test_serving_threads_share_packed_weights(cpu):
    assert in_new_process(copies_while_serving) < 3


def test_the_arena_has_no_room_that_later_values_cannot_use(cpu):
    # Each value is larger than the gaps that the ones before it leave.
    x = y = ht.Variable("x")
    widths = [256 * n for n in range(1, 10)]
    for inputs, outputs in itertools.pairwise(widths):
        y = ht.matmul_op(y, ht.Variable("w", value=np.zeros((inputs, outputs))))
    executor = ht.Executor([total(y)], ctx=cpu, disabled_passes=["hoist_invariants"])
    arena = executor.explain(feed_dict={x: np.zeros((8192, 256), np.float32)}).arena_bytes
    assert arena < 1.15 * 8192 * 4 * sum(widths[-2:])
