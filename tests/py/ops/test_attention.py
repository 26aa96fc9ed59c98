"""What the operator table does not say about attention: memory, layouts, dropout, threads and training."""

import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total
from operator_table.attention import attention, rotary


def fed(*shapes, dtype=np.float32):
    """Placeholders with their random feeds."""
    rng = np.random.default_rng(0)
    return {ht.Variable(f"x{i}", dtype=dtype): rng.normal(size=shape).astype(dtype) for i, shape in enumerate(shapes)}


def with_gradients(out, inputs):
    return [out, *ht.gradients(total(out * out), list(inputs))]


def assert_all_close(actual, expected, tolerance=None):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("keep_prob", [1, 0.9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_grows_linearly(dtype, keep_prob, ctx):
    def arena_bytes(length):
        feeds = fed(*[(1, 2, length, 32)] * 3, (length,), dtype=dtype)
        out = ht.attention_op(*feeds, causal=True, keep_prob=keep_prob)
        # An optimizer puts the run in training mode.
        train = ht.optim.SGDOptimizer(0.1).minimize(total(ht.Variable("weight", value=[1.0]) * 2))
        return ht.Executor([*with_gradients(out, feeds), train], ctx=ctx).explain(feed_dict=feeds).arena_bytes

    assert arena_bytes(4096) <= 2.05 * arena_bytes(2048)
    assert arena_bytes(8192) <= 2.05 * arena_bytes(4096)


def test_causal_attention_counts_half_the_operations(ctx):
    feeds = fed(*[(1, 2, 100, 8)] * 3)
    flops = [ht.Executor([ht.attention_op(*feeds, causal=c)], ctx=ctx).explain(feed_dict=feeds).flops for c in (0, 1)]
    assert flops == [2 * 32 * 100 * 100, 2 * 32 * 100 * 101 / 2]


def test_splitting_into_heads_and_back_copies_nothing(cpu):
    feeds = fed(*[(2 * 9, 24)] * 3)
    heads = [ht.transpose_op(ht.array_reshape_op(x, (2, 9, 3, 8)), (0, 2, 1, 3)) for x in feeds]
    out = ht.array_reshape_op(ht.transpose_op(ht.attention_op(*heads), (0, 2, 1, 3)), (18, 24))
    executor = ht.Executor(with_gradients(out, feeds), ctx=cpu)
    assert "copy" not in str(executor.explain(feed_dict=feeds))
    expected = attention(*(x.reshape(2, 9, 3, 8).swapaxes(1, 2) for x in feeds.values()))
    assert_close(run(executor, feeds)[0], expected.swapaxes(1, 2).reshape(18, 24))


@pytest.mark.parametrize("queries", [1, 53])
@pytest.mark.parametrize("order", [(0, 1, 3, 2), (3, 2, 1, 0), (2, 0, 3, 1)], ids=str)
def test_operands_may_lie_in_any_order(order, queries, ctx):
    feeds = fed((2, 2, queries, 11), (2, 1, 35, 11), (2, 1, 35, 17), (2, 1, queries, 35))
    expected = evaluate(with_gradients(ht.attention_op(*feeds), feeds), ctx, feeds)
    operands = [ht.transpose_op(node, np.argsort(order))[:, :, ::-1] for node in feeds]
    operands[3] = operands[3][..., ::-1]
    shuffled = {node: array.transpose(order).copy() for node, array in feeds.items()}
    out, *gradients = evaluate(with_gradients(ht.attention_op(*operands), feeds), ctx, shuffled)
    assert_all_close([out[:, :, ::-1], *(g.transpose(np.argsort(order)) for g in gradients)], expected)


@pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("threads", [3, 7])
def test_threads_share_heads_and_groups(threads, level, cpu, monkeypatch):
    def results(dtype):
        feeds = fed((1, 4, 150, 20), (1, 2, 170, 20), (1, 2, 170, 20), (4, 1, 170))
        doubles = {ht.Variable(node.name, dtype=dtype): array.astype(dtype) for node, array in feeds.items()}
        return evaluate(with_gradients(ht.attention_op(*doubles, causal=True), doubles), cpu, doubles)

    before = ht.get_num_threads()
    try:
        ht.set_num_threads(1)
        expected = results(np.float64)
        ht.set_num_threads(threads)
        monkeypatch.setenv("HETU_SIMD", level)
        assert_all_close(results(np.float32), expected)
    finally:
        ht.set_num_threads(before)


@pytest.mark.parametrize("queries", [2, 20])
def test_query_that_sees_no_key_gives_zeros_and_takes_no_gradient(queries, ctx):
    feeds = fed((1, 1, queries, 4), (1, 1, 5, 4), (1, 1, 5, 4), (queries, 5))
    list(feeds.values())[3][1] = -np.inf
    out = ht.attention_op(*feeds)
    out, dq, dk, dv, dmask = evaluate([out, *ht.gradients(total(out), list(feeds))], ctx, feeds)
    assert not (out[0, 0, 1].any() or dq[0, 0, 1].any() or dmask[1].any())
    assert np.isfinite(dk).all() and np.isfinite(dv).all()


@pytest.mark.parametrize("length", [5, 70])
def test_a_padding_mask_equals_one_for_each_query(length, ctx):
    feeds = fed(*[(4, 2, length, 8)] * 3, (4, 1, 1, length))
    *operands, mask = feeds
    feeds[mask] = np.where(np.arange(length) < np.reshape([0, 3, length - 1, length], (4, 1, 1, 1)), 0, -np.inf)
    feeds[mask][2, ..., 1] = -2
    rows = ht.Variable("rows", value=np.zeros((length, 1)), trainable=False)
    results = (evaluate(with_gradients(ht.attention_op(*operands, m), feeds), ctx, feeds) for m in (mask, mask + rows))
    assert_all_close(*results)


def test_huge_finite_mask_over_a_whole_row_averages_the_values(ctx):
    feeds = fed((1, 1, 20, 4), (1, 1, 5, 4), (1, 1, 5, 4))
    v = list(feeds)[2]
    out = ht.attention_op(*feeds, ht.Variable("mask", value=np.full(5, -1e9), trainable=False))
    out, dv = evaluate([out, *ht.gradients(total(out), [v])], ctx, feeds)
    assert_close(out, np.broadcast_to(feeds[v].mean(2), out.shape))
    assert_close(dv, np.full(dv.shape, 20 / 5))


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("operand", range(4))
def test_nan_propagates(operand, queries, ctx):
    feeds = fed((1, 2, queries, 4), (1, 2, 70, 4), (1, 2, 70, 4), (1, 2, queries, 70))
    list(feeds.values())[operand][0, 0, -1, -1] = np.nan
    (out,) = evaluate([ht.attention_op(*feeds)], ctx, feeds)
    assert_equal(np.isnan(out), np.isnan(attention(*feeds.values())))


def test_decoding_with_a_cache_repeats_the_whole_sequence(ctx):
    feeds = q, k, v = fed((2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8))
    offset = ht.Variable("offset")
    (whole,) = evaluate([ht.attention_op(ht.rotary_op(q), ht.rotary_op(k), v, causal=True)], ctx, feeds)
    decoder = ht.Executor([ht.attention_op(ht.rotary_op(q, offset=offset), ht.rotary_op(k), v, causal=True)], ctx=ctx)
    for begin, end in [(0, 5), (5, 6), (6, 9)]:
        cache = {k: feeds[k][:, :, :end], v: feeds[v][:, :, :end]}
        (out,) = run(decoder, {q: feeds[q][:, :, begin:end], offset: np.array([begin])} | cache)
        assert_close(out, whole[:, :, begin:end])


def test_rotary_is_accurate_at_far_positions(ctx):
    feeds = fed((1, 2, 5, 16))
    (out,) = evaluate([ht.rotary_op(*feeds, offset=10_000_000)], ctx, feeds)
    assert_close(out, rotary(*feeds.values(), offset=10_000_000))


def test_a_mask_of_bools_shows_keys_and_one_of_integers_is_refused(ctx, rng):
    x, mask, shown = ht.Variable("x", value=rng.normal(size=(1, 1, 3, 2))), ht.Variable("mask"), np.tri(3, dtype=bool)
    masked = ht.attention_op(x, x, x, mask[None])
    assert_close(*evaluate([masked, ht.attention_op(x, x, x, causal=True)], ctx, {mask: shown}))
    with refused(TypeError, "compare it with 0", or_at=str(masked.handle.site)):
        evaluate([masked], ctx, {mask: shown.astype(np.int64)})


def test_half_width(ctx):
    feeds = fed((1, 2, 20, 8), (1, 1, 30, 8), (1, 1, 30, 8), (20, 30), dtype=np.float16)
    singles = {ht.Variable(node.name): array.astype(np.float32) for node, array in feeds.items()}
    actual, expected = (evaluate(with_gradients(ht.attention_op(*f, causal=True), f), ctx, f) for f in (feeds, singles))
    assert {array.dtype for array in actual} == {np.dtype(np.float16)}
    assert_all_close(actual, expected, 3e-3)


@pytest.fixture
def choose(seed, monkeypatch):
    """Draws from a list. It has drawn the SIMD level and the count of threads."""
    draw, before = random.Random(seed).choice, ht.get_num_threads()
    monkeypatch.setenv("HETU_SIMD", draw(["baseline", "avx2", "avx512", "avx512", "avx512"]))
    ht.set_num_threads(draw([1, 2, 3, 7]))
    yield draw
    ht.set_num_threads(before)


def as_float64(feeds):
    return {ht.Variable(node.name, dtype=np.float64): array.astype(np.float64) for node, array in feeds.items()}


@pytest.mark.parametrize("seed", range(40))
def test_mixed_precision_agrees_with_float64(seed, choose, cpu):
    queries, keys = choose([(1, 70), (3, 300), (17, 17), (45, 131), (70, 33), (290, 65)])
    width, value_width, key_heads = choose([7, 32, 49]), choose([5, 16, 40]), choose([1, 2])
    mask = choose([[], [(queries, keys)], [(2, 1, 1, keys)]])
    feeds = fed((2, 2, queries, width), (2, key_heads, keys, width), (2, key_heads, keys, value_width), *mask)
    if mask:
        list(feeds.values())[3][..., :3] = list(feeds.values())[3][..., -5:] = -np.inf
    causal, step, amp = choose([False, True]), choose([1, 1, -1]), choose(["bf16", "bf16", "fp16"])

    def results(feeds, **options):
        out = ht.attention_op(*(x[..., ::step] for x in feeds), causal=causal)
        return evaluate(with_gradients(out, feeds), cpu, feeds, **options)

    assert_all_close(results(feeds, amp=amp), results(as_float64(feeds)), 3e-2 if amp == "bf16" else 4e-3)


@pytest.mark.parametrize("seed", range(30))
def test_few_queries_share_many_keys_among_threads(seed, choose, cpu):
    heads, queries, keys, width = choose([1, 4, 8]), choose([1, 1, 2, 5, 20]), choose([300, 777]), choose([20, 64])
    feeds = fed((1, heads, queries, width), (1, 1, keys, width), (1, 1, keys, width), (heads, 1, keys))
    mask, causal = list(feeds.values())[3], choose([False, True])
    mask[0, 0, choose([slice(0), slice(280), slice(100, None), slice(None)])] = -np.inf
    # Far below the shift of a slice that has no weight. Scores of that size are rounded to 4e-6.
    depth, tolerance = choose([(0, None), (100, 2e-5)])
    mask -= depth
    actual, expected = (
        evaluate(with_gradients(ht.attention_op(*f, causal=causal), f), cpu, f) for f in (feeds, as_float64(feeds))
    )
    assert_close(expected[0], attention(*as_float64(feeds).values(), causal=causal))
    assert_all_close(actual, expected, tolerance)


@pytest.mark.parametrize("seed", range(20))
def test_rotary_kernel_agrees_with_float64(seed, choose, cpu):
    feeds = fed((2, 37, 3, choose([2, 30, 64, 70])), (2, 3, 37, 1))
    order = choose([(0, 2, 1, 3), (0, 2, 1, 3), (0, 2, 3, 1)])
    options = {"interleaved": choose([False, True]), "offset": choose([0, -20.5, 1e6])}

    def results(feeds):
        x, weights = feeds
        x = ht.transpose_op(x, order)
        out = ht.rotary_op(x, **options) * weights if order[3] == 3 else ht.rotary_op(x[..., 1:], **options)
        return evaluate(with_gradients(ht.tanh_op(out), list(feeds)[:1]), cpu, feeds)

    assert_all_close(results(feeds), results(as_float64(feeds)))


class TestDropout:
    """The values are the identity, so the output shows the weights."""

    @staticmethod
    def feeds(queries, keys, dtype=np.float32):
        feeds = fed((2, 2, queries, 3), (2, 1, keys, 3), (1,), (queries, keys), dtype=dtype)
        feeds[list(feeds)[2]] = np.broadcast_to(np.eye(keys, dtype=dtype), (2, 1, keys, keys))
        return feeds

    @pytest.mark.parametrize(("queries", "keys"), [(37, 70), (1, 133)])
    def test_keeps_the_same_weights_on_every_device_and_in_the_backward_pass(self, queries, keys, ctx, cpu):
        feeds = self.feeds(queries, keys)
        q, k, v, _ = feeds.values()
        nodes = with_gradients(ht.attention_op(*feeds, scale=1, keep_prob=0.7), feeds)
        out, dq, dk, dv, dmask = evaluate(nodes, ctx, feeds, training=True, seed=3)
        assert_equal(out != 0, evaluate(nodes[:1], cpu, feeds, training=True, seed=3)[0] != 0)
        assert np.mean(out != 0) == pytest.approx(0.7, abs=0.07)

        weights, kept = attention(*feeds.values(), scale=1), (out != 0) / 0.7
        assert_close(out, weights * kept)
        slopes = 2 * out * kept
        slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
        by_key = [(slopes.swapaxes(2, 3) @ q).sum(1, keepdims=True), (out.swapaxes(2, 3) @ (2 * out)).sum(1)[:, None]]
        assert_all_close([dq, dk, dv, dmask], [slopes @ k, *by_key, slopes.sum((0, 1))])
        assert dv.shape == v.shape

    @pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
    def test_drops_what_a_dropout_of_the_weights_would(self, level, cpu, monkeypatch):
        feeds = self.feeds(21, 135)
        expected = evaluate([ht.dropout_op(ht.attention_op(*feeds), 0.6)], cpu, feeds, training=True, seed=5)
        # With another attention before it, this one has the number of that dropout.
        first = ht.attention_op(*feeds)
        monkeypatch.setenv("HETU_SIMD", level)
        actual = evaluate([ht.attention_op(*feeds, keep_prob=0.6), first], cpu, feeds, training=True, seed=5)
        assert_close(actual[0], expected[0])

    def test_draws_anew_in_each_step_and_not_at_all_in_inference(self, ctx):
        feeds = self.feeds(5, 9)
        executor = ht.Executor([ht.attention_op(*feeds, keep_prob=0.5)], ctx=ctx)
        first, second = (run(executor, feeds, training=True)[0] != 0 for _ in range(2))
        assert (first != second).any()
        assert_close(run(executor, feeds)[0], attention(*feeds.values()))

    def test_second_derivatives_see_the_same_draws(self, ctx):
        feeds = self.feeds(5, 7, np.float64)
        q = next(iter(feeds))
        out = ht.attention_op(*feeds, causal=True, keep_prob=0.6)
        penalty = sum(total(gradient * gradient) for gradient in with_gradients(out, feeds)[1:])
        direction = np.random.default_rng(1).normal(size=feeds[q].shape)

        def at(node, step):
            return evaluate([node], ctx, feeds | {q: feeds[q] + step * direction}, training=True, seed=3)[0]

        slope = (at(penalty, 1e-6) - at(penalty, -1e-6)) / 2e-6
        assert_close(np.sum(at(ht.gradients(penalty, [q])[0], 0) * direction), slope.item(), 1e-7)


def test_small_gpt_learns_to_repeat_itself(cpu):
    """Each token is the one from two places before, which only attention can fetch."""
    batch, length, width, vocabulary = 16, 12, 32, 8
    rng = np.random.default_rng(0)
    tokens, labels = ht.Variable("tokens", trainable=False), ht.Variable("labels", trainable=False)

    def dense(x, inputs, outputs):
        return ht.matmul_op(x, ht.Variable("w", value=rng.normal(0, inputs**-0.5, (inputs, outputs))))

    def norm(x):
        scale, bias = ht.Variable("scale", value=np.ones(width)), ht.Variable("bias", value=np.zeros(width))
        return ht.layer_normalization_op(x, scale, bias)

    def heads(x, count):
        return ht.transpose_op(ht.array_reshape_op(dense(x, width, 8 * count), (batch, length, count, 8)), (0, 2, 1, 3))

    x = ht.embedding_lookup_op(ht.Variable("table", value=rng.normal(size=(vocabulary, width))), tokens)
    for _ in range(2):
        normed = norm(x)
        q, k = ht.rotary_op(heads(normed, 4)), ht.rotary_op(heads(normed, 2))
        mixed = ht.attention_op(q, k, heads(normed, 2), causal=True, keep_prob=0.95)
        x = x + dense(ht.array_reshape_op(ht.transpose_op(mixed, (0, 2, 1, 3)), (-1, width)), width, width)
        x = x + dense(ht.relu_op(dense(norm(x), width, 2 * width)), 2 * width, width)
    losses = ht.softmaxcrossentropy_op(dense(norm(x), width, vocabulary), labels)
    train = ht.optim.AdamOptimizer(5e-3).minimize(ht.reduce_mean_op(losses, 0))
    executor = ht.Executor({"train": [train], "test": [losses]}, ctx=cpu, seed=0)

    def feeds():
        text = np.tile(rng.integers(vocabulary, size=(batch, 2)), length)[:, : length + 1]
        return {tokens: text[:, :-1].ravel(), labels: np.eye(vocabulary)[text[:, 1:].ravel()]}

    for _ in range(200):
        run(executor, feeds(), "train")
    by_place = run(executor, feeds(), "test")[0].reshape(batch, length).mean(0)
    assert by_place[1:].max() < 0.2
    assert by_place[0] > 1.5  # the second token cannot be known without seeing the future
