"""Writes to some rows of a variable, and attention over a cache, against NumPy."""

import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run


def attend(q, k, v, window):
    """The queries are the last of their sequence."""
    k, v = (np.repeat(each, len(q) // len(k), 0) for each in (k, v))
    ages = np.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - np.arange(k.shape[1])
    scores = np.where((ages >= 0) & (ages < (window or np.inf)), q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return weights / weights.sum(2, keepdims=True) @ v


@pytest.mark.parametrize("seed", range(60))
def test_cached_attention(ctx, seed, rng, monkeypatch):
    choose, before = random.Random(seed).choice, ht.get_num_threads()
    monkeypatch.setenv("HETU_SIMD", ["baseline", "avx2", "avx512"][seed % 3])
    batch, key_heads, group, queries = choose([1, 3]), choose([1, 3]), choose([1, 4]), choose([1, 1, 2, 9, 40])
    width, value_width, window = choose([8, 20, 64]), choose([5, 32]), choose([None, None, 1, 4, 30, 300, 10**6])
    lengths = np.array([choose([0, 1, 17, 70, 420]) for _ in range(batch)])
    starts = np.cumsum([2, *(lengths[:-1] + 3)])
    dtype = choose([np.float32, np.float16])
    caches = [np.full((starts[-1] + lengths[-1] + choose([0, 900]), key_heads, width), np.nan, dtype)]
    caches.append(np.full((*caches[0].shape[:2], value_width), np.nan, dtype))
    for cache in caches:
        for start, length in zip(starts, lengths, strict=True):
            cache[start : start + length] = rng.standard_normal((length, *cache.shape[1:]))
    shapes = (key_heads * group, width), (key_heads, width), (key_heads, value_width)
    q, k, v = (rng.standard_normal((batch, heads, queries, last)).astype(np.float32) for heads, last in shapes)
    feeds = {ht.Variable("x", dtype=array.dtype): array for array in (q, k, v, *caches, starts, lengths)}
    ht.set_num_threads(choose([1, 2, 5]))
    try:
        (result,) = evaluate([ht.cached_attention_op(*feeds, window=window)], ctx, feeds)
    finally:
        ht.set_num_threads(before)
    for b, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        keys, values = (
            np.concatenate([cache[start : start + length].swapaxes(0, 1), fresh[b]], 1).astype(float)
            for cache, fresh in zip(caches, (k, v), strict=True)
        )
        assert_close(result[b], attend(q[b], keys, values, window), 1e-5)


@pytest.mark.parametrize(("start", "length"), [(-1, 2), (0, -1), (3, 6), (2**62, 2**62)])
def test_a_span_outside_the_cache_raises(ctx, start, length):
    fresh, cache = np.ones((1, 1, 1, 4), np.float32), np.ones((8, 1, 4), np.float32)
    feeds = {ht.Variable("x"): array for array in (fresh, fresh, fresh, cache, cache, [start], [length])}
    with pytest.raises(ht.HetuError):
        evaluate([ht.cached_attention_op(*feeds)], ctx, feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
@pytest.mark.parametrize("count", [0, 1, 7, 3000])
def test_assigned_rows_replace_the_old_after_the_run_has_read_those(ctx, dtype, count, optimize, rng):
    expected = rng.integers(100, size=(50, 2, 3)).astype(dtype)
    table = ht.Variable("table", expected, trainable=False, dtype=dtype)
    ids, rows = ht.Variable("ids"), ht.Variable("rows")
    executor = ht.Executor([ht.assign_rows_op(table, ids, rows), table + 0], ctx=ctx, optimize=optimize)
    for _ in range(3):
        places, values = rng.integers(-1, 50, size=count), rng.integers(100, size=(count, 2, 3)).astype(dtype)
        given, old = run(executor, {ids: places, rows: values})
        assert_equal(given, values)
        assert_equal(old, expected)
        for place, row in zip(places, values, strict=True):
            expected[place] = row if place >= 0 else expected[place]
        assert_equal(executor.state_dict()["table"], expected)


def test_a_run_that_raises_writes_no_row(ctx):
    first, second = (ht.init.zeros((4, 2), name=name, trainable=False) for name in "ab")
    ids, one = ht.Variable("ids"), ht.init.ones((2,))
    executor = ht.Executor([ht.assign_rows_op(first, ids * 0, one), ht.assign_rows_op(second, ids, one)], ctx=ctx)
    with refused(IndexError, "4"):
        run(executor, {ids: [1, 4]})
    assert not executor.state_dict()["a"].any() and not executor.state_dict()["b"].any()


def test_writing_a_row_touches_no_other(cpu):
    table, ids = ht.init.zeros((100_000, 64), trainable=False), ht.Variable("ids")
    plan = ht.Executor([ht.assign_rows_op(table, ids, ht.init.ones((64,)))]).explain(feed_dict={ids: [3, 5]})
    assert plan.arena_bytes < 10_000 and plan.bytes_moved < 10_000
