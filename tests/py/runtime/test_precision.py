"""Mixed precision, loss scaling, Flexpoint and check_nan."""

import json
import math
import struct

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, here, in_new_process, refused, run, total
from random_graph import RandomGraph
from released_checkpoints import VERSION_1
from training_job import TrainingJob

EPSILON = {"bf16": 2.0**-8, "fp16": 2.0**-11}
MODES = {"float32": {}, "bf16": {"amp": "bf16"}, "fp16": {"amp": "fp16"}, "flex16": {"numerics": "flex16"}}


@pytest.fixture(params=EPSILON)
def amp(request):
    return request.param


def rounded(x, amp):
    x = np.asarray(x, np.float32)
    if amp == "fp16":
        with np.errstate(over="ignore"):
            return x.astype(np.float16).astype(np.float32)
    mantissa, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(mantissa * 256) / 256, exponent).astype(np.float32)


def saved(executor, folder):
    """The float tensors of a checkpoint, flat."""
    executor.save_checkpoint(folder / "saved")
    content = (folder / "saved").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    dtypes = {"F32": np.float32, "F64": np.float64}
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], dtypes[entry["dtype"]])
        for name, entry in header.items()
        if entry.get("dtype") in dtypes
    }


def test_products_round_their_operands_and_results(ctx, amp, optimize, rng):
    a, b = ht.Variable("a"), ht.Variable("b")
    # Few terms of few bits, so that their sum is exact in any order.
    x, y = rng.uniform(1, 2, size=(37, 2)), rng.uniform(1, 2, size=(2, 21))
    (product,) = evaluate([a @ b], ctx, {a: x, b: y}, amp=amp, optimize=optimize)
    assert product.dtype == np.float32
    exact = rounded(x, amp) @ rounded(y, amp)
    # On a GPU, the pass widen_products lets a matmul give a result that is wanted in float32 as it was summed.
    assert_equal(product, exact if optimize and ht.is_gpu_ctx(ctx) else rounded(exact, amp))


def conversions(amp):
    edges = [0, 2.0**-25, 3 * 2.0**-25, 2.0**-14, 1 + 2.0**-11, 1 + 3 * 2.0**-8, 65519, 65520, np.inf, np.nan]
    values = np.concatenate([edges, np.exp(np.random.default_rng(0).uniform(-20, 12, 1001))]).astype(np.float32)
    values = np.concatenate([values, -values])[:, None]
    x = ht.Variable("x")
    (result,) = evaluate([x @ ht.init.ones((1, 1))], ht.cpu(0), {x: values}, amp=amp)
    assert_equal(result, rounded(values, amp))


@pytest.mark.parametrize("level", ["baseline", "avx2", None])
def test_each_simd_level_rounds_to_nearest_even(cpu, amp, level):
    in_new_process(conversions, amp, environment={"HETU_SIMD": level})


def test_the_black_list_stays_in_float32(ctx):
    x = ht.Variable("x")
    y = x @ ht.init.ones((1, 1))
    squares, summed = evaluate([y * y, total(y)], ctx, {x: np.full((300, 1), 300)}, amp="fp16")
    assert_equal(squares, np.full((300, 1), 90000))
    assert_equal(summed, [90000])


def test_operators_and_nodes_join_the_black_list(ctx, rng):
    x, weight = ht.Variable("x"), ht.init.random_normal((5, 4))
    y = ht.matmul_op(x, weight)
    nodes, feeds = [y, *ht.gradients(ht.tanh_op(y), [weight, x])], {x: rng.normal(size=(3, 5))}
    for name in ("matmul", y.name):
        results = evaluate(nodes, ctx, feeds, seed=0, amp=ht.MixedPrecision("bf16", custom_black_list=[name]))
        for result, expected in zip(results, evaluate(nodes, ctx, feeds, seed=0), strict=True):
            assert_close(result, expected)


def test_float64_is_left_alone(ctx, amp, rng):
    value = rng.normal(size=(4, 4))
    x = ht.Variable("x", value=value, dtype=np.float64)
    assert_close(evaluate([x @ x], ctx, amp=amp)[0], value @ value)


def smooth_network():
    images, ids = ht.Variable("images"), ht.Variable("ids")
    y = ht.conv2d_op(images, ht.init.he_normal((4, 2, 3, 3), name="filters"), padding=1)
    y = ht.batch_normalization_op(y, ht.init.ones((4,), name="scale"), ht.init.zeros((4,), name="shift"))
    y = ht.array_reshape_op(ht.avg_pool2d_op(ht.tanh_op(y), 2, 2, 0, 2), (3, 4, 9))
    y = ht.softmax_op(ht.batch_matmul_op(y, y, trans_B=True)) @ y
    y = y[:, 1] @ ht.init.xavier_normal((9, 5), name="weight") + ht.init.ones((5,), name="bias")
    y = y * ht.embedding_lookup_op(ht.init.random_normal((7, 5), name="table"), ids)
    return total(ht.sigmoid_op(y)), {images: np.random.default_rng(0).normal(size=(3, 2, 6, 6)), ids: [1, 5, 1]}


@pytest.mark.parametrize(("mode", "tolerance"), [("bf16", 2.0**-5), ("fp16", 2.0**-8), ("flex16", 2.0**-9)])
def test_gradients_are_near_those_in_float32(ctx, optimize, mode, tolerance):
    loss, feeds = smooth_network()
    nodes = [loss, *ht.gradients(loss, ht.optim.Optimizer.get_var_list(loss))]
    exact = evaluate(nodes, ctx, feeds, True, seed=0)
    results = evaluate(nodes, ctx, feeds, True, seed=0, optimize=optimize, **MODES[mode])
    assert results[0] != exact[0]
    for result, expected in zip(results, exact, strict=True):
        assert_close(result, expected, tolerance)


def test_attention_is_on_the_white_list(ctx, amp, rng):
    q, k, v = (ht.Variable(name, value=rng.normal(size=(1, 2, 5, 8))) for name in "qkv")
    mask = ht.Variable("mask", value=rng.normal(size=(5, 5)))
    y = ht.attention_op(q, k, v, mask, causal=True)
    nodes = [y, *ht.gradients(ht.tanh_op(y), [q, k, v, mask])]
    for result, expected in zip(evaluate(nodes, ctx, amp=amp), evaluate(nodes, ctx), strict=True):
        assert_equal(result, rounded(result, amp))
        assert_close(result, expected, 4 * EPSILON[amp])


def test_activations_take_less_memory(ctx, amp):
    y = x = ht.Variable("x")
    for _ in range(12):
        y = ht.relu_op(y @ ht.init.he_normal((32, 32)) + ht.init.zeros((32,)))
    train = ht.optim.SGDOptimizer().minimize(total(y))
    half, full = (
        ht.Executor([train], ctx=ctx, amp=mode).explain(feed_dict={x: np.ones((2048, 32))}).arena_bytes
        for mode in (amp, None)
    )
    assert half < 0.7 * full


def test_large_operands_are_widened_in_slices(cpu, optimize, rng):
    """Small integers are exact in half width, so slices must give just what float32 does. Sizes leave remainders."""

    def integers(*shape, share):
        return ht.Variable("w", value=rng.choice([-1.0, 0, 1], shape, p=[share / 2, 1 - share, share / 2]))

    y = ht.conv2d_op(integers(37, 3, 13, 13, share=0.2), integers(9, 3, 2, 2, share=0.2), padding=1)
    y = ht.max_pool2d_op(ht.relu_op(y + integers(9, 1, 1, share=0.5)), 3, 3, 1, 1)
    y = ht.array_reshape_op(y, (37, 42, 42)) @ integers(37, 42, 42, share=0.03)
    y = ht.relu_op(ht.array_reshape_op(y, (-1, 42)) @ integers(42, 41, share=0.03) + integers(41, share=0.5))
    y = ht.relu_op(ht.transpose_op(y) - 1) @ integers(37 * 42, 3, share=0.05)
    loss = total(y * integers(41, 3, share=0.5))
    nodes = [y, *ht.gradients(loss, ht.optim.Optimizer.get_var_list(loss))]
    for result, expected in zip(evaluate(nodes, cpu, amp="fp16", optimize=optimize), evaluate(nodes, cpu), strict=True):
        assert 0 < np.abs(expected).max() <= 2048
        assert_equal(result, expected)


def test_updates_read_gradients_of_half_width(ctx, rng):
    weights = [ht.Variable(f"w{i}", value=rng.normal(size=shape)) for i, shape in enumerate([(3, 201), (201, 203)])]
    loss = total(ht.tanh_op(ht.init.ones((2, 3), trainable=False) @ weights[0]) @ weights[1])
    executor = ht.Executor([ht.optim.SGDOptimizer(0.5).minimize(loss)], ctx=ctx, amp="bf16")
    before = executor.state_dict()
    run(executor)
    for weight, gradient in zip(weights, evaluate(ht.gradients(loss, weights), ctx, amp="bf16"), strict=True):
        assert_close(executor.state_dict()[weight.name], before[weight.name] - gradient / 2)


@pytest.mark.parametrize("mode", ["bf16", "fp16", "flex16"])
def test_branches_and_loops(ctx, mode):
    x, flag, weight = ht.Variable("x"), ht.Variable("flag"), ht.init.constant((2, 2), 0.25, name="weight")
    y = ht.cond(flag, lambda: ht.tanh_op(x @ weight) @ weight, lambda: (x @ weight) * 2)
    _, looped = ht.while_loop(lambda n, v: n, lambda n, v: [n - 1, v @ weight], [ht.init.constant((1,), 2), x])
    nodes = [y, looped, ht.optim.SGDOptimizer(0.01).minimize(total(y) / 64)]
    executor, exact = ht.Executor(nodes, ctx=ctx, check_nan=True, **MODES[mode]), ht.Executor(nodes, ctx=ctx)
    for taken in (0, 1, 0):
        feeds = {x: [[1.0, 2.0]], flag: [taken]}
        for result, expected in zip(run(executor, feeds)[:2], run(exact, feeds), strict=False):
            assert_close(result, expected, 2.0**-6)
    assert_close(executor.state_dict()["weight"], exact.state_dict()["weight"], 2.0**-12)


class Scaled:
    """The weight's gradient is `gain`, and the table has an optimizer of its own."""

    def __init__(self, ctx, amp="fp16", accumulate=1, **options):
        self.gain, self.weight = ht.Variable("gain"), ht.init.ones((1, 1), name="weight")
        table = ht.init.ones((3, 1), name="table")
        rows = ht.embedding_lookup_op(table, ht.Variable("ids", value=[1], trainable=False))
        batch = ht.Variable("batch", value=[[1.0], [3.0]], trainable=False)
        normal = ht.batch_normalization_op(batch, ht.init.ones((1,), name="scale"), ht.init.zeros((1,), name="shift"))
        loss = total((ht.Variable("x", value=[[1.0]], trainable=False) @ self.weight) * self.gain + rows)
        nodes = [
            ht.optim.AdamOptimizer().minimize(loss, [table], accumulate=accumulate),
            ht.optim.SGDOptimizer(1).minimize(loss, [self.weight], accumulate=accumulate),
        ]
        self.executor = ht.Executor([*nodes, normal], ctx=ctx, amp=amp, **options)

    def scales(self, gains):
        scales = []
        for gain in gains:
            run(self.executor, {self.gain: [gain]})
            scales.append(self.executor.get_loss_scaling())
        return scales


@pytest.mark.parametrize("accumulate", [1, 2])
def test_an_overflow_skips_every_update_and_lowers_the_scale(ctx, optimize, accumulate, tmp_path):
    job = Scaled(ctx, accumulate=accumulate, optimize=optimize, check_nan=True)
    assert job.scales([0.25] * 3) == [65536] * 3
    before = saved(job.executor, tmp_path)
    assert job.scales([2, 2]) == [32768, 16384]
    after = saved(job.executor, tmp_path)
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"hetu/loss_scale", "hetu/loss_scale.good_steps"}
    assert job.scales([2]) == [16384]
    assert job.executor.state_dict()["weight"] == (1 - 0.75 - 2 if accumulate == 1 else 1 - 0.25 - 1.125)


def test_the_scale_follows_its_options(ctx):
    job = Scaled(ctx, ht.MixedPrecision("fp16", 4, 2, 2, 3, 0.25))
    good, bad = 0.5, 1e6
    assert job.scales([good, good, good, bad, good, bad, bad, bad, bad]) == [4, 12, 12, 12, 12, 12, 3, 3, 1]
    assert Scaled(ctx, ht.MixedPrecision("bf16", 2.0**127, 1, use_dynamic_loss_scaling=True)).scales([0]) == [2.0**127]
    assert Scaled(ctx, ht.MixedPrecision("fp16", 8, 1, use_dynamic_loss_scaling=False)).scales([good, bad]) == [8, 8]
    assert Scaled(ctx, "bf16").scales([good]) == Scaled(ctx, None).scales([good]) == [1]


def test_scaling_keeps_small_gradients(ctx):
    x, weight = ht.init.ones((1, 1), trainable=False), ht.init.zeros((1, 1), name="weight")
    train = ht.optim.SGDOptimizer(1).minimize((x @ weight) * 2.0**-30)
    for amp, expected in [("fp16", 2.0**-30), (ht.MixedPrecision("fp16", use_dynamic_loss_scaling=False), 0)]:
        executor = ht.Executor([train.grad_norm, train], ctx=ctx, amp=amp)
        assert run(executor)[0] == expected
        assert executor.state_dict()["weight"] == -expected


def test_bad_options_are_refused():
    for options, word in [
        ({"amp": "fp8"}, "bf16"),
        ({"numerics": "flex8"}, "flex16"),
        ({"amp": "bf16", "numerics": "flex16"}, "exclude"),
        ({"amp": ht.MixedPrecision(init_loss_scaling=0)}, "initial"),
        ({"amp": ht.MixedPrecision(incr_every_n_steps=0)}, "grow"),
        ({"amp": ht.MixedPrecision(decr_ratio=2)}, "shrinks"),
    ]:
        with refused(ValueError, word):
            ht.Executor([ht.init.ones((1,))], **options)


def test_autoflex_follows_its_trace(ctx, optimize, tmp_path):
    x = ht.Variable("x")
    executor = ht.Executor([x], ctx=ctx, numerics="flex16", optimize=optimize)
    for peak, exponent, mantissa in zip([3, 3, 20, 20], [13, 12, 12, 9], [24576, 12288, 32767, 10240], strict=True):
        (result,) = run(executor, {x: np.float32([peak, 1 / 3])})
        assert_equal(result * 2**exponent, [mantissa, round(2**exponent / 3)])
    assert_equal(saved(executor, tmp_path)["hetu/flex.placeholder.0.0"][:4], [2.0**-9, 10240, 1, 2])


def autoflex(tensors):
    """Each tensor as the published rules store it."""
    scale, history = 1.0, []
    for trial in range(11):
        reach = int(min(np.rint(np.abs(tensors[0]).max() / scale), 32767)) + 1
        if trial == 10:
            scale = 1.0
        elif reach >= 32767:
            scale *= 128
        else:
            scale *= 2.0 ** min(reach.bit_length() - 15, 0)
            if reach >= 32:
                break
    for tensor in tensors:
        scale = min(max(scale, 2.0**-31), 1)
        mantissas = np.clip(np.rint(tensor / scale), -32768, 32767)
        yield mantissas * scale
        largest = np.abs(mantissas).max()
        history = [2 * largest * scale] if largest >= 32767 else [*history[-15:], largest * scale]
        scale = 2.0 ** (math.ceil(math.log2(2 * (max(history) + 3 * np.std(history) + 100 * scale))) - 15)


@pytest.mark.parametrize("size", [0, 1e-9, 1e-3, 1, 1e6])
def test_autoflex_over_a_long_history(ctx, rng, size):
    sizes = np.exp(np.cumsum(rng.normal(size=50))) * (size or np.arange(50) // 10)
    tensors = (rng.normal(size=(50, 7)) * sizes[:, None]).astype(np.float32)
    x = ht.Variable("x")
    executor = ht.Executor([x], ctx=ctx, numerics="flex16")
    for tensor, expected in zip(tensors, autoflex(tensors.astype(np.float64)), strict=True):
        assert_equal(run(executor, {x: tensor})[0], expected)


def test_flexpoint_rounds_once_for_each_operator(ctx):
    x = ht.Variable("x")
    value = np.float32([[[[3, 2.0**-13], [0, 0]], [[2.0**-12, 0], [0, 2.0**-13]]]])
    small = x[:, 1:]
    nodes = [ht.sigmoid_op(x), ht.transpose_op(small), ht.avg_pool2d_op(small, 2, 2, 0, 2)]
    sigmoid, transposed, pooled = evaluate(nodes, ctx, {x: value}, numerics="flex16")
    assert_equal(sigmoid * 2**15, np.rint(2**15 / (1 + np.exp(-value.astype(np.float64)))))
    assert_equal(transposed, value[:, 1:].T)
    assert pooled == 2.0**-13  # three quarters of the input's unit


def test_flexpoint_leaves_ids_and_integers(ctx):
    ids, table = ht.Variable("ids"), ht.Variable("table", value=np.arange(40002)[:, None] % 2)
    for given in (np.float32([40000, 40001]), np.int32([40000, 40001])):
        rows, same = evaluate([ht.embedding_lookup_op(table, ids), ids], ctx, {ids: given}, numerics="flex16")
        assert_equal(rows, [[0], [1]])
        assert_equal(same, given)


def test_flexpoint_leaves_ids_that_a_branch_or_a_loop_reads(ctx):
    ids, table = ht.Variable("ids"), ht.Variable("table", value=np.arange(40002.0) % 2)

    def rows():
        return ht.embedding_lookup_op(table, ids)

    looped = ht.while_loop(lambda n, _: n, lambda n, _: [n - 1, rows()], [1, ht.full_op([2], 0)])[1]
    for node in (ht.cond(ht.full_op([1], 1), rows, rows), looped):
        assert_equal(evaluate([node], ctx, {ids: np.float32([40000, 40001])}, numerics="flex16"), [[0, 1]])


def test_flexpoint_weights_are_on_a_grid_and_slots_are_not(ctx, tmp_path):
    weight = ht.Variable("weight", value=[3, 1 / 3])
    executor = ht.Executor([ht.optim.AdamOptimizer().minimize(total(weight * weight))], ctx=ctx, numerics="flex16")
    run(executor)
    state = saved(executor, tmp_path)
    assert_equal(state["weight"] * 2**13, np.rint([2.99 * 2**13, 2731 - 0.01 * 2**13]))
    assert_close(state["hetu/weight.adam.m"], [0.6, 0.2 * 2731 / 2**13], 1e-7)


def job_in(mode, device):
    options = {"amp": ht.MixedPrecision("fp16", 2**19, 2)} if mode == "fp16" else MODES[mode]
    return TrainingJob(getattr(ht, device)(0), **options)


def resume(mode, path):
    job = job_in(mode, "cpu")
    job.executor.load_checkpoint(path)
    return job.train(4), job.executor.get_loss_scaling()


@pytest.mark.parametrize("mode", ["bf16", "fp16", "flex16"])
def test_training_resumes_bit_for_bit_in_a_new_process(cpu, mode, tmp_path):
    job = job_in(mode, "cpu")
    job.train(5)
    job.executor.save_checkpoint(tmp_path / "state")
    expected = [job.train(4), job.executor.get_loss_scaling()]
    assert in_new_process(resume, mode, tmp_path / "state") == expected
    job.executor.load_checkpoint(tmp_path / "state")
    assert job.train(4) == expected[0]


@pytest.mark.parametrize("mode", ["fp16", "flex16"])
def test_checkpoints_pass_between_precisions(cpu, mode, tmp_path):
    for source, target in [("float32", mode), (mode, "float32")]:
        saving, fresh, used = job_in(source, "cpu"), job_in(target, "cpu"), job_in(target, "cpu")
        saving.train(4)
        used.train(3)
        saving.executor.save_checkpoint(tmp_path / "state")
        for job in (fresh, used):
            job.executor.load_checkpoint(tmp_path / "state")
            assert_same_state(job.executor.state_dict(), saving.executor.state_dict())
        used.assert_continues_like(fresh)


@pytest.mark.parametrize(("mode", "tolerance"), [("float32", 5e-6), ("bf16", 5e-6), ("flex16", 2.0**-10)])
def test_a_checkpoint_of_the_first_release_goes_on_as_it_did(ctx, mode, tolerance, tmp_path):
    """That release saved the file after two steps of this job with the seed 7, and took two more."""
    weight = ht.Variable("weight", value=[1.0, -2.0, 3.0])
    rows = ht.dataloader_op([ht.Dataloader(np.arange(18.0).reshape(6, 3), 2, shuffle=True)])
    loss = ht.reduce_sum_op(ht.dropout_op(rows * weight * weight, 0.5), [0, 1])
    schedule = ht.lr.ExponentialScheduler(0.1, 0.5)
    executor = ht.Executor([ht.optim.AdamOptimizer(schedule).minimize(loss)], ctx=ctx, seed=0, **MODES[mode])
    (tmp_path / "old").write_bytes(VERSION_1)
    executor.load_checkpoint(tmp_path / "old")
    assert executor.config.seed == 7
    for _ in range(2):
        run(executor)
        schedule.step()
    assert_close(executor.state_dict()["weight"], [0.97434735, -1.9742812, 2.8361864], tolerance)


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_stay_near_float32(ctx, seed):
    def results(**options):
        graph = RandomGraph(seed)
        executor = ht.Executor(graph.groups, ctx=ctx, seed=seed, **options)
        fetched = run(executor, graph.feeds(5), "train")
        return [result for result in fetched if result is not None] + list(executor.state_dict().values())

    exact = results()
    for options, tolerance in [
        ({"check_nan": True}, 1e-4),
        ({"amp": ht.MixedPrecision("fp16", 8)}, 1e-2),
        ({"numerics": "flex16"}, 1e-2),
    ]:
        for result, expected in zip(results(**options), exact, strict=True):
            assert_close(result, expected, tolerance)


def test_check_nan_names_the_first_node_and_changes_nothing(ctx, optimize):
    x, weight = ht.Variable("x"), ht.init.ones((2,), name="weight")
    root, line = ht.sqrt_op(x * weight), here()
    train = ht.optim.AdamOptimizer().minimize(total(ht.tanh_op(root) * ht.tanh_op(root)))
    executor, undisturbed = (ht.Executor([train], ctx=ctx, optimize=optimize, check_nan=on) for on in (True, False))
    with refused(ValueError, root.name, "it made a NaN", at=line):
        run(executor, {x: [1, -1]})
    with refused(ValueError, root.name, "its gradient made a NaN", at=line):
        run(executor, {x: [1, 0]})
    for each in (executor, undisturbed):
        run(each, {x: [1, 2]})
    assert_close(executor.state_dict()["weight"], undisturbed.state_dict()["weight"])


def test_check_nan_names_what_was_given_one(ctx):
    x, line = ht.Variable("x"), here()
    for dtype in (np.float32, np.float64):
        with refused(ValueError, "holds a NaN", at=line):
            evaluate([x * 2], ctx, {x: np.array([1, np.nan], dtype)}, check_nan=True)
    weight, line = ht.Variable("weight", value=[np.nan]), here()
    with refused(ValueError, "holds a NaN", at=line):
        evaluate([weight * 2], ctx, check_nan=True)


def test_check_nan_sees_an_update(ctx):
    weight = ht.init.ones((2,), name="weight")
    train, line = ht.optim.AdaGradOptimizer(eps=0).minimize(weight * 0), here()
    executor = ht.Executor([train], ctx=ctx, check_nan=True)
    with refused(ValueError, "optimizer", "NaN", at=line):
        run(executor)
    assert_equal(executor.state_dict()["weight"], [1, 1])


def test_check_nan_allows_infinities_and_masked_steps(ctx):
    base, power = ht.Variable("base"), ht.Variable("power")
    nodes = [1 / base, *ht.gradients(base**power, [power])]
    inverse, gradient = evaluate(nodes, ctx, {base: [0.0], power: [2.0]}, check_nan=True)
    assert (inverse, gradient) == (np.inf, 0)
