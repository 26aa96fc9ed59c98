"""Attention and rotary positions."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import Input, ids, no_gradient, normal


def attention(q, k, v, mask=None, causal=False, scale=None, keep_prob=1.0):
    k, v = (np.repeat(x, q.shape[1] // max(x.shape[1], 1), axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (max(q.shape[3], 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2]), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ v


def torch_attention(torch, q, k, v, mask=None, causal=False, scale=None, keep_prob=1.0):
    queries, keys = q.shape[2], k.shape[2]
    bias = torch.zeros(queries, keys, dtype=q.dtype) + (0 if mask is None else mask)
    if causal:
        bias = bias.masked_fill(torch.ones(queries, keys).triu(keys - queries + 1) > 0, -np.inf)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True)


def operands(batch, heads, queries, width, keys=None, key_heads=None, value_width=None):
    keys_shape = batch, heads if key_heads is None else key_heads, queries if keys is None else keys
    return (
        normal(batch, heads, queries, width),
        normal(*keys_shape, width),
        normal(*keys_shape, width if value_width is None else value_width),
    )


def cached_attention(q, k, v, keys, values, starts, lengths, scale=None, window=None):
    results = []
    for b, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        seen = [
            np.concatenate([cache[start : start + length].swapaxes(0, 1), fresh[b]], 1)[None]
            for cache, fresh in [(keys, k), (values, v)]
        ]
        ages = length + np.arange(q.shape[2])[:, None] - np.arange(length + q.shape[2])
        results.append(attention(q[b : b + 1], *seen, np.where(ages < (window or np.inf), 0, -np.inf), True, scale))
    return np.concatenate(results)


def in_float32(q, k, v, keys, values, *rest):
    return ht.cached_attention_op(*(x.astype("float32") for x in (q, k, v, keys, values)), *rest)


def with_cache(batch, heads, queries, width, key_heads, slots, most_length=None):
    floats = *operands(batch, heads, queries, width, key_heads=key_heads), *[normal(slots, key_heads, width)] * 2
    lengths = ids(most_length or 0, (most_length or slots // 2) + 1, batch)
    return *map(no_gradient, floats), ids(0, slots // 2, batch), lengths


def hiding(*shape):
    """Hides the first row, and a run of keys at either end of the others."""

    def draw(rng):
        keys = np.arange(shape[-1])
        first, last = rng.integers(shape[-1] // 3 + 1, size=(2, *shape[:-1], 1))
        mask = np.where((keys < first + shape[-1] // 8) | (keys >= shape[-1] * 7 // 8 - last), -np.inf, 0.5)
        mask.reshape(-1, shape[-1])[0] = -np.inf
        return mask

    return Input(shape, draw, differentiable=False)


def rotary(x, positions=None, offset=0, base=10000.0, interleaved=False, xp=np):
    length, width = x.shape[-2:]
    positions = np.arange(length) if positions is None else np.asarray(positions)
    places = np.atleast_2d(positions) + np.reshape(np.asarray(offset), (-1, 1))
    places = places.reshape(len(places), *[1] * (x.ndim - 3), length) if x.ndim > 2 else places[0]
    angles = xp.asarray(places[..., None] * base ** (-np.arange(0, width, 2) / max(width, 1)))
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., : width // 2], x[..., width // 2 :])
    turned = [a * xp.cos(angles) - b * xp.sin(angles), a * xp.sin(angles) + b * xp.cos(angles)]
    return xp.stack(turned, -1 if interleaved else -2).reshape(x.shape)


SMALL = operands(2, 2, 3, 4, keys=5)

CASES = [
    Case(
        "attention_op(q, k, v, mask, causal, scale, keep_prob)",
        attention,
        [
            Call(*operands(2, 4, 3, 2, keys=4, key_heads=2, value_width=3), normal(4, 3, 4), True, 0.7, 0.5),
            Call(*operands(1, 1, 1, 1)),
            Call(*operands(2, 3, 64, 32), None, True),
            Call(*operands(1, 1, 201, 21, value_width=13), None, True),
            Call(*operands(1, 3, 67, 8, keys=150, key_heads=1), None, True),
            Call(*operands(1, 2, 70, 7, keys=9), None, True),
            Call(*operands(1, 1, 5, 131, keys=7, value_width=70)),
            Call(*operands(2, 2, 1, 16, keys=133), normal(2, 1, 1, 133), True),
            Call(*operands(2, 6, 1, 9, keys=70, key_heads=2), normal(6, 1, 70)),
            Call(*operands(1, 2, 2, 9, keys=70), None, True),
            *(Call(*SMALL, normal(*shape)) for shape in [(5,), (3, 1), (3, 5), (2, 1, 3, 5), (2, 2, 3, 5)]),
            Call(*operands(2, 2, 37, 12, keys=141), normal(37, 141), False, -0.2),
            Call(*operands(2, 2, 37, 12, keys=141), hiding(37, 141)),
            Call(*operands(3, 1, 20, 5, keys=200), hiding(3, 1, 1, 200), True),
            Call(*operands(0, 2, 3, 4)),
            Call(*operands(2, 0, 3, 4)),
            Call(*operands(2, 2, 0, 4, keys=3), None, True),
            Call(*operands(2, 2, 3, 4, keys=0), None, True),
            Call(*operands(2, 2, 3, 0, value_width=2)),
            Call(*operands(2, 2, 3, 4, value_width=0)),
        ],
        rejects=[
            Call(normal(2, 3, 4), normal(2, 3, 4), normal(2, 3, 4)),
            Call(*operands(2, 4, 3, 4, key_heads=3)),
            Call(normal(1, 2, 3, 4), *SMALL[1:]),
            Call(normal(2, 2, 3, 5), *SMALL[1:]),
            Call(*SMALL[:2], normal(2, 2, 6, 4)),
            Call(*SMALL, normal(5, 3)),
            Call(*SMALL, normal(1, 2, 2, 3, 5)),
            Call(*SMALL, None, False, np.inf),
            Call(*SMALL, None, False, None, 0),
        ],
        torch=torch_attention,
    ),
    Case(
        "cached_attention_op(q, k, v, keys, values, starts, lengths, scale, window)",
        cached_attention,
        [
            Call(*with_cache(2, 4, 3, 8, 2, 12), 0.7, 4),
            Call(*with_cache(3, 2, 1, 16, 2, 300)),
            Call(*with_cache(1, 3, 40, 5, 1, 90), None, 17),
        ],
        rejects=[Call(*with_cache(2, 4, 3, 8, 3, 12)), Call(*with_cache(2, 2, 3, 8, 2, 12, most_length=13))],
        build=in_float32,
        error=(IndexError, ValueError),
        dtype=np.float32,
    ),
    Case(
        "rotary_op(x, positions, offset, base, interleaved)",
        rotary,
        [
            Call(normal(2, 2, 3, 4), ids(0, 50, 2, 3), ids(0, 9, 2), 100.0, True),
            Call(normal(2, 3, 37, 10)),
            Call(normal(2, 3, 37, 10), None, 300, 500.0, True),
            Call(normal(5, 2)),
            Call(normal(2, 5, 6), ids(0, 300, 5), 3),
            Call(normal(3, 2, 1, 8), None, ids(0, 99, 1)),
            Call(normal(3, 2, 3, 8), None, ids(0, 99, 3)),
            Call(normal(0, 2, 3, 4)),
            Call(normal(2, 2, 0, 4)),
            Call(normal(2, 2, 3, 0)),
        ],
        rejects=[
            Call(normal(4)),
            Call(normal(2, 3, 5)),
            Call(normal(2, 3, 4), ids(0, 9, 4)),
            Call(normal(2, 3, 4), ids(0, 9, 3, 3)),
            Call(normal(2, 3, 4), None, ids(0, 9, 3)),
            Call(normal(2, 3, 4), None, 0, 0),
        ],
        torch=lambda torch, *arguments: rotary(*arguments, xp=torch),
    ),
]
