"""What only a GPU can show: run these with `--device=gpu`. Without one, the reasons that Hetu gives."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, in_new_process, refused, run, total

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
BACK_END = Path(ht.__file__).with_name("lib") / "libhetu_cuda.so"


@pytest.fixture
def gpu(device):
    if device != "gpu":
        pytest.skip("needs --device=gpu")
    return ht.gpu(0)


def why_there_is_no_gpu():
    assert not ht.cuda_available()
    assert ht.Executor([ht.init.ones((2,)) * 3]).run()[0].asnumpy().tolist() == [3, 3]
    with pytest.raises(ht.HetuError) as caught:
        ht.empty((1,), ht.gpu(0))
    return str(caught.value)


def test_missing_back_end_names_the_remedy(tmp_path):
    reason = in_new_process(why_there_is_no_gpu, environment={"HETU_CUDA_PLUGIN": str(tmp_path / "absent.so")})
    assert "HETU_CUDA=1 pip install" in reason
    assert "HETU_DEVICE_MAP=cpu" in reason


def test_damaged_back_end_is_named(tmp_path):
    (tmp_path / "damaged.so").write_text("no library")
    reason = in_new_process(why_there_is_no_gpu, environment={"HETU_CUDA_PLUGIN": str(tmp_path / "damaged.so")})
    assert "damaged.so" in reason


def test_installed_back_end_loads_and_finds_no_device():
    if not BACK_END.exists():
        pytest.skip("Hetu was installed without HETU_CUDA=1")
    hidden = {"HETU_CUDA_PLUGIN": None, "CUDA_VISIBLE_DEVICES": ""}
    reason = in_new_process(why_there_is_no_gpu, environment=hidden)
    assert "no NVIDIA driver" in reason or "finds no GPU" in reason


def click_model(table_ctx, ctx):
    ids, labels = ht.Variable("ids"), ht.Variable("labels")
    table = ht.init.random_normal((50, 6), name="table", ctx=table_ctx)
    rows = ht.dropout_op(ht.embedding_lookup_op(table, ids, ctx=table_ctx), 0.8)
    clicks = ht.sigmoid_op(rows @ ht.init.xavier_normal((6, 1), name="w"))
    loss = ht.reduce_mean_op(ht.binarycrossentropy_op(clicks, labels), [0])
    schedule = ht.lr.ExponentialScheduler(0.1, 0.5)
    executor = ht.Executor([loss, ht.optim.AdaGradOptimizer(schedule, 0.1).minimize(loss)], ctx=ctx, seed=3)
    return executor, ids, labels, schedule, table


@pytest.mark.parametrize("table_on_host", [False, True])
def test_replayed_steps_see_new_feeds_masks_and_rates(gpu, table_on_host, rng):
    models = [click_model(ht.cpu(0) if table_on_host else None, gpu), click_model(None, ht.cpu(0))]
    # The large batch grows the arena, under the recording of the small one.
    for batch in [9, 9, 9, 9, 700, 700, 700, 9, 9, 9]:
        data = rng.integers(50, size=batch), rng.integers(2, size=(batch, 1))
        losses = []
        for executor, ids, labels, schedule, _ in models:
            losses.append(run(executor, {ids: data[0], labels: data[1]})[0])
            schedule.step()
        assert_close(*losses)
    for name, expected in models[1][0].state_dict().items():
        assert_close(models[0][0].state_dict()[name], expected)
    executor, *_, table = models[0]
    assert executor.config.placeholder_to_arr_map[table].ctx == (ht.cpu(0) if table_on_host else gpu)


def test_bad_id_in_a_replayed_step_changes_nothing(gpu):
    executor, ids, labels, *_ = click_model(None, gpu)
    for _ in range(3):
        run(executor, {ids: [1, 2], labels: [[0], [1]]})
    before = executor.state_dict()
    with refused(IndexError, 77, 50):
        run(executor, {ids: [1, 77], labels: [[0], [1]]})
    assert_equal(executor.state_dict()["w"], before["w"])
    run(executor, {ids: [1, 2], labels: [[0], [1]]})
    assert not np.array_equal(executor.state_dict()["w"], before["w"])


def test_transfer_operators_place_their_results(gpu):
    x = ht.Variable("x", value=[1, 2], ctx=ht.cpu(0))
    there = ht.datah2d_op(x, gpu)
    results = ht.Executor([there, ht.datad2h_op(there * 2)], ctx=gpu).run()
    assert [result.ctx for result in results] == [gpu, ht.cpu(0)]
    assert [result.asnumpy().tolist() for result in results] == [[1, 2], [2, 4]]


def test_tf32_stays_close_to_float32(gpu, rng):
    a = rng.standard_normal((64, 64), np.float32)
    x = ht.Variable("x", value=a)
    assert_close(run(ht.Executor([x @ x], ctx=gpu, tf32=True))[0], a @ a, 2e-3)


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet", "lstm", "transformer", "wdl", "gcn"])
def test_benchmark_model_compiles(gpu, name, monkeypatch):
    """Planning compiles every generated kernel, also on the emulator if NVRTC is installed."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    workload = importlib.import_module("workloads").WORKLOADS[name](**({"rows": 1000} if name == "wdl" else {}))
    executor, _, inputs = importlib.import_module("with_hetu").build_executor(name, workload, "gpu")
    feeds = {inputs[key]: value for key, value in (workload.batches[0] | workload.constants).items()}
    plan = executor.explain(feed_dict=feeds)
    assert any(step.startswith("elementwise") for step in plan.steps)
    assert all("on gpu(0)" in step for step in plan.steps)


def test_a_sparse_product_fills_more_columns_than_one_grid_holds(gpu, rng):
    a, x, value = ht.Variable("a"), ht.Variable("x"), rng.standard_normal((2, 65535 * 16 + 5), np.float32)
    swap = ht.sparse_array([1.0, 1.0], ([0, 1], [1, 0]), (2, 2), gpu)
    assert_equal(evaluate([ht.csrmm_op(a, x)], gpu, {a: swap, x: value})[0], value[::-1])


@pytest.mark.parametrize(("queries", "keys"), [(1, 128), (2, 64)])
def test_attention_gradients_are_finite_where_all_scores_are_far_below_zero(queries, keys, gpu):
    q, k, v = (
        ht.Variable(name, value=np.full((1, 1, length, 64), fill), dtype=np.float16)
        for name, length, fill in [("q", queries, 4.0), ("k", keys, -4.0), ("v", keys, 1.0)]
    )
    dq, dk, dv = evaluate(ht.gradients(ht.attention_op(q, k, v), [q, k, v]), gpu)
    assert_close(dq, np.zeros(dq.shape))
    assert_close(dk, np.zeros(dk.shape))
    assert_close(dv, np.full(dv.shape, queries / keys))


def train_nodes_named(name):
    weight, x = ht.init.ones((3,), name=name), ht.Variable(f"x{name}")
    loss = total(weight * x)
    executor = ht.Executor({name: [ht.optim.SGDOptimizer(0.5).minimize(loss)]}, ctx=ht.gpu(0))
    run(executor, {x: [2, 4, 6]}, name)
    return executor.state_dict()[name].tolist()


def test_names_never_reach_generated_kernels(gpu, tmp_path):
    # As an identifier, or within a string or either kind of comment, this would stop the compiler.
    name = 'telltale"*/\n#error telltale\n'
    assert in_new_process(train_nodes_named, name, environment={"HETU_CACHE_DIR": str(tmp_path)}) == [0, -1, -2]
    # NVRTC's cache holds each kernel's source.
    sources = [path.read_bytes() for path in tmp_path.glob("kernels/*")]
    assert sources or not BACK_END.exists()
    assert not any(b"telltale" in source for source in sources)
