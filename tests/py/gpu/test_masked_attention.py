"""Attention in half precision, which a GPU gives to cuDNN, with masks of every shape, against float32 on the CPU."""

import itertools

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate

# Which of the batch, the heads and the queries a mask varies along.
MASKS = ["", "b", "h", "q", "bq", "bhq"]
# The batch, the heads, the heads of keys, the queries, the keys and the width.
SIZES = [(2, 2, 2, 24, 24, 16), (1, 2, 1, 20, 30, 8), (2, 4, 2, 130, 130, 64)]


@pytest.mark.parametrize(
    ("amp", "sizes", "varies", "causal"),
    list(itertools.product(["fp16", "bf16"], SIZES, MASKS, [False, True])),
    ids=str,
)
def test_values_and_gradients(ctx, amp, sizes, varies, causal, rng):
    if not ht.is_gpu_ctx(ctx):
        pytest.skip("it compares a GPU with the CPU")
    batch, heads, key_heads, queries, keys, width = sizes
    shapes = [(batch, heads, queries, width), *[(batch, key_heads, keys, width)] * 2, (batch, heads, queries, width)]
    q, k, v, upstream = (ht.Variable("x", rng.standard_normal(shape)) for shape in shapes)
    shape = [size if letter in varies else 1 for letter, size in zip("bhq", (batch, heads, queries), strict=True)]
    added = np.where(rng.random((*shape, keys)) < 0.2, -np.inf, rng.standard_normal((*shape, keys)))
    y = ht.attention_op(q, k, v, ht.Variable("mask", added, trainable=False), causal)
    nodes = [y, *ht.gradients((y * upstream).sum(), [q, k, v])]
    for actual, expected in zip(evaluate(nodes, ctx, amp=amp), evaluate(nodes, ht.cpu()), strict=True):
        assert_close(actual, expected, 4e-3 if amp == "fp16" else 3e-2)
