"""Norms, dropout, attention, recurrent layers and losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ... import ops
from ..._frontend.dtypes import BOOL, INT64
from ..._frontend.errors import require
from ..._frontend.values import Operand, Size, Value, apply, arange, where
from ...graph._eval_mode import eval_mode
from ...graph._variable import PlaceholderOp
from ...nn.recurrent import recurrent_layers
from .._sizes import expression_of
from .shapes import full, uniform
from .table import Call, arithmetic_dtype, as_value, rule, size_of

aten = torch.ops.aten


def _wide(x: Value) -> Value:
    wide = x.cast(arithmetic_dtype(x.dtype))
    wide.declared = x.sizes
    return wide


def _affine(x: Value, size: Size, scale: Value | None, bias: Value | None) -> list[Value]:
    given = [(scale, 1), (bias, 0)]
    return [
        full([size], default, x.dtype)
        if each is None
        else (each if each.rank == 1 else each.reshape([-1])).cast(x.dtype)
        for each, default in given
    ]


def _moments(x: Value, axes: Sequence[int], keepdims: bool = True) -> list[Value]:
    variance = apply("var", x.dtype, x, axes=axes, keepdims=keepdims, rank_0=True)
    return [x.reduce("mean", axes, keepdims), variance]


def _mean_and_inverse_deviation(x: Value, axes: Sequence[int], eps: float, keepdims: bool = True) -> list[Value]:
    mean, variance = _moments(x, axes, keepdims)
    return [mean, (variance + eps).map(ops.rsqrt_op)]


def _as_rows(x: Value, shape: Sequence[Size]) -> tuple[Value, Size]:
    if len(shape) == 1:
        return x, shape[0]
    return x.map(ops.flatten_op, -len(shape)), math.prod(shape[1:], start=shape[0])


def layer_norm(x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, eps: float) -> Value:
    rows, width = _as_rows(_wide(x), shape)
    y = rows.map(ops.layer_normalization_op, *_affine(rows, width, scale, bias), eps)
    return y if len(shape) == 1 else y.map(ops.reshape_to_op, x)


@rule("native_layer_norm")
def _layer_norm(call: Call, x: Value, shape: Sequence[Size], scale: Any, bias: Any, eps: float) -> list[Value]:
    wanted = call.readers_of(1) or call.readers_of(2)
    statistics = _mean_and_inverse_deviation(_wide(x), range(-len(shape), 0), eps) if wanted else [None, None]
    return [layer_norm(x, shape, scale, bias, eps), *statistics]


@rule("rms_norm")
def _rms_norm(call: Call, x: Value, shape: Sequence[Size], scale: Value | None, eps: float | None) -> Value:
    rows, width = _as_rows(_wide(x), shape)
    eps = torch.finfo(torch.promote_types(call.result.dtype, torch.float32)).eps if eps is None else eps
    y = rows.map(ops.rms_normalization_op, _affine(rows, width, scale, None)[0], eps)
    return y if len(shape) == 1 else y.map(ops.reshape_to_op, x)


def group_norm(x: Value, scale: Value | None, bias: Value | None, groups: int, eps: float) -> Value:
    wide = _wide(x)
    return wide.map(ops.group_normalization_op, *_affine(wide, size_of(x, 1), scale, bias), groups, eps)


@rule("native_group_norm")
def _group_norm(call: Call, x: Value, scale: Any, bias: Any, batch: Size, *more: Any) -> list[Value]:
    groups, eps = more[2:]
    statistics = _mean_and_inverse_deviation(_wide(x).reshape([batch, groups, -1]), [2], eps, False)
    return [group_norm(x, scale, bias, groups, eps), *statistics]


def _by_statistics(x: Value, factors: Sequence[Value], statistics: Sequence[Value], eps: float) -> Value:
    (scale, bias), (mean, variance) = factors, statistics
    slope = (variance.cast(x.dtype) + eps).map(ops.rsqrt_op) * scale
    return (x - mean.cast(x.dtype).along(1, x)) * slope.along(1, x) + bias.along(1, x)


def _beside_channels(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


def by_batch(call: Call, x: Value, scale: Value | None, bias: Value | None, eps: float) -> Value:
    wide = _wide(x)
    factors = _affine(wide, size_of(x, 1), scale, bias)
    if call.in_training:
        return wide.map(ops.batch_normalization_op, *factors, 0.0, eps)
    return _by_statistics(wide, factors, _moments(wide, _beside_channels(x), False), eps)


def _can_hold_statistics(x: Value, *running: Value) -> bool:
    return all(
        isinstance(each.op, PlaceholderOp) and not each.op.is_fed and not each.op._is_weight and each.dtype == x.dtype
        for each in running
    )


def by_running(x: Value, scale: Value | None, bias: Value | None, mean: Value, variance: Value, eps: float) -> Value:
    wide = _wide(x)
    factors = _affine(wide, size_of(x, 1), scale, bias)
    if not _can_hold_statistics(wide, mean, variance):
        return _by_statistics(wide, factors, [mean, variance], eps)
    with eval_mode():
        return wide.map(ops.batch_normalization_op, *factors, 0.0, eps, running_mean=mean.op, running_var=variance.op)


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, *rest: float) -> Any:
    return [by_running(x, scale, bias, mean, variance, rest[1]), full([0], 0, x.dtype), full([0], 0, x.dtype)]


@rule("_native_batch_norm_legit.no_stats")
def _untracked_batch_norm(
    call: Call, x: Value, scale: Any, bias: Any, trains: bool, momentum: float, eps: float
) -> Any:
    return [
        by_batch(call, x, scale, bias, eps),
        *_mean_and_inverse_deviation(_wide(x), _beside_channels(x), eps, False),
    ]


@rule("_native_batch_norm_legit_functional")
def _batch_norm(call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, *options: Any) -> Any:
    trains, momentum, eps = options
    if not trains:
        return [*_frozen_batch_norm(call, x, scale, bias, mean, variance, momentum, eps), mean, variance]
    wide, axes = _wide(x), _beside_channels(x)
    saved = _mean_and_inverse_deviation(wide, axes, eps, False)
    only_stored = all(reader.op == "output" for result in (3, 4) for reader in call.readers_of(result))
    if call.in_training and only_stored and _can_hold_statistics(wide, mean, variance):
        factors, running = (
            _affine(wide, size_of(x, 1), scale, bias),
            {"running_mean": mean.op, "running_var": variance.op},
        )
        return [wide.map(ops.batch_normalization_op, *factors, momentum, eps, **running), *saved, mean, variance]
    unbiased = apply("var", wide.dtype, wide, axes=axes, correction=1.0, rank_0=True)
    moved = [
        old.cast(wide.dtype) * (1 - momentum) + new * momentum for old, new in [(mean, saved[0]), (variance, unbiased)]
    ]
    return [by_batch(call, x, scale, bias, eps), *saved, *moved]


@rule("native_dropout")
def _dropout(call: Call, x: Value, rate: float, trains: bool | None) -> list[Value | None]:
    if trains is False or rate == 0:
        return [x, full(call.shape, 1, BOOL)]
    if call.in_training and rate < 1 and not call.readers_of(1):
        return [x.map(ops.dropout_op, 1 - rate), None]
    kept = uniform(call.shape) >= rate
    return [where(kept, x / (1 - rate if rate < 1 else 1), 0), kept]


def _ungrouped(call: Call, argument: int) -> Value | None:
    """The keys or values whose heads have been repeated for those of the queries, as transformers does it."""

    def before(node: Any, *targets: Any) -> Any:
        return node.args[0] if isinstance(node, Node) and node.target in targets else None

    def shape(node: Node) -> list[Any]:
        return [expression_of(size) for size in node.meta["val"].shape]

    merged = call.sources[argument]
    repeated = before(merged, aten.view.default, aten._unsafe_view.default)
    repeated = before(repeated, aten.clone.default) or repeated
    apart = before(repeated, aten.expand.default)
    source = before(apart, aten.unsqueeze.default)
    if source is None or apart.args[1] != 2 or len(own := shape(source)) != 4:
        return None
    count = shape(repeated)[2]
    fits = shape(repeated) == [*own[:2], count, *own[2:]] and shape(merged) == [own[0], own[1] * count, *own[2:]]
    return call.values[source] if fits else None


def attend(
    call: Call, q: Value, k: Value, v: Value, mask: Value | None, rate: float, causal: bool, scale: Any
) -> Value:
    require(q.rank == k.rank == v.rank and 2 <= q.rank <= 4, "tensors of more than four axes, or of unequal ranks")
    require(call.in_training or rate == 0, "dropout that does not follow the module's mode")
    queries, keys = size_of(q, -2), size_of(k, -2)
    if causal and expression_of(call.fake(0).shape[-2]) != expression_of(call.fake(1).shape[-2]):
        # PyTorch aligns the first query with the first key.
        shown, causal = arange(0, keys) <= arange(0, queries).unsqueeze([1]), False
        mask = shown if mask is None else mask & shown if mask.dtype == BOOL else where(shown, mask, -math.inf)
    if isinstance(scale, Value):
        q, scale = q * scale.cast(q.dtype), 1.0
    added = range(4 - (call.fake(0).ndim))
    q, k, v = (x.unsqueeze(added) if added else x for x in (q, k, v))
    y = q.map(ops.attention_op, k, v, mask, causal, scale, 1 - rate)
    return y.squeeze(added) if added else y


@rule("scaled_dot_product_attention")
def _attention(
    call: Call, q: Value, k: Value, v: Value, mask: Any, rate: float, causal: bool, scale: Any, *_: Any
) -> Value:
    shared = _ungrouped(call, 1), _ungrouped(call, 2)
    if shared[0] and shared[1] and shared[0].sizes and shared[0].sizes[1] == (shared[1].sizes or [])[1]:
        k, v = shared[0], shared[1]
    return attend(call, q, k, v, mask, rate, causal, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(call: Call, q: Value, k: Value, v: Value, rate: float, causal: bool, mask: Any, scale: Any) -> Any:
    require(not call.readers_of(1), "its log-sum-exp")
    return [_attention(call, q, k, v, mask, rate, causal, scale), None]


@rule("hetu.recurrent")
def _recurrent(
    call: Call, x: Value, initial: Sequence[Value], weights: Sequence[Value], cell: str, *options: Any
) -> Any:
    layers, directions, dropout, batch_first = options
    require(call.in_training or dropout == 0 or layers == 1, "dropout that does not follow the module's mode")
    each, remaining = len(weights) // (layers * directions), iter(weights)
    grouped = [[[next(remaining).op for _ in range(each)] for _ in range(directions)] for _ in range(layers)]
    results = recurrent_layers(x.op, [state.op for state in initial], grouped, cell, dropout, batch_first)
    return [Value(result, x.dtype) for result in results]


@rule("cross_entropy_loss")
def _cross_entropy(call: Call, x: Value, target: Value, weight: Value | None, *options: Any) -> Value:
    reduction, ignored, smoothing = options
    axis = min(x.rank - 1, 1)
    classes = size_of(x, axis)
    order = [*(each for each in range(x.rank) if each != axis), axis]

    def classes_last(tensor: Value) -> Value:
        return tensor if axis == x.rank - 1 else tensor.transpose(order)

    def weighted(terms: Value) -> Value:
        return (terms * weight.cast(logits.dtype) if weight else terms).reduce("sum", [-1])

    logits = classes_last(_wide(x))
    share: Operand = smoothing / as_value(classes, logits.dtype)
    if target.floating:
        soft = classes_last(target).cast(logits.dtype) * (1 - smoothing) + share
        losses = -weighted(logits.map(ops.log_softmax_op) * soft)
        return losses.reduce("mean" if reduction == 1 else "sum", []) if reduction else losses
    ids = target.reshape([]) if x.rank == 1 else target
    counts = ~ids.equal(ignored)
    rows = logits.unsqueeze([0]) if x.rank == 1 else logits
    losses = rows.map(ops.softmaxcrossentropy_sparse_op, ids.unsqueeze([0]) if x.rank == 1 else ids, ignored)
    losses = losses.reshape([]) if x.rank == 1 else losses
    weights = counts.cast(logits.dtype)
    if weight:
        weights = weights * weight.cast(logits.dtype).gather(where(counts, ids.cast(INT64), 0))
        losses = losses * weights
    if smoothing:
        losses = losses * (1 - smoothing) - where(counts, weighted(logits.map(ops.log_softmax_op)), 0) * share
    total = losses.reduce("sum", [])
    return total / weights.reduce("sum", []) if reduction == 1 else total if reduction else losses
