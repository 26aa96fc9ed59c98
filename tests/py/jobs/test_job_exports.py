"""Model files, ONNX files and static state of models that no one worker holds."""

import numpy as np

import hetu as ht
from helpers import assert_close, assert_equal
from hetu import static
from jobs import ON_CPUS, rank, run_job
from onnx_helpers import in_onnx_runtime

IDS = np.arange(8).reshape(4, 2)
LAYOUTS = {"PS": {"comm_mode": "PS"}, "Hybrid": {"comm_mode": "Hybrid", "cstable_policy": "LRU"}, "tensor": {}}


def train_and_export(folder, layout):
    divided = layout == "tensor"
    with ht.context((ht.cpu(0), ht.cpu(1)) if divided else ht.cpu(0)):
        ids, weight = ht.Variable("ids"), ht.init.he_normal((3, 6), name="weight")
        rows = ht.embedding_bag_op(ht.init.he_normal((9, 3), name="table"), ids)
        y = ht.tanh_op(rows @ (ht.dispatch(weight, (1, 2)) if divided else weight))
        train = ht.optim.SGDOptimizer(0.1).minimize(ht.reduce_sum_op(y, [0, 1]))
        executor = ht.Executor([train], **LAYOUTS[layout])
    executor.run(feed_dict={ids: IDS})
    executor.export(folder / f"{layout}{rank()}.hetu", [ids], [y])
    ht.onnx.export(executor, [ids], [y], folder / f"{layout}{rank()}.onnx")
    state = executor.state_dict()
    return np.tanh(state["table"][IDS].sum(axis=1) @ state["weight"])


def export_all(folder, layouts):
    return {layout: train_and_export(folder, layout) for layout in layouts}


def check_exports(folder, layouts, **job):
    for worker, results in enumerate(run_job(export_all, folder, layouts, **job).values):
        for layout, expected in results.items():
            assert_close(ht.load_model(folder / f"{layout}{worker}.hetu")(IDS)[0], expected)
            assert_close(in_onnx_runtime(folder / f"{layout}{worker}.onnx", IDS)[0], expected)


def test_sharded_variables_export_whole(tmp_path):
    check_exports(tmp_path, ["tensor"])


def test_the_servers_variables_export_whole(tmp_path):
    check_exports(tmp_path, ["PS", "Hybrid"], workers=1, servers=2)


def train_save_and_load(folder):
    ids = static.data("ids", [None], "int64")
    rows = static.nn.embedding(ids, [4, 1], is_sparse=True, param_attr="table")
    loss = ht.reduce_sum_op(static.nn.fc(rows, 1), [0, 1])
    ht.optim.AdamOptimizer(0.25).minimize(loss)
    program, executor = static.default_main_program(), static.Executor(comm_mode="Hybrid", bsp=True)
    executor.run(static.default_startup_program())
    table = program.global_block().var("table")

    def steps():
        return [executor.run(feed={"ids": [1, 2]}, fetch_list=loss)[0] for _ in range(2)]

    first = table.get_value()
    assert_equal(executor.run(feed={"ids": [1, 2]}, fetch_list=rows)[0], first[1:3])
    static.save(program, folder / str(rank()))
    assert "table" in static.load_program_state(folder / str(rank()))
    expected = steps()
    static.load(program, folder / str(rank()))
    assert_equal(steps(), expected)
    table.set_value(np.full((4, 1), 7, np.float32))
    assert executor.run(feed={"ids": [3]}, fetch_list=rows)[0] == 7
    return first, expected


def test_a_scope_reaches_the_servers(tmp_path):
    one, other = run_job(train_save_and_load, tmp_path, servers=1, environment=ON_CPUS).values
    assert_equal(one[0], other[0])
    assert_equal(one[1], other[1])


def export_a_graph_that_is_built_later(folder):
    layer = ht.nn.Linear(2, 1)
    train = ht.optim.SGDOptimizer(0.1).minimize(layer(ht.full_op((4, 2), 1)).sum())
    executor = ht.Executor([train], comm_mode="AllReduce")
    executor.run()
    x = ht.Variable("x")
    executor.export(folder / f"{rank()}.hetu", [x], [layer(x)])
    state = executor.state_dict()
    return IDS @ state["weight"].T + state["bias"]


def test_a_replica_exports_a_graph_that_its_executor_does_not_hold(tmp_path):
    expected = run_job(export_a_graph_that_is_built_later, tmp_path, environment=ON_CPUS).values[0]
    assert_close(ht.load_model(tmp_path / "0.hetu")(IDS.astype(np.float32))[0], expected)
