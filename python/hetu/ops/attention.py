"""Attention and rotary positions, on (batch, heads, length, width)."""

from .._arguments import Number, integer, number
from ..graph._node import Ctx, Op, apply

__all__ = ["attention_op", "cached_attention_op", "rotary_op"]


def attention_op(
    q: Op,
    k: Op,
    v: Op,
    mask: Op | None = None,
    causal: bool = False,
    scale: Number | None = None,
    keep_prob: Number = 1.0,
    ctx: Ctx = None,
) -> Op:
    """softmax(q @ k.T * scale + mask) @ v for each head, in memory that grows linearly with the length.

    `k` and `v` may have fewer heads than `q`, and another length. `mask` broadcasts to (batch, heads, queries, keys).
    If it is of bools, True shows a key.
    With `causal` the last query sees all keys, and each earlier query one fewer. A query that sees no key gives zeros.
    The default `scale` is 1 / sqrt(width). In training, each weight is kept with the probability `keep_prob`.
    """
    factor = None if scale is None else number(scale, "scale")
    options = {"causal": bool(causal), "scaled": scale is not None, "keep_prob": number(keep_prob, "keep_prob")}
    return apply("attention", ctx, [q, k, v] if mask is None else [q, k, v, mask], scale=factor, **options)


def cached_attention_op(
    q: Op,
    k: Op,
    v: Op,
    keys: Op,
    values: Op,
    starts: Op,
    lengths: Op,
    scale: Number | None = None,
    window: int | None = None,
    ctx: Ctx = None,
) -> Op:
    """Causal `attention_op` of new tokens, which also see earlier ones in a key-value cache. It writes nothing.

    `keys` and `values` are (slots, key heads, width). Sample b's earlier tokens fill `lengths[b]` slots from
    `starts[b]` on, and only those are read. With a sliding `window`, a token sees that many, itself among them.
    """
    factor, reach = (
        None if scale is None else number(scale, "scale"),
        0 if window is None else integer(window, "window"),
    )
    return apply("cached_attention", ctx, [q, k, v, keys, values, starts, lengths], scale=factor, window=reach)


def rotary_op(
    x: Op,
    positions: Op | None = None,
    offset: Op | Number = 0,
    base: Number = 10000.0,
    interleaved: bool = False,
    ctx: Ctx = None,
) -> Op:
    """Turns pair i of each vector of `x`, (..., length, width), by (position + offset) * base ** (-2 * i / width).

    `positions` is (length,) or (batch, length), and by default counts from 0. `offset` is a number, or a node with one
    element or one for each sample. Pair i is the elements i and i + width / 2, or if `interleaved` 2i and 2i + 1.
    """
    inputs = [x] if positions is None else [x, positions]
    options = {"placed": positions is not None, "base": number(base, "base"), "interleaved": bool(interleaved)}
    if isinstance(offset, Op):
        return apply("rotary", ctx, [*inputs, offset], **options)
    return apply("rotary", ctx, inputs, offset=number(offset, "offset"), **options)
