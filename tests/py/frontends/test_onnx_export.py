"""Exported files: ONNX's checker accepts them, ONNX Runtime agrees with Hetu on them, and they import again."""

from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, refused, run
from onnx_helpers import RULES, in_hetu, in_onnx_runtime, named, onnx, open_session
from operator_table import CASES, collectives
from operator_table.case import Sample

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
WORKLOADS = {
    "mlp": {"batch": 6, "inputs": 20, "hidden": 9},
    "cnn": {"batch": 4, "width": 3, "side": 8},
    "resnet": {"batch": 4, "width": 4, "side": 8},
    "lstm": {"batch": 4, "steps": 5, "inputs": 3, "hidden": 6},
    "transformer": {"batch": 2, "length": 5, "width": 8, "heads": 2, "layers": 2, "vocab": 7},
    "wdl": {"batch": 8, "rows": 100, "dim": 4, "fields": 3, "hidden": 5},
}

# These have a rule, which refuses some of their uses.
PARTLY_REFUSED = {"adaptive_pool", "cumulate", "index", "pool"}
ROWS = [case for case in CASES if not case.training and case not in collectives.CASES]
NOT_IMPORTED = {"RandomUniform", "RandomNormal", "Compress"}


def onnx_runtime_can_run(sample):
    """It aborts on a recurrence without samples, and reflects only once."""
    if sample.case.name == "recurrence_op":
        return 0 not in sample.call.inputs[0].shape
    return (sample.case.name, sample.call.keywords.get("mode")) != ("apply.pad", "reflect")


@pytest.mark.parametrize("case", ROWS, ids=str)
def test_row_of_the_operator_table(case, cpu, tmp_path):
    path = tmp_path / "row.onnx"
    for sample in filter(onnx_runtime_can_run, (Sample(case, call) for call in case.calls)):
        nodes, feeds = sample.leaves(cpu, np.float32)
        executor = ht.Executor([output := sample.build(nodes)], ctx=cpu)
        (ours,) = run(executor, feeds)
        try:
            ht.onnx.export(executor, list(feeds), [output], path)
        except ht.onnx.UnsupportedError as error:
            operators = {problem.replace(":", ",").partition(",")[0] for problem in error.problems}
            assert operators & RULES.keys() <= PARTLY_REFUSED
            continue
        model = onnx.load(path)
        onnx.checker.check_model(model, full_check=True)
        results = in_onnx_runtime(model, *feeds.values())
        if NOT_IMPORTED.isdisjoint(node.op_type for node in model.graph.node):
            results += in_hetu(model, cpu, *feeds.values())
        for result in results:
            assert result.dtype == ours.dtype
            assert_close(result, sample.expected, sample.tolerance(np.float32))


@pytest.fixture
def benchmark(monkeypatch, device):
    """A benchmark's executor after a step, with its inputs and its batches."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    import with_hetu
    import workloads

    def build(name, **sizes):
        workload = workloads.WORKLOADS[name](**sizes)
        executor, _, inputs = with_hetu.build_executor(name, workload, device)
        batches = [
            {inputs[key]: value for key, value in (batch | workload.constants).items()} for batch in workload.batches
        ]
        run(executor, batches[0])
        return executor, inputs, batches

    return build


@pytest.mark.parametrize("name", WORKLOADS)
def test_benchmark_model(name, benchmark, ctx, tmp_path):
    executor, inputs, batches = benchmark(name, **WORKLOADS[name])
    loss = executor.eval_node_dict["default"][0]
    outputs = {"loss": loss, "prediction": loss.inputs[0].inputs[0]}
    ht.onnx.hetu2onnx.export(executor, inputs, outputs, path := tmp_path / "model.onnx", name)
    onnx.checker.check_model(path, full_check=True)
    # The transformer's own reshapes fix its batch.
    for rows in [None] if name == "transformer" else [None, 1]:
        feeds = {node: batches[1][node][:rows] for node in inputs.values()}
        expected = run(executor, feeds, eval_node_list=list(outputs.values()))
        for results in (in_onnx_runtime(path, *feeds.values()), in_hetu(path, ctx, *feeds.values())):
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted, 2e-5)


def test_sparse_benchmark_is_refused(benchmark, tmp_path):
    pytest.importorskip("scipy", reason="SciPy is not installed")
    executor, inputs, _ = benchmark("gcn", nodes=20, degree=2, inputs=3, hidden=4)
    with refused(ht.onnx.UnsupportedError, "csrmm"):
        ht.onnx.export(executor, inputs, executor.eval_node_dict["default"][:1], tmp_path / "gcn.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def layer(ctx, rng):
    x = ht.Variable("x")
    w = ht.Variable("w", value=rng.normal(size=(40, 30)))
    y = ht.relu_op(x @ w + ht.Variable("w", value=rng.normal(size=30)))
    return ht.Executor([y], ctx=ctx), x, y


def shape_of(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_sizes_stay_free(layer, rng, tmp_path):
    executor, x, y = layer
    path = tmp_path / "layer.onnx"
    with refused(ValueError, "Run the executor", "feed_dict"):
        ht.onnx.export(executor, [x], [y], path)
    options = {"feed_dict": {x: np.zeros((2, 3, 40))}}
    for axes, shape in [(None, ["batch", 3]), ({}, [2, 3]), ({x: {0: "n", -2: "length"}}, ["n", "length"])]:
        ht.onnx.export(executor, [x], [y], path, dynamic_axes=axes, **options)
        graph = onnx.load(path).graph
        assert [shape_of(graph.input[0]), shape_of(graph.output[0])] == [[*shape, 40], [*shape, 30]]
    array = rng.normal(size=(5, 7, 40))
    assert_close(in_onnx_runtime(path, array)[0], run(executor, {x: array})[0])


def test_external_data(layer, ctx, rng, tmp_path):
    executor, x, y = layer
    (expected,) = run(executor, {x: (array := rng.normal(size=(2, 40)))})
    ht.onnx.export(executor, x, y, path := tmp_path / "layer.onnx", external_data=True)
    assert path.stat().st_size < 1000 < (tmp_path / "layer.onnx.data").stat().st_size
    onnx.checker.check_model(path)
    assert_close(in_onnx_runtime(path, array)[0], expected)
    assert_close(in_hetu(path, ctx, array)[0], expected)


def test_large_weights_go_to_a_second_file(layer, tmp_path, monkeypatch):
    executor, x, y = layer
    run(executor, {x: np.ones((1, 40))})
    monkeypatch.setattr(ht.onnx._files, "_LARGEST_PROTOBUF", 4000)
    with refused(ValueError, "external_data"):
        ht.onnx.export(executor, x, y, tmp_path / "a.onnx", external_data=False)
    ht.onnx.export(executor, x, y, tmp_path / "a.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "a.onnx.data"]


def test_any_node_can_be_an_input_or_an_output(ctx, tmp_path):
    loader = ht.dataloader_op([ht.Dataloader(np.ones((6, 2), np.float32), 3, "default")])
    middle = ht.custom_op(lambda x: x + 1, [loader])
    executor = ht.Executor([y := middle * 2], ctx=ctx)
    run(executor)
    ht.onnx.export(executor, {"in": middle}, {"out": y, "same": middle}, tmp_path / "a.onnx")
    session = open_session(tmp_path / "a.onnx")
    assert_equal(session.run(["out", "same"], named(session, [np.float32([[1, 2]])])), [[[2, 4]], [[1, 2]]])


def test_layers_export_with_their_statistics(ctx, rng, tmp_path):
    network = ht.nn.Sequential(
        ht.nn.Conv2d(2, 3, 3), ht.nn.BatchNorm2d(3), ht.nn.Dropout(0.5), ht.nn.Flatten(), ht.nn.Linear(12, 2)
    )
    y = network(x := ht.Variable("x"))
    executor = ht.Executor([y], ctx=ctx)
    run(executor, {x: rng.normal(3, 2, size=(4, 2, 4, 4))}, training=True)
    ht.onnx.export(executor, [x], [y], tmp_path / "a.onnx")
    array = rng.normal(size=(3, 2, 4, 4))
    assert_close(in_onnx_runtime(tmp_path / "a.onnx", array)[0], run(executor, {x: array})[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(dtype, ctx, rng, tmp_path):
    x = ht.Variable("x", dtype=dtype)
    y = ht.tanh_op(x @ ht.Variable("w", value=rng.normal(size=(3, 2)), dtype=dtype))
    executor = ht.Executor([y], ctx=ctx)
    (expected,) = run(executor, {x: (array := rng.normal(size=(4, 3)).astype(dtype))})
    ht.onnx.export(executor, [x], [y], tmp_path / "a.onnx")
    (result,) = open_session(tmp_path / "a.onnx").run(None, {"x": array})
    assert result.dtype == dtype
    assert_close(result, expected)


def test_bad_calls_leave_the_old_file(layer, tmp_path):
    executor, x, y = layer
    run(executor, {x: np.ones((1, 40))})
    (path := tmp_path / "a.onnx").write_text("old")
    with pytest.raises(ht.onnx.UnsupportedError) as caught:
        ht.onnx.export(executor, [x], [ht.hash_ids_op(ht.custom_op(np.abs, [y]), 4)], path)
    assert [problem.partition(",")[0] for problem in caught.value.problems] == ["custom", "hash_ids"]
    with refused(ValueError, '"x"', "among the inputs"):
        ht.onnx.export(executor, [], [y], path)
    with refused(ValueError, '"stranger"'):
        ht.onnx.export(executor, [x], [y + ht.Variable("stranger", value=[1])], path)
    with refused(ValueError, "axis 2"):
        ht.onnx.export(executor, [x], [y], path, dynamic_axes={x: {2: "n"}})
    for place in (tmp_path, tmp_path / "absent" / "a.onnx"):
        with refused(OSError, "cannot", place.name):
            ht.onnx.export(executor, [x], [y], place, external_data=True)
    assert [(item.name, item.read_text()) for item in tmp_path.iterdir()] == [("a.onnx", "old")]
