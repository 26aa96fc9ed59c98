"""`hetu.static`: programs, scopes, the executor and its switches. See also test_static_paddle.py."""

import gc
import re
import weakref

import numpy as np
import pytest

import hetu as ht
from example_runs import output_of
from helpers import assert_close, assert_equal, assert_same_state, refused
from hetu import static
from static_fixtures import Regression, fresh_programs, mean, started  # noqa: F401

main = static.default_main_program


def test_the_example_learns_and_reloads():
    output = output_of("static_clicks.py", "--steps", 300)
    assert float(re.search(r"test AUC ([\d.]+)", output)[1]) > 0.88
    assert "differs by 0\n" in output


def test_operators_join_the_program_as_variables():
    x = static.data("x", [None, 6, 5], "float64")
    with static.name_scope("block"), static.device_guard("cpu"):
        y = ht.reduce_sum_op(ht.array_reshape_op(x, [-1, 3, 5]), [2])
    assert isinstance(y, static.Variable)
    assert (y.shape, y.dtype, y.persistable, x.stop_gradient, y.ctx) == ((-1, 3), np.float64, False, True, ht.cpu(0))
    first, second = main().global_block().ops
    assert (first.type, first.input_arg_names, first.attr("shape")) == ("array_reshape", ["x"], (-1, 3, 5))
    assert (second.output_arg_names, second.all_attrs()["op_namescope"]) == ([y.name], "/block/")
    assert main().global_block().var(y.name) is y
    ht.relu_op(ht.Variable("classic"))
    assert len(main().global_block().ops) == 2


def test_classic_variables_and_modules_get_state_in_the_scope(ctx):
    x = static.data("x", [None, 3])
    layers = ht.nn.Sequential(ht.nn.Linear(3, 4), ht.nn.BatchNorm1d(4))
    normalised = ht.batch_normalization_op(layers(x), ht.init.ones([4], "w"), ht.init.zeros([4], "w"))
    loss = mean(ht.square_op(normalised - 1))
    ht.optim.SGDOptimizer(0.5).minimize(loss)
    executor, feed = started(ctx), {"x": Regression.feed()["x"]}
    losses = [executor.run(feed=feed, fetch_list=loss)[0] for _ in range(10)]
    assert losses[-1] < losses[0] / 4
    assert {"w_0", "w_1", "w_0.running_mean_0", "0.weight_0"} <= main().state_dict("param").keys()


def test_startup_resets_weights_and_optimizer(ctx):
    static.default_startup_program().random_seed = 3
    model, executor = Regression(), static.Executor(ctx)
    with refused(ValueError, "fc_0.w_0", "startup"):
        model.losses(executor)
    executor.run(static.default_startup_program())
    first = model.losses(executor)
    assert model.losses(executor)[0] != first[0]
    executor.run(static.default_startup_program())
    assert_equal(model.losses(executor), first)


def test_programs_share_state_by_name_and_scopes_keep_it_apart(ctx):
    model, other = Regression(), static.Program()
    with static.program_guard(other, static.Program()), static.unique_name.guard():
        twin = Regression()
    executor, apart = started(ctx), static.Scope()
    main().set_state_dict(main().state_dict(), apart)
    mixed = []
    for seed in range(4):
        program, loss = ((main(), model.loss), (other, twin.loss))[seed % 2]
        mixed += executor.run(program, model.feed(seed), loss)
        assert_equal(executor.run(main(), model.feed(seed), model.loss, scope=apart)[0], mixed[-1])
    assert_same_state(other.state_dict(), main().state_dict(scope=apart))


def test_scope_entries(ctx):
    w = static.create_parameter([2], "float32", "w", default_initializer=1)
    doubled, executor, parent = w * 2, started(ctx), static.global_scope()
    child = parent.new_scope()
    assert child.find_var("w") is parent.find_var("w")
    assert child.find_var("absent") is None
    child.var("w").get_tensor().set(np.float32([3, 4]), ctx)
    assert_equal([executor.run(fetch_list=doubled, scope=scope)[0] for scope in (child, parent)], [[6, 8], [2, 2]])
    child.erase(["w"])
    assert_equal(executor.run(fetch_list=doubled, scope=child)[0], [2, 2])
    child.var("w").set([1.0, 2, 3])
    with refused(ValueError, "f32[2]"):
        executor.run(fetch_list=doubled, scope=child)
    parent.drop_kids()
    assert child.local_var_names() == []


def test_assignments_act_in_order_whatever_is_fetched(ctx):
    count, copy = (static.create_global_var([1], value, "float32") for value in (1, 0))
    before = count * 10
    ht.assign_op(count, count + 1)
    ht.assign_op(count, count * 3)
    ht.assign_op(copy, count)
    kept = before + 1
    kept.persistable = True
    executor = started(ctx)
    assert_equal(executor.run(fetch_list=[before, count, copy]), [[10], [6], [6]])
    assert_equal(kept.get_value(), [11])
    assert_equal(executor.run(fetch_list=[before, count], use_prune=True), [[60], [6]])


def test_a_variable_can_be_made_persistable_after_a_run(ctx):
    doubled = static.create_global_var([1], 3, "float32") * 2
    executor = started(ctx)
    executor.run()
    doubled.persistable = True
    executor.run()
    assert_equal(doubled.get_value(), [6])


def test_fetching_one_update_prunes_the_other(ctx):
    a, b = (static.create_parameter([1], "float32", name, default_initializer=1) for name in "ab")
    first, second = (ht.optim.SGDOptimizer(0.25).minimize(item * item) for item in (a, b))
    _, pairs = second
    assert [(param.name, gradient.name) for param, gradient in pairs] == [("b", "b@GRAD")]
    executor = started(ctx)
    assert_equal(executor.run(fetch_list=[first, a, b]), [[0.5], [1]])
    assert_equal(executor.run(fetch_list=[a, b]), [[0.25], [0.5]])


def test_a_clone_for_testing_changes_nothing(ctx):
    model = Regression()
    dropped = ht.dropout_op(model.x, 0.5)
    test, executor, feed = main().clone(for_test=True), started(ctx), model.feed()
    assert {op.type for op in test.global_block().ops}.isdisjoint({"gradients", "optimizer"})
    assert (executor.run(main(), feed, dropped)[0] == 0).any()
    before = main().state_dict()
    assert_equal(executor.run(test, feed, [dropped, model.loss])[0], feed["x"])
    assert_same_state(main().state_dict(), before)


def test_parameter_attributes(ctx):
    attrs = {"clipped": {}, "free": {"need_clip": False}, "decayed": {"need_clip": False, "regularizer": 2}}
    params = [
        static.create_parameter([1], "float32", attr=static.ParamAttr(name, 1, **options))
        for name, options in attrs.items()
    ]
    assert static.create_parameter([1], "float32", "free") is params[1]
    ht.optim.SGDOptimizer(0.1).minimize(ht.sum_op(params) * 5, clip_norm=1)
    assert_close(np.concatenate(started(ctx).run(fetch_list=params)), [0.9, 0.5, 0.3])


def test_default_initial_values(ctx):
    static.nn.fc(static.data("x", [None, 200]), 100)
    static.nn.conv2d(static.data("images", [None, 8, 5, 5]), 200, 3)
    started(ctx)
    state = main().state_dict()
    assert 0.99 < np.abs(state["fc_0.w_0"]).max() / np.sqrt(6 / 300) <= 1
    assert abs(state["conv2d_0.w_0"].std() / np.sqrt(2 / 72) - 1) < 0.05
    assert not state["fc_0.b_0"].any()


def test_bad_input(ctx):
    model, ids = Regression(), static.data("ids", [2], "int64")
    executor, feed = started(ctx), model.feed()
    before = main().state_dict()
    with refused(ValueError, '"y"'):
        executor.run(feed={"x": feed["x"]})
    with refused(ValueError, '"x"', "(-1, 3)", "(8, 1)"):
        executor.run(feed={"x": feed["y"], "y": feed["y"]})
    with refused(TypeError, '"ids"', "float64"):
        executor.run(feed={**feed, "ids": [0.5, 1]}, fetch_list=ids)
    with refused(ValueError, "absent"):
        executor.run(feed=feed, fetch_list=["absent"])
    assert_same_state(main().state_dict(), before)
    with refused(ValueError, "-2"):
        static.data("z", [-2])
    with refused(ValueError, "cannot be -1"):
        static.nn.fc(static.data("open", [None, None]), 2)
    for device in ("cpu:0", "tpu"):
        with refused(ValueError, device), static.device_guard(device):
            pass
    with refused(AssertionError, "XPU"):
        static.xpu_places()
    executor.close()
    with refused(ValueError, "closed"):
        executor.run(feed=feed)
    assert_same_state(main().state_dict(), before)


def test_places(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "3")
    assert (static.cpu_places(), static.cpu_places(1)) == ([ht.cpu(0)] * 3, [ht.cpu(0)])
    monkeypatch.setenv("FLAGS_selected_gpus", "0")
    if ht.cuda_available():
        assert static.cuda_places() == [ht.gpu(0)]
    else:
        with refused(RuntimeError, "no GPU"):
            static.cuda_places()


def test_an_executor_keeps_no_dropped_program_alive(ctx):
    executor, program = static.Executor(ctx), static.Program()
    with static.program_guard(program):
        executor.run(feed={"x": [1.0]}, fetch_list=static.data("x", [1]) * 2)
    watched = weakref.ref(program)
    del program
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize(
    ("switch", "skipped"),
    [("fuse_elewise_add_act_ops", "fuse_elementwise"), ("fuse_gemm_epilogue", "fold_products"),
     ("fuse_bn_act_ops", "fuse_norms"), ("fuse_adamw", "batch_updates"), ("memory_optimize", "share_memory")],
)  # fmt: skip
def test_switches_are_passes(switch, skipped, cpu):
    x = static.data("x", [None, 4, 8, 8])
    hidden = static.nn.fc(static.nn.batch_norm(static.nn.conv2d(x, 4, 3), act="relu"), 64, activation="relu")
    ht.optim.AdamOptimizer().minimize(mean(ht.tanh_op(static.nn.fc(hidden, 64) * 2)))
    feed = {"x": np.ones((16, 4, 8, 8), np.float32)}

    def plan(value, **options):
        strategy = static.BuildStrategy()
        if value is not None:
            setattr(strategy, switch, value)
        (explained,) = static.Executor(cpu, **options).explain(static.CompiledProgram(main(), strategy), feed)
        return str(explained)

    assert plan(True) == plan(None) != plan(False) == plan(None, disabled_passes=[skipped])


def test_other_switches(tmp_path, ctx):
    pytest.importorskip("graphviz")
    model, strategy = Regression(), static.BuildStrategy()
    with pytest.warns(UserWarning, match="no pass for fuse_resunit"):
        strategy.fuse_resunit = True
    with refused(TypeError, "enable_inplace"):
        strategy.enable_inplace = 1
    with pytest.raises(AttributeError, match="fuse_everything"):
        strategy.fuse_everything = True
    strategy.debug_graphviz_path, strategy.sequential_run = tmp_path / "graph.dot", True
    model.losses(started(ctx), static.CompiledProgram(main(), strategy))
    strategy.sequential_run = strategy.enable_inplace = strategy.build_cinn_pass = False
    strategy.enable_auto_fusion = True
    assert strategy.executor_options() == {"disabled_passes": ("reuse_inputs",)}
    assert "fc_0.w_0" in (tmp_path / "graph.dot").read_text()


def test_print(capsys, ctx):
    w = static.create_parameter([3], "float32", "w", default_initializer=[1.5, 2, 3])
    static.append_backward(mean(static.Print(w, first_n=2, message="{look}", summarize=2) * 3))
    executor = started(ctx)
    for _ in range(3):
        executor.run(fetch_list="w@GRAD")
    printed = capsys.readouterr().out
    counts = [printed.count(text) for text in ("data: [1.5 2]", "w@GRAD", "data: [1 1]", "{look}", "shape: [3]")]
    assert counts == [2, 2, 2, 4, 4]


def test_effects_in_branches_and_loops(ctx):
    x, seen = static.data("x", [1]), []
    count = static.create_global_var([1], 0, "int64")

    def increment():
        ht.assign_op(count, count + 1)

    def body(i):
        static.py_func(lambda value: seen.append(value.item()), i, None)
        return [i + 1]

    assert static.nn.cond(ht.greater_op(x, 0), increment) is None
    (last,) = static.nn.while_loop(lambda i: ht.less_op(i, x), body, [0])
    executor = started(ctx)
    counts = [executor.run(feed={"x": [value]}, fetch_list=count)[0] for value in (2.0, -1.0, 1.0)]
    assert (np.ravel(counts).tolist(), seen, last.dtype) == ([1, 1, 2], [0, 1, 0], np.int64)
    with refused(ValueError, "true_fn returns"):
        static.nn.cond(x, lambda: x, lambda: [x, x])


def test_register_op(ctx):
    def infer(x, total, times):
        return static.MetaTensor(shape=[x.shape[0], x.shape[1] * times], dtype=x.dtype), total

    @static.register_op(
        infer_meta=infer, input_names=["x", "total"], output_names=["out", "sum"], inplace_map={"total": "sum"}
    )
    def repeat(x, total, times=2):
        return np.tile(x, times), total + x.sum()

    total = static.create_global_var([1], 0, "float32")
    repeated, _ = repeat(static.data("x", [None, 2]), total, times=3)
    assert (repeated.shape, main().global_block().ops[0].type) == ((-1, 6), "repeat")
    assert_equal(
        np.concatenate(started(ctx).run(feed={"x": [[1.0, 2]]}, fetch_list=[repeated, total]), None), [1, 2] * 3 + [3]
    )
    with refused(ValueError, "infer_meta"):
        static.register_op(np.tile)


@pytest.mark.parametrize(
    "index", [1, (slice(None, None, -2), None), ([0, 2, 0], [1, 1, 1]), np.arange(12).reshape(3, 4) > 8]
)
def test_setitem_follows_numpy(index, ctx):
    expected = np.arange(12).reshape(3, 4) + 2**40
    feed = {"x": expected.copy()}
    expected[index] = value = -np.arange(expected[index].shape[-1])
    (actual,) = started(ctx).run(
        feed=feed, fetch_list=static.setitem(static.data("x", [None, 4], "int64"), index, value)
    )
    assert_equal(actual, expected)


def test_metrics_at_their_edges(ctx):
    scores, labels, weight = static.data("s", [None, 2]), static.data("l", [None, 1], "int64"), static.data("w", [1, 1])
    correct, total = (static.create_global_var([1], 0, "int64") for _ in range(2))
    share = static.accuracy(scores, labels, correct=correct, total=total)
    area, _, state = static.auc(scores, labels, ins_tag_weight=weight)
    executor, fetches = started(ctx), [share, correct, total, area]

    def run(rows, w=1.0):
        return np.concatenate(executor.run(feed={"s": rows, "l": [[0], [1]], "w": [[w]]}, fetch_list=fetches), None)

    assert_equal(run([[0.5, 0.5], [0, 1]]), [1, 2, 2, 1])
    assert_equal(run([[0, 1], [0.5, 0.5]], w=0.0), [0, 0, 2, 1])
    with refused(IndexError):
        run([[0, -1e-6], [0, 1]])
    assert [item.get_value().sum() for item in state] == [1] * 4
    with refused(ValueError, "topk"):
        static.auc(scores, labels, topk=2)


@pytest.mark.parametrize(
    ("level", "dtype"), [("O0", "float16"), ("OD", "bfloat16"), ("O1", "float16"), ("O2", "bfloat16")]
)
def test_amp(level, dtype, ctx):
    static.default_startup_program().random_seed = 1
    optimizer = static.amp.decorate(ht.optim.SGDOptimizer(0.05), level=level, dtype=dtype, init_loss_scaling=128)
    model, plain = Regression(optimizer), static.Program()
    with static.program_guard(plain, static.Program()), static.unique_name.guard():
        twin = Regression(ht.optim.SGDOptimizer(0.05))
    optimizer.amp_init(ctx)
    rounded, exact = model.losses(started(ctx)), twin.losses(started(ctx), plain)
    assert np.array_equal(rounded, exact) == (level == "O0")
    assert_close(rounded, exact, 0.03)


def test_amp_lists(ctx):
    x = static.data("x", [1, 1])
    w = static.create_parameter([1, 1], "float32", default_initializer=1)
    products = [x @ w, ht.matmul_op(x, w), ht.batch_matmul_op(x[None], w[None])[0]]
    lists = static.amp.AutoMixedPrecisionLists(None, ["batch_matmul"], [products[0].name])
    static.amp.decorate(ht.optim.SGDOptimizer(0), lists, dtype="bfloat16").minimize(ht.sum_op(products))
    value = np.float32(1.001)
    assert_equal(np.ravel(started(ctx).run(feed={"x": [[value]]}, fetch_list=products)), [value, 1, value])


@pytest.mark.parametrize(("guard", "outside"), [(True, 1.001), (False, 1)])
def test_amp_guard(guard, outside, ctx):
    x = static.data("x", [1, 1])
    w = static.create_parameter([1, 1], "float32", default_initializer=1)
    with static.amp.fp16_guard():
        guarded = x @ w
    products = [guarded, ht.matmul_op(x, w)]
    sgd = ht.optim.SGDOptimizer(0)
    static.amp.decorate(sgd, level="O2", dtype="bfloat16", use_amp_guard=guard).minimize(ht.sum_op(products))
    values = started(ctx).run(feed={"x": [[1.001]]}, fetch_list=products)
    assert_equal(np.ravel(values), np.float32([1, outside]))


def test_settings_without_an_effect_warn():
    sgd = ht.optim.SGDOptimizer(0)
    with pytest.warns(UserWarning, match="only at O2"):
        static.amp.decorate(sgd, use_amp_guard=True)
    with pytest.warns(UserWarning, match="master_weight"):
        static.amp.decorate(sgd, level="O2", master_weight=False)
    with pytest.warns(UserWarning, match="HETU_CUDA_GRAPHS"):
        static.BuildStrategy().allow_cuda_graph_capture = False


def test_the_loss_scale_follows_loads_and_startups(ctx, tmp_path):
    optimizer = static.amp.decorate(ht.optim.SGDOptimizer(0.01), init_loss_scaling=4, incr_every_n_steps=1)
    model, executor = Regression(optimizer), started(ctx)

    def step():
        return executor.run(feed=model.feed(), fetch_list=[optimizer.get_loss_scaling(), model.loss])

    first = step()
    static.save(main(), tmp_path / "run")
    second = step()
    assert [first[0], second[0], step()[0]] == [8, 16, 32]
    static.load(main(), tmp_path / "run")
    assert_equal(step(), second)
    executor.run(static.default_startup_program())
    assert step()[0] == 8


def test_a_feed_is_used_or_reported(ctx):
    x, ids = static.data("x", [1]), static.data("ids", [1], "int32")
    doubled = x * 2
    y = doubled + static.create_parameter([1], "float32", "w")
    executor = started(ctx)
    for name, advice in ((doubled.name, "normalize_program"), ("w", "set_value")):
        with pytest.raises(ht.HetuError, match=advice):
            executor.run(feed={"x": [1.0], name: [0.0]}, fetch_list=y)
    with pytest.warns(UserWarning, match='no variable "z"'):
        executor.run(feed={"x": [1.0], "z": [0.0]}, fetch_list=y)
    with pytest.raises(ht.HetuError, match="is int32, but was fed 1099511627776"):
        executor.run(feed={"ids": [2**40]}, fetch_list=ids)


def test_a_send_that_nothing_fetches_is_planned(ctx):
    x = static.data("x", [2])
    ht.pipeline_send_op(x * 2, 0, None)
    (plan,) = started(ctx).explain(feed={"x": [1.0, 2]})
    assert any(step.startswith("send") for step in plan.steps)


def test_integers_stay_exact(ctx):
    count, small = static.create_global_var([1], 2**24, "int64"), static.data("small", [None], "int32")
    results = [3 - small, small * count, small * (2**53 + 1), small + 0.5]
    ht.assign_op(count, count + 1)
    assert [str(result.dtype) for result in results] == ["int64", "int64", "int64", "float32"]
    executor = started(ctx)
    executor.run()
    values = [value.item() for value in executor.run(feed={"small": [5]}, fetch_list=[*results, count])]
    assert values == [-2, 5 * (2**24 + 1), 5 * (2**53 + 1), 5.5, 2**24 + 2]


def test_comparisons_steer_branches_and_loops(ctx):
    n = static.data("n", [1], "int64")
    _, power = static.nn.while_loop(lambda i, _: i < n, lambda i, power: [i + 1, power * 3], [0, 1])
    sign = static.nn.cond(n >= 30, lambda: 1, lambda: -1)
    values = started(ctx).run(feed={"n": [30]}, fetch_list=[power, sign, n > 30, static.setitem(n, n <= 30, 4)])
    assert [value.item() for value in values] == [3**30, 1, False, 4]
    with pytest.raises(ht.HetuError, match="no value until it runs"):
        bool(n > 0)


def test_state_without_a_dtype_declares_the_one_that_it_holds(ctx):
    weight = static.create_parameter([2], None, "weight")
    variables = weight, static.create_global_var([1], 0.5, None), static.create_global_var([1], 3, None)
    assert static.create_parameter([2], None, "weight") is static.create_parameter([2], "float32", "weight") is weight
    started(ctx)
    assert weight.dtype == np.float32
    for variable in variables:
        assert variable.get_value().dtype == variable.dtype
        variable.set_value(variable.get_value())


@pytest.mark.parametrize("draw", [lambda x: ht.dropout_op(x, 0.5), lambda x: x * ht.uniform_sample_op((64,))])
def test_a_new_executor_goes_on_with_the_random_values(draw, ctx):
    static.default_main_program().random_seed = 7
    y = draw(static.create_parameter([64], "float32", default_initializer=1))

    def values(executor):
        executor().run(static.default_startup_program())
        return np.array([executor().run(fetch_list=[y])[0] for _ in range(3)])

    only = static.Executor(ctx)
    expected = values(lambda: only)
    assert len(np.unique(expected, axis=0)) == 3
    assert_equal(values(lambda: static.Executor(ctx)), expected)


def test_a_loaded_program_goes_on_with_its_dropout_masks(ctx, tmp_path):
    main().random_seed = 7
    y = ht.dropout_op(static.create_parameter([64], "float32", default_initializer=1), 0.5)
    ht.optim.SGDOptimizer().minimize(mean(y))
    executor = started(ctx)
    executor.run()
    static.save(main(), tmp_path / "model")
    (expected,) = executor.run(fetch_list=[y])
    for resumed in (executor, static.Executor(ctx)):
        with static.scope_guard(static.Scope()):
            static.load(main(), tmp_path / "model")
            assert_equal(resumed.run(fetch_list=[y])[0], expected)
