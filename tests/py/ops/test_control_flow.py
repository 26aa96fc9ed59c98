"""cond, while_loop and assignments, as users see them."""

import signal

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, in_new_process, refused, run, total


@pytest.fixture(params=[True, False], ids=["optimised", "plain"])
def options(request, ctx):
    return {"ctx": ctx, "optimize": request.param}


def constant(value, name="constant"):
    return ht.Variable(name, value=np.array(value, np.float32), trainable=False)


def spy(x, calls, label):
    def forward(value):
        calls.append(label)
        return value

    def backward(value, result, gradient):
        calls.append(f"{label}'")
        return gradient

    return ht.custom_op(forward, x, backward)


def test_only_the_taken_branch_runs_forward_and_backward(options):
    calls, flag, x = [], ht.Variable("flag"), ht.Variable("x")
    y = ht.cond(flag, lambda: spy(x * 2, calls, "true"), lambda: spy(x * x, calls, "false"))
    executor = ht.Executor([y, *ht.gradients(y, [x])], **options)
    for taken, expected in [(1, [[6], [2]]), (0, [[9], [6]])] * 3:
        calls.clear()
        assert_equal(run(executor, {flag: [taken], x: [3.0]}), expected)
        assert calls == (["true", "true'"] if taken else ["false", "false'"])


def test_a_call_on_constants_is_skipped_with_its_branch(options):
    calls, flag, x = [], ht.Variable("flag"), ht.Variable("x")
    y = ht.cond(flag, lambda: spy(ht.zeroslike_op(x) + 1, calls, "true"), lambda: x)
    assert_equal(evaluate([y], feeds={flag: [0], x: [5.0]}, **options), [[5]])
    assert calls == []


def test_work_on_constants_that_a_branch_shares_is_not_skipped(options):
    flag, x = ht.Variable("flag"), ht.Variable("x")

    def scaled():
        return 3**x * x

    y = ht.cond(flag, scaled, lambda: x) + scaled()
    _, gradient = evaluate([y, *ht.gradients(y, [x])], feeds={flag: [0], x: [2.0]}, **options)
    assert_close(gradient, [1 + 9 + 18 * np.log(3)])


def test_the_other_branch_neither_faults_nor_spreads_nan(options):
    flag, ids, x = ht.Variable("flag"), ht.Variable("ids"), ht.Variable("x")
    table = ht.Variable("table", value=np.ones(4))
    y = ht.cond(flag, lambda: ht.embedding_lookup_op(table, ids) * ht.sqrt_op(x), lambda: x * 3)
    executor = ht.Executor([y, *ht.gradients(y, [x, table])], **options)
    value, for_x, for_table = run(executor, {flag: [0], ids: [9], x: [-1.0]})
    assert (value.tolist(), for_x.tolist(), for_table.tolist()) == ([-3], [3], [0] * 4)
    with refused(IndexError, 9):
        run(executor, {flag: [1], ids: [9], x: [1.0]})


def test_nested_branches_with_several_results(options):
    p, q, x = ht.Variable("p"), ht.Variable("q"), ht.Variable("x")

    def inner():
        square = x * x
        return ht.cond(q, lambda: [square * x, x], lambda: [square, -x])

    a, b = ht.cond(p, inner, lambda: [x + 1, ht.zeroslike_op(x)])
    (slope,) = ht.gradients(a + b, [x])
    executor = ht.Executor([a, b, slope, *ht.gradients(slope, [x])], **options)
    for flags, expected in {(1, 1): [8, 2, 13, 12], (1, 0): [4, -2, 3, 2], (0, 1): [3, 0, 1, 0]}.items():
        assert_equal(np.ravel(run(executor, {p: [flags[0]], q: [flags[1]], x: [2.0]})), expected)


def test_a_gradient_taken_inside_a_branch(options):
    flag, x = ht.Variable("flag"), ht.Variable("x")
    outside = x * x
    y = ht.cond(flag, lambda: ht.gradients(outside * x, [x])[0] + 1, lambda: x)
    executor = ht.Executor([y], **options)
    assert [run(executor, {flag: [taken], x: [2.0]})[0].item() for taken in (1, 0)] == [13, 2]


def test_training_through_a_branch_equals_training_that_branch(options, rng):
    def trained(taken, branching):
        flag, x = ht.Variable("flag"), ht.Variable("x")
        w = ht.Variable("w", value=np.arange(12).reshape(4, 3) / 10)
        scale, bias = ht.init.ones((3,), name="scale"), ht.init.zeros((3,), name="bias")

        def normed():
            return ht.tanh_op(ht.batch_normalization_op(ht.matmul_op(x, w), scale, bias))

        def plain():
            return ht.relu_op(ht.matmul_op(x, w) * scale + bias)

        y = ht.cond(flag, normed, plain) if branching else normed() if taken else plain()
        executor = ht.Executor([ht.optim.MomentumOptimizer(0.01).minimize(total(y * y))], **options)
        for batch in batches:
            run(executor, {flag: [taken], x: batch})
        return executor.state_dict()

    batches = rng.normal(size=(4, 5, 4))
    untouched = {"scale.running_mean": np.zeros(3), "scale.running_var": np.ones(3)}
    for taken in (1, 0):
        expected = untouched | trained(taken, branching=False)
        for name, value in trained(taken, branching=True).items():
            assert_close(value, expected[name])


def test_each_branch_may_assign_the_same_variable(options):
    flag, count = ht.Variable("flag"), constant([5], "count")
    executor = ht.Executor(
        [ht.cond(flag, lambda: ht.assign_op(count, count + 1), lambda: ht.fill_op(count, 0))], **options
    )
    for taken, expected in [(1, 6), (1, 7), (0, 0), (1, 1)]:
        assert run(executor, {flag: [taken]})[0].item() == executor.state_dict()["count"].item() == expected


def test_assignments_follow_all_reads(options):
    a, b = constant([1, 2], "a"), constant([3, 4], "b")
    executor = ht.Executor([ht.assign_op(a, b), ht.assign_op(b, a), a + b * 10], **options)
    assert_equal(run(executor)[2], [31, 42])
    assert_same_state(executor.state_dict(), {"a": [3, 4], "b": [1, 2]})


def test_bad_assignments_are_refused(ctx):
    a = constant([1], "a")
    with refused(ValueError, "updated twice"):
        evaluate([ht.fill_op(a, 1), ht.fill_op(a, 2)], ctx)
    with refused(ValueError, "no variable"):
        ht.assign_op(ht.Variable("fed"), a)


def test_branches_of_unequal_types_are_refused(ctx):
    flag, x = ht.Variable("flag"), ht.Variable("x")
    with refused(ValueError, "f32[2]", "f32[3]"):
        ht.cond(constant([1]), lambda: constant([1, 2]), lambda: constant([1, 2, 3]))
    with refused(TypeError, "f32[1]", "f64[1]"):
        evaluate([ht.cond(flag, lambda: x, lambda: x.astype("float64"))], ctx, {flag: [1], x: [1.0]})
    with refused(ValueError, "1 nodes", "false branch 2"):
        ht.cond(flag, lambda: x, lambda: [x, x])
    with refused(TypeError, "true_fn"):
        ht.cond(flag, x, lambda: x)


def test_a_node_cannot_leave_its_branch(ctx):
    flag, x, inside = ht.Variable("flag"), ht.Variable("x"), []
    y = ht.cond(flag, lambda: inside.append(x * 2) or inside[0], lambda: x)
    with refused(ValueError, "inside a branch"):
        inside[0] + 1
    with refused(ValueError, "inside a branch"):
        evaluate([y, inside[0]], ctx, {flag: [1], x: [1.0]})


def test_an_exception_in_a_branch_function_closes_the_branch(ctx):
    x = constant([1])
    with pytest.raises(ZeroDivisionError):
        ht.cond(x, lambda: 1 / 0, lambda: x)
    assert_equal(evaluate([x + 1], ctx), [[2]])


def test_a_loop_runs_as_often_as_its_data_says(options, rng):
    calls, count, x = [], ht.Variable("count", dtype=np.float32), ht.Variable("x")
    weights = rng.normal(size=(3, 3))
    w = ht.Variable("w", value=weights)
    _, y = ht.while_loop(lambda n, _: n, lambda n, h: [n - 1, spy(ht.tanh_op(h @ w), calls, "body")], [count, x])
    executor = ht.Executor([y], **options)
    for passes in (4, 0, 1):
        calls.clear()
        expected = start = rng.normal(size=(2, 3))
        for _ in range(passes):
            expected = np.tanh(expected @ weights)
        assert_close(run(executor, {count: [passes], x: start})[0], expected)
        assert len(calls) == passes


def test_numbers_start_variables(options):
    count, power = ht.while_loop(lambda n, p: ht.less_op(p, 1000), lambda n, p: [n + 1, p * 2], [0, 1])
    assert_equal(evaluate([count, power], **options), [[10], [1024]])


def test_loops_and_branches_nest(options):
    flag, step = ht.Variable("flag"), ht.Variable("step")

    def add_up(n, sum_so_far):
        inner = ht.while_loop(lambda m, _: m, lambda m, s: [m - 1, s + step], [n, sum_so_far])[1]
        return [n - 1, ht.cond(n - 2, lambda: inner, lambda: inner + 100)]

    y = ht.cond(flag, lambda: ht.while_loop(lambda n, _: n, add_up, [constant([4]), constant([0])])[1], lambda: step)
    executor = ht.Executor([y], **options)
    assert [run(executor, {flag: [taken], step: [0.5]})[0].item() for taken in (1, 0, 1)] == [105, 0.5, 105]


def test_a_loop_captures_a_sparse_feed(options):
    matrix = ht.Variable("matrix")
    _, y = ht.while_loop(
        lambda n, _: n, lambda n, v: [n - 1, ht.csrmv_op(matrix, v)], [constant([2]), constant([1, 2, 3])]
    )
    shift = ht.sparse_array([1.0, 1.0, 1.0], ([0, 1, 2], [1, 2, 0]), (3, 3))
    assert_equal(evaluate([y], feeds={matrix: shift}, **options), [[3, 1, 2]])


def test_each_pass_and_each_run_draws_anew(options):
    start = [constant([2]), constant(np.zeros(4000))]
    _, kept = ht.while_loop(lambda n, _: n, lambda n, s: [n - 1, s + ht.dropout_op(ht.oneslike_op(s), 0.5) / 2], start)
    executor = ht.Executor([kept], seed=1, **options)
    first, second = (run(executor, training=True)[0] for _ in range(2))
    assert 0.45 < np.mean(first == 1) < 0.55
    assert np.mean(first != second) > 0.5


def test_nested_loops_never_repeat_a_draw(options):
    draws = []

    def inner(m, _):
        return [m - 1, ht.custom_op(lambda x: draws.append(float(x[0])) or x, ht.uniform_sample_op([1]))]

    _, last = ht.while_loop(
        lambda n, _: n, lambda n, x: [n - 1, ht.while_loop(lambda m, _: m, inner, [3, x])[1]], [3, 0]
    )
    executor = ht.Executor([last], seed=1, **options)
    for _ in range(2):
        executor.run()
    assert len(draws) == len(set(draws)) == 18


def test_branches_and_bodies_may_give_numbers(options):
    p = ht.Variable("p")
    _, flag = ht.while_loop(lambda n, _: n, lambda n, _: [n - 1, 5], [p, 0])
    executor = ht.Executor([ht.cond(p, lambda: 1, lambda: 0.5), flag], **options)
    assert_equal(run(executor, {p: [2.0]}), [[1], [5]])
    assert_equal(run(executor, {p: [0.0]}), [[0.5], [0]])


def test_minimize_in_a_branch_is_refused_with_advice():
    w = ht.Variable("w", value=[1.0])
    with pytest.raises(ValueError, match="minimize it outside"):
        ht.cond(w, lambda: ht.optim.SGDOptimizer(1).minimize(w * w), lambda: w)


def test_a_fault_in_a_loop_refuses_the_run(options):
    table, count = constant([1, 2, 5]), constant([0], "count")
    last = ht.while_loop(lambda i: i + 1, lambda i: ht.embedding_lookup_op(table, i), constant([0]))
    executor = ht.Executor([last, ht.assign_op(count, count + 1)], **options)
    for _ in range(2):
        with refused(IndexError, 5):
            run(executor)
    assert executor.state_dict()["count"] == 0


def test_what_a_loop_cannot_do_is_refused(ctx):
    n, w = constant([1]), ht.Variable("w", value=[2.0])
    with refused(ValueError, "while_loop", "cannot be differentiated"):
        evaluate(ht.gradients(ht.while_loop(lambda i: i, lambda i: i * w - 2, n), [w]), ctx)
    with refused(ValueError, "changes state"):
        evaluate([ht.while_loop(lambda i: i, lambda i: ht.assign_op(w, i - 1), n)], ctx)
    with refused(ValueError, "2 nodes", "1 variables"):
        ht.while_loop(lambda i: i, lambda i: [i, i], n)
    with refused(TypeError, "f32[1]", "f64[1]"):
        ht.while_loop(lambda i: i, lambda i: i.astype("float64"), w)


def interrupt_endless_loop():
    executor = ht.Executor([ht.while_loop(lambda i: i, lambda i: i * 1, constant([1]))], ctx=ht.cpu(0))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        executor.run()
    except KeyboardInterrupt:
        return "interrupted"


def test_an_endless_loop_can_be_interrupted():
    assert in_new_process(interrupt_endless_loop) == "interrupted"
