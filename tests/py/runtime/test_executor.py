"""Groups, results, configuration and devices of an Executor."""

import gc

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, in_new_process, refused, run, total


@pytest.fixture
def weight():
    return ht.Variable("weight", value=np.array([1.0, 2.0]))


def descend(loss):
    return ht.optim.SGDOptimizer(learning_rate=0.25).minimize(loss)


def test_list_is_the_default_group(ctx):
    x = ht.Variable("x")
    executor = ht.Executor([x + 1, x * 2], ctx=ctx)
    for results in (executor.run(feed_dict={x: np.array([3.0])}), executor.run("default", {}, {x: np.array([3.0])})):
        assert isinstance(results, list)
        assert all(isinstance(result, ht.NDArray) and result.ctx == ctx for result in results)
        assert [result.asnumpy().tolist() for result in results] == [[4], [6]]


def test_groups_share_variables(weight, ctx):
    executor = ht.Executor({"train": [descend(total(weight))], "validate": [weight * 2]}, ctx=ctx)
    assert executor.run("train") == [None]
    assert_equal(run(executor, name="validate")[0], [1.5, 3.5])


def test_group_needs_only_its_own_feeds_and_ignores_others(ctx):
    x, y = ht.Variable("x"), ht.Variable("y")
    executor = ht.Executor({"one": [x + 1], "both": [x + y]}, ctx=ctx)
    assert_equal(run(executor, {x: [1.0]}, "one")[0], [2])
    assert_equal(run(executor, {x: [1.0], y: [5.0], ht.Variable("stranger"): [0.0]}, "one")[0], [2])


def test_fetches_see_values_from_before_the_update(weight, ctx, optimize):
    loss = total(weight * weight)
    executor = ht.Executor([descend(loss), weight, loss, weight[::-1]], ctx=ctx, optimize=optimize)
    first, second = run(executor), run(executor)
    assert first[0] is None
    assert [result.tolist() for result in first[1:]] == [[1, 2], [5], [2, 1]]
    assert [result.tolist() for result in second[1:]] == [[0.5, 1], [1.25], [1, 0.5]]


def test_eval_node_list_holds_for_one_call(ctx):
    x = ht.Variable("x")
    doubled = x * 2
    executor = ht.Executor([doubled + 1], ctx=ctx)
    assert [result.tolist() for result in run(executor, {x: [3.0]}, eval_node_list=[doubled, x])] == [[6], [3]]
    assert [result.tolist() for result in run(executor, {x: [3.0]})] == [[7]]


def test_eval_node_list_without_the_optimizer_does_not_train(weight, ctx):
    loss = total(weight)
    executor = ht.Executor([loss, descend(loss)], ctx=ctx)
    run(executor, eval_node_list=[loss])
    assert_equal(executor.state_dict()["weight"], [1, 2])


def test_shapes_and_ranks_may_change_between_runs(ctx, optimize, rng):
    x = ht.Variable("x")
    executor = ht.Executor([ht.reduce_sum_op(ht.tanh_op(x) * x, -1, keepdims=True)], ctx=ctx, optimize=optimize)
    # The second round returns to shapes whose plans a bounded cache may have dropped.
    for shape in [(2, 3), (300, 200), (5,), (0, 4), (2, 3, 4), *((n, 3) for n in range(1, 150))] * 2:
        value = rng.normal(size=shape)
        assert_close(run(executor, {x: value})[0], (np.tanh(value) * value).sum(-1, keepdims=True))


@pytest.mark.parametrize("as_numpy", [False, True])
def test_results_belong_to_the_caller(as_numpy, ctx, optimize):
    x = ht.Variable("x")
    executor = ht.Executor([x * 2, x, ht.array_reshape_op(x, [-1])], ctx=ctx, optimize=optimize)
    feed, kept = np.empty(1000, np.float32), []
    for step in range(3):
        feed[:] = step
        kept.append(executor.run(feed_dict={x: feed}, convert_to_numpy_ret_vals=as_numpy))
    feed[:] = -1
    del executor
    gc.collect()
    for step, results in enumerate(kept):
        for result, factor in zip(results, [2, 1, 1], strict=True):
            assert_equal(result if as_numpy else result.asnumpy(), np.full(1000, factor * step))


def test_writing_to_a_result_changes_nothing_else(weight, ctx, optimize):
    constant = ht.Variable("constant", value=np.array([1.0, 2.0]), trainable=False)
    scaled = weight * 1
    fetches = [weight, scaled, scaled, weight * 1, constant + 0, ht.oneslike_op(weight) * constant]
    executor = ht.Executor(fetches, ctx=ctx, optimize=optimize)
    for _ in range(2):
        for result in run(executor):
            assert_equal(result, [1, 2])
            result[:] = 9


def test_one_element_result_converts_to_float(weight, ctx):
    executor = ht.Executor([total(weight)], ctx=ctx)
    for loss in (run(executor)[0], executor.run()[0].asnumpy()):
        assert isinstance(loss, np.ndarray)
        assert loss.shape == (1,)
        assert "%f" % loss == "3.000000"  # noqa: UP031 - as classic programs print it
        assert float((loss + loss) / 4) == 1.5


def test_variables_with_one_name_do_not_share_storage(ctx):
    trained, other = ht.Variable("w", value=np.ones(2)), ht.Variable("w", value=np.ones(2))
    executor = ht.Executor([descend(total(trained)), trained, other], ctx=ctx)
    run(executor)
    assert [result.tolist() for result in run(executor)[1:]] == [[0.75, 0.75], [1, 1]]


def test_second_executor_starts_from_the_initial_values(weight, ctx):
    nodes = [weight, descend(total(weight))]
    first = ht.Executor(nodes, ctx=ctx)
    run(first)
    assert_equal(evaluate(nodes, ctx)[0], [1, 2])
    assert_equal(run(first)[0], [0.75, 1.75])


def test_placeholder_to_arr_map_is_live(weight, ctx):
    executor = ht.Executor([descend(total(weight))], ctx=ctx)
    array = executor.config.placeholder_to_arr_map[weight]
    run(executor)
    assert_equal(array.asnumpy(), [0.75, 1.75])


@pytest.mark.parametrize("trainable", [True, False])
def test_weights_written_from_outside_are_read_anew(trainable, ctx, rng):
    """A back end may keep a packed or folded copy of a weight, which must not go stale."""
    x, value = ht.Variable("x"), rng.normal(size=(16, 16, 3, 3))
    kernel = ht.Variable("kernel", value=value, trainable=trainable)
    executor = ht.Executor([ht.conv2d_op(x, kernel, 1, 1), kernel * 2], ctx=ctx)
    feeds = {x: rng.normal(size=(2, 16, 8, 8))}
    before = run(executor, feeds)
    array = executor.config.placeholder_to_arr_map[kernel]
    for factor in (2, -1):
        array[:] = factor * value
        for actual, original in zip(run(executor, feeds), before, strict=True):
            assert_close(actual, factor * original)


def test_attributes(weight, ctx):
    x, frozen = ht.Variable("x"), ht.Variable("frozen", value=np.ones(2), trainable=False)
    output = ht.relu_op(x * weight + frozen)
    executor = ht.Executor([output], ctx=ctx)
    order = list(executor.topo_order)
    assert order[-1] == output
    assert len(order) == len(set(order)) == 6
    assert all(order.index(source) < order.index(node) for node in order for source in node.inputs)
    assert list(executor.param_nodes) == [weight]
    assert [executor.comm_mode, executor.ps_comm, executor.rank, executor.local_rank] == [None] * 4
    assert executor.batch_num is None


def test_config_object_equals_keywords(ctx):
    noise = ht.init.random_normal((5,))
    config = ht.HetuConfig(eval_node_list=[noise], train_name="default", val_name="default", ctx=ctx, seed=4)
    assert_equal(run(ht.Executor([noise], config=config))[0], evaluate([noise], ctx, seed=4)[0])


def test_server_options_are_ignored_in_local_training(weight, ctx):
    options = {"use_sparse_pull": False, "cstable_policy": "LRU", "bsp": True, "prefetch": False}
    assert_equal(evaluate([weight], ctx, enable_lazy=False, cache_bound=3.0, log_path=None, **options)[0], [1, 2])


def test_executor_takes_the_enclosing_context(ctx):
    with ht.context(ctx):
        weight = ht.Variable("weight", value=np.array([1.0, 2.0]))
        executor = ht.Executor([weight * 2, descend(total(weight))])
    assert executor.run()[0].ctx == ctx
    assert_equal(run(executor)[0], [1.5, 3.5])


def test_executor_without_a_context_takes_the_best_device(weight):
    assert ht.Executor([weight * 2]).run()[0].ctx == (ht.gpu(0) if ht.cuda_available() else ht.cpu(0))


def test_absent_gpu_is_an_error(weight, monkeypatch):
    monkeypatch.delenv("HETU_DEVICE_MAP", raising=False)
    with refused(RuntimeError):
        ht.Executor([weight], ctx=ht.gpu(99)).run()
    with refused(RuntimeError):
        ht.array(np.ones(2), ht.gpu(99))


def program_that_names_a_gpu():
    x = ht.Variable("x")
    return evaluate([ht.relu_op(x, ctx=ht.gpu(3))], ht.gpu(3), {x: ht.array(np.array([-1, 2]), ht.gpu(3))})[0].tolist()


def test_device_map_redirects_gpus():
    assert in_new_process(program_that_names_a_gpu, environment={"HETU_DEVICE_MAP": "cpu"}) == [0, 2]


def test_explain_describes_a_plan_without_running_it(ctx):
    x, weight = ht.Variable("x"), ht.Variable("weight", value=np.ones((30, 20)))
    y = ht.matmul_op(x, weight)
    executor = ht.Executor({"train": [descend(total(y))], "product": [y]}, ctx=ctx)
    feeds = {x: np.ones((10, 30))}
    assert executor.explain("product", feeds).flops == 2 * 10 * 30 * 20
    plan = executor.explain("train", feeds)
    assert plan.steps
    assert all(step in str(plan) for step in plan.steps)
    assert_equal(executor.state_dict()["weight"], np.ones((30, 20)))


def explain_chain(link, ctx):
    """The optimized and the plain plan of twenty links."""
    y = x = ht.Variable("x")
    for _ in range(20):
        y = link(y)
    feeds = {x: np.ones((64, 64), np.float32)}
    return [ht.Executor([y], ctx=ctx, optimize=optimize).explain("default", feeds) for optimize in (True, False)]


def test_elementwise_chain_is_fused(ctx):
    optimized, plain = explain_chain(ht.tanh_op, ctx)
    assert len(optimized.steps) <= 5
    assert len(plain.steps) >= 20


def test_arena_is_reused_by_lifetime(ctx):
    optimized, plain = explain_chain(lambda y: ht.matmul_op(y, y), ctx)
    matrix_bytes = 64 * 64 * 4
    assert optimized.arena_bytes <= 4 * matrix_bytes
    assert plain.arena_bytes >= 19 * matrix_bytes
