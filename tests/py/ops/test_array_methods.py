"""The same expression, on a node and on a NumPy array."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run

WEIGHTS = np.linspace(-1, 1, 20).reshape(4, 5)
EXPRESSIONS = {
    "reshape": lambda x: x.reshape(-1, 6),
    "reshape_by_a_list": lambda x: x.reshape((4, 3, 2)),
    "transpose": lambda x: x.transpose(1, 0, 2),
    "T": lambda x: x.T,
    "swapaxes": lambda x: x.swapaxes(0, -1),
    "sum": lambda x: x.sum(),
    "sum_over_none": lambda x: x.sum(()),
    "mean": lambda x: x.mean((0, 2), keepdims=True),
    "var": lambda x: x.var(1, ddof=1),
    "max": lambda x: x.max(-1),
    "min": lambda x: x.min(),
    "prod": lambda x: x.prod(0),
    "argmax": lambda x: x.argmax(1, keepdims=True),
    "any": lambda x: (x > 1).any(-1),
    "all": lambda x: (+x).all(),
    "argmin": lambda x: x.argmin(),
    "cumsum": lambda x: x.cumsum(),
    "astype": lambda x: (x * 3).astype("int32"),
    "squeeze": lambda x: x[:1, 1:2].squeeze(),
    "element": lambda x: x[1, -1, 2] * 2,
    "list_index": lambda x: x[:, [2, 0, 2]],
    "array_indices": lambda x: x[np.array([[0], [1]]), :, np.array([3, -1, 0])],
    "node_index": lambda x: x[0, x[1, :, 0].argmax()],
    "integer_beside_an_array": lambda x: x[0, :, [1, 2]],
    "array_operand": lambda x: np.arange(4) * x - WEIGHTS[:, 0],
    "matmul": lambda x: WEIGHTS[:2, :3] @ x @ WEIGHTS,
    "logic": lambda x: ((x > 0) & (x < WEIGHTS[:, 4])) | ~(x >= -1),
    "shifts": lambda x: ((x * 9).astype("int64") << 3) >> 1,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_node_does_what_an_array_does(name, ctx, rng):
    array = rng.normal(size=(2, 3, 4)).astype(np.float32)
    x, expected = ht.Variable("x", shape=array.shape), EXPRESSIONS[name](array)
    node = EXPRESSIONS[name](x)
    (result,) = evaluate([node], ctx, {x: array})
    assert (node.shape, node.dtype, result.dtype.kind) == (expected.shape, result.dtype, expected.dtype.kind)
    assert_close(result, expected)


def test_a_mask_is_no_index():
    x = ht.Variable("x", dtype="float32", shape=(3,))
    with refused(TypeError, "where_op"):
        x[x > 0]


def test_where_takes_numbers_and_arrays(ctx):
    x = ht.Variable("x")
    nodes = [
        ht.where_op(x > 0, x, -1),
        ht.where_op(x > 0, 7, x),
        ht.where_op(x > 0, 1, 0),
        ht.where_op(x > 0, np.array([4.0, 5]), x),
    ]
    assert_equal(evaluate(nodes, ctx, {x: [2.0, -3.0]}), [[2, -1], [7, -3], [1, 0], [4, -3]])


def test_an_array_operand_is_no_state(ctx, tmp_path):
    def weights_beside(operand):
        x = ht.Variable("x")
        y = (x + operand) @ ht.init.he_normal((5, 2), "w")
        executor = ht.Executor([y], ctx=ctx, seed=1)
        executor.export(tmp_path / "model.hetu", x, y)
        ones = np.ones((4, 5), np.float32)
        assert_close(ht.load_model(tmp_path / "model.hetu")(ones)[0], (1 + operand * ones) @ executor.state_dict()["w"])
        return executor.state_dict()

    with_array, with_number = weights_beside(WEIGHTS), weights_beside(2)
    assert list(with_array) == ["w"]
    assert_equal(with_array["w"], with_number["w"])


def test_evaluate_consumes_no_batch_and_changes_nothing(ctx):
    def build():
        x = ht.dataloader_op([ht.Dataloader(np.arange(12.0).reshape(6, 2), 2, "train")])
        w, count = ht.Variable("w", value=[1.0, 1.0]), ht.Variable("count", value=[0], trainable=False)
        loss = (ht.dropout_op(x, 0.5) * w).sum()
        nodes = [loss, ht.optim.SGDOptimizer(0.01).minimize(loss)]
        return (
            ht.Executor({"train": nodes}, ctx=ctx, seed=0),
            x,
            [ht.assign_op(count, count + 1), ht.uniform_sample_op([2])],
            nodes[1],
        )

    (observed, x, effects, train), (untouched, *_) = build(), build()
    for step in range(3):
        assert_equal(observed.evaluate(x * 2), np.arange(4 * step, 4 * step + 4).reshape(2, 2) * 2)
        assert observed.evaluate(effects)[0] == 1
        assert run(observed, name="train")[0] == run(untouched, name="train")[0]
    with refused(ValueError, "no value", or_at=str(train.handle.site)):
        observed.evaluate(train)
