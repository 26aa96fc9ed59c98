"""Bad input raises a HetuError that names the cause and the user's line, and changes nothing."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, here, refused, run, total

# Four petabytes of float32: more than any address space, whatever the kernel overcommits.
IMPOSSIBLE_SHAPE = (2**25, 2**25)


class Model:
    """All its state is updated by nodes that come before the lookup that can fail."""

    def __init__(self, ctx, optimize):
        self.x, self.x_line = ht.Variable("features"), here()
        self.ids = ht.Variable("ids")
        self.weight = ht.init.random_normal((13, 2), name="weight")
        data = np.arange(60.0).reshape(30, 2) / 60
        y, self.product_line = ht.matmul_op(self.x, self.weight), here()
        y = ht.batch_normalization_op(y, ht.init.ones((2,)), ht.init.zeros((2,)), momentum=0.1)
        y = ht.dropout_op(y, 0.5) + ht.dataloader_op([ht.Dataloader(data, 6, shuffle=True)])
        table = ht.init.random_normal((47, 2), name="table")
        rows, self.lookup_line = ht.embedding_lookup_op(table, self.ids), here()
        self.nodes = [ht.optim.AdamOptimizer(0.1).minimize(loss) for loss in (total(y * y), total(rows * rows))]
        self.nodes += [y, rows]
        self.executor = ht.Executor(self.nodes, ctx=ctx, seed=1, optimize=optimize)
        self.feeds = {self.x: np.random.default_rng(0).normal(size=(6, 13)), self.ids: np.array([1, 46, 1])}

    def run(self, changes=None, **options):
        return run(self.executor, self.feeds | (changes or {}), **options)


@pytest.fixture
def model(ctx, optimize):
    """A model that, after the test, must train on exactly like one that never saw the bad input."""
    model, twin = Model(ctx, optimize), Model(ctx, optimize)
    model.run()
    twin.run()
    yield model
    for _ in range(2):
        for actual, expected in zip(model.run()[2:], twin.run()[2:], strict=True):
            assert_close(actual, expected)
    expected_state = twin.executor.state_dict()
    for key, value in model.executor.state_dict().items():
        assert_close(value, expected_state[key])


def test_mismatched_feed_names_the_node_and_both_sizes(model):
    with refused(ValueError, "matmul", 17, 13, at=model.product_line):
        model.run({model.x: np.ones((6, 17))})


def test_missing_feed(model):
    with refused(ValueError, "features", or_at=model.x_line):
        model.executor.run(feed_dict={model.ids: np.array([1, 2, 3])})


@pytest.mark.parametrize("bad_id", [47, 53, -1, 2**32 + 1])
def test_id_out_of_range(bad_id, model):
    with refused(IndexError, bad_id, 47, at=model.lookup_line):
        model.run({model.ids: np.array([1, 2, bad_id])})


@pytest.mark.parametrize("bad_id", [47.0, -1.0, 1e30, np.inf, np.nan])
def test_float_id_out_of_range(bad_id, model):
    with refused(IndexError, 47, at=model.lookup_line):
        model.run({model.ids: np.array([1, 2, bad_id])})


@pytest.mark.parametrize(
    "feed",
    ["text", None, {"a": 1}, np.array(["a", "b"]), np.ones((6, 13), complex)],
    ids=lambda feed: type(feed).__name__,
)
def test_feed_that_is_no_tensor(feed, model):
    with refused(TypeError, or_at=model.x_line):
        model.run({model.x: feed})


def test_ragged_feed(model):
    with refused((TypeError, ValueError), or_at=model.x_line):
        model.run({model.x: [[1.0, 2.0], [3.0]]})


def test_sparse_feed_for_a_dense_operand(model, ctx):
    matrix = ht.sparse_array(np.ones(1), ([0], [0]), (3, 1), ctx)
    with pytest.raises(ht.HetuError):
        model.run({model.ids: matrix})


def test_feed_key_that_is_no_node(model):
    with refused(TypeError):
        model.run({"features": np.ones((6, 13))})


def test_variable_cannot_be_fed(model):
    with pytest.raises(ht.HetuError, match="weight") as caught:
        model.run({model.weight: np.ones((13, 2))})
    assert isinstance(caught.value, ValueError)


def test_unknown_group_names_the_known_ones(model):
    with refused((ValueError, KeyError), "tarin", "default"):
        model.run(name="tarin")


def test_allocation_that_cannot_be_met(model):
    huge, line = ht.broadcast_shape_op(total(model.x), IMPOSSIBLE_SHAPE), here()
    with refused(MemoryError, or_at=line):
        model.run(eval_node_list=[*model.nodes, huge])


def test_array_or_variable_that_cannot_be_allocated(ctx):
    with refused(MemoryError):
        ht.empty(IMPOSSIBLE_SHAPE, ctx)
    variable, line = ht.init.zeros(IMPOSSIBLE_SHAPE), here()
    with refused(MemoryError, or_at=line):
        ht.Executor([variable], ctx=ctx)
    with refused((MemoryError, ValueError)):
        ht.empty((2**32, 2**32), ctx)


def test_bad_id_in_the_last_of_many_is_found(ctx):
    ids, value = ht.Variable("ids"), np.zeros(100_000, np.int64)
    rows, line = ht.embedding_lookup_op(ht.init.ones((4, 8)), ids), here()
    value[-1] = 4
    with refused(IndexError, 4, at=line):
        evaluate([rows], ctx, {ids: value})


@pytest.mark.parametrize("bad_id", [4, -1])
def test_bad_id_is_found_when_only_the_update_needs_it(bad_id, ctx, optimize):
    """The gradient of a sum does not read the rows, so the lookup itself is dead code."""
    ids = ht.Variable("ids")
    rows, line = ht.embedding_lookup_op(ht.init.ones((4, 2), name="table"), ids), here()
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(rows))], ctx=ctx, optimize=optimize)
    with refused(IndexError, bad_id, 4, at=line):
        run(executor, {ids: [0, bad_id]})
    assert_equal(executor.state_dict()["table"], np.ones((4, 2)))


def test_known_shapes_are_checked_at_construction():
    hidden = ht.relu_op(ht.init.ones((64, 128)))
    with refused(ValueError, "matmul", 128, 256):
        ht.matmul_op(hidden, ht.init.ones((256, 10)))
    with refused(ValueError, 128, 127):
        hidden + ht.init.ones((127,))


def test_error_in_a_differentiated_graph_points_at_the_forward_node(ctx):
    a, b = ht.Variable("a"), ht.Variable("b")
    y, line = a * b, here()
    gradients = ht.gradients(y, [a])
    with refused(ValueError, 5, 7, at=line):
        evaluate(gradients, ctx, {a: np.ones(5), b: np.ones(7)})


def test_starting_gradient_of_the_wrong_shape(ctx):
    x = ht.Variable("x")
    gradients, line = ht.gradients(x * 2, [x], insert_grad=ht.init.ones((7,))), here()
    with refused(ValueError, 5, 7, or_at=line):
        evaluate(gradients, ctx, {x: np.ones(5)})


def test_manual_gradient_of_the_wrong_shape(ctx):
    optimizer, g = ht.optim.SGDOptimizer(), ht.Variable("g")
    optimizer.params = [ht.init.ones((5,))]
    train, line = ht.optim.OptimizerOp([g], optimizer), here()
    with refused(ValueError, 5, 7, or_at=line):
        evaluate([train], ctx, {g: np.ones(7)})


def ones(*shape):
    return ht.init.ones(shape)


WRONG_KINDS = {
    "string-operand": lambda: ht.add_op(ones(2), "one"),
    "array-operand": lambda: ht.matmul_op(ones(2, 2), np.ones((2, 2))),
    "none-operand": lambda: ht.relu_op(None),
    "string-constant": lambda: ht.addbyconst_op(ones(2), "one"),
    "string-axis": lambda: ht.reduce_sum_op(ones(2), "rows"),
    "string-index": lambda: ones(2)["first"],
    "string-value": lambda: ht.Variable("v", value="text"),
    "string-array": lambda: ht.array("text", ht.cpu(0)),
    "string-data": lambda: ht.Dataloader("text", 2),
    "string-fetch": lambda: ht.Executor(["loss"], ctx=ht.cpu(0)),
    "string-loss": lambda: ht.optim.SGDOptimizer().minimize("loss"),
    "string-in-node-list": lambda: ht.gradients(ones(2), ["x"]),
    "string-learning-rate": lambda: ht.optim.SGDOptimizer("fast"),
}
BAD_ARGUMENTS = {
    "negative-size": lambda: ht.init.zeros((2, -3)),
    "negative-array-size": lambda: ht.empty((2, -3)),
    "rank-13": lambda: ht.array_reshape_op(ones(1), (1,) * 13),
    "fans-of-a-vector": lambda: ht.init.xavier_normal((5,)),
    "zero-batch-size": lambda: ht.Dataloader(np.ones((6, 2)), 0),
    "zero-step-size": lambda: ht.lr.StepScheduler(0.1, 0),
    "plateau-mode": lambda: ht.lr.ReduceOnPlateauScheduler(0.1, mode="lowest"),
    "plateau-threshold-mode": lambda: ht.lr.ReduceOnPlateauScheduler(0.1, threshold_mode="ratio"),
    "zero-threads": lambda: ht.set_num_threads(0),
}


@pytest.mark.parametrize("call", WRONG_KINDS.values(), ids=WRONG_KINDS)
def test_wrong_kind_of_object(call):
    with refused(TypeError):
        call()


@pytest.mark.parametrize("call", BAD_ARGUMENTS.values(), ids=BAD_ARGUMENTS)
def test_bad_argument(call):
    with refused(ValueError):
        call()


@pytest.mark.parametrize("name", ["padding", "stride", "dilation"])
def test_window_past_its_limit(name):
    with refused(ValueError, name, str(2**20)):
        ht.conv2d_op(ones(1, 1, 2, 2), ones(1, 1, 1, 1), **{name: 2**20 + 1})


def test_sides_past_their_limits(cpu):
    with refused(ValueError, str(2**31 - 2)):
        ht.sparse_array([1.0], ([0], [0]), (1, 2**31 - 1), cpu)
    with refused(ValueError, str(2**31 - 1)):
        ht.argmax_op(ones(2**31), 0)
    x = ht.Variable("x", dtype=np.float64)
    row = ht.broadcast_shape_op(x, (1, 2**31))
    product, line = ht.matmul_op(row, row, trans_B=True), here()
    with refused(ValueError, str(2**31 - 1), at=line):
        ht.Executor([product], ctx=cpu).explain(feed_dict={x: np.ones(1)})


def test_lists_of_outputs_and_starting_gradients_must_be_parallel():
    x = ones(2)
    with refused(ValueError):
        ht.gradients([x * 2, x * 3], [x], insert_grad=[x])


def test_manual_optimizer_needs_one_gradient_per_parameter():
    optimizer = ht.optim.SGDOptimizer()
    optimizer.params = [ones(2), ones(2)]
    with refused(ValueError):
        ht.optim.OptimizerOp([ones(2)], optimizer)


@pytest.mark.parametrize(
    ("dtype", "fed", "words"), [(np.float32, 2**24 + 1, ["integers"]), (np.int32, 2**32 + 1, ["out of range"])]
)
def test_id_that_its_dtype_cannot_hold_is_refused(dtype, fed, words, ctx):
    ids = ht.Variable("ids", dtype=dtype)
    table = ht.Variable("table", np.zeros((2**24 + 4, 1), np.uint8), trainable=False)
    with refused(IndexError, *words):
        evaluate([ht.embedding_lookup_op(table, ids)], ctx, {ids: np.array([fed])})


def test_first_bad_id_is_the_one_reported(ctx):
    ids = ht.Variable("ids")
    with refused(IndexError, 1000):
        evaluate([ht.embedding_lookup_op(ht.init.ones((4, 2)), ids)], ctx, {ids: np.r_[0, 1, 1000:2000]})


def test_feed_too_large_to_copy(ctx):
    x = ht.Variable("x")
    with refused(MemoryError, "x"):
        evaluate([x + 1], ctx, {x: np.broadcast_to(np.float32(1), IMPOSSIBLE_SHAPE)})


@pytest.mark.parametrize(
    "call",
    [
        lambda: ht.Executor([], cache_bound="many"),
        lambda: ht.dataloader_op([[np.ones(4)]]),
        lambda: ht.dataloader_op([{"raw_data": np.ones(4), "batch": 2}]),
        lambda: ht.Dataloader(np.ones(4), 2, "train", "no function"),
        lambda: ht.GNNDataLoaderOp(3),
        lambda: ht.Variable("x") + 10**400,
        lambda: float(ht.array(np.ones(3))),
        lambda: ht.softmax_func("text"),
    ],
)
def test_argument_of_the_wrong_kind(call):
    with refused(TypeError):
        call()
