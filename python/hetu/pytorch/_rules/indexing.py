"""Operators that pick elements by indices, or put them there."""

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._frontend.dtypes import BOOL, FARTHEST, INT64
from ..._frontend.errors import require
from ..._frontend.values import Operand, Size, Value, apply, arange, concat, where
from ...graph._gradients import gradients
from .._sizes import fixed_sizes
from .shapes import diagonal, full, sliced, strided_places
from .table import Call, along_axis, as_value, as_vector, densely, rule, size_of

_FOLDS = {"add": "sum", "sum": "sum", "mean": "sum", "multiply": "product", "prod": "product"}
_FOLDS |= {"amax": "maximum", "amin": "minimum"}


@rule("embedding")
def _embedding(call: Call, table: Value, ids: Value, padding: int, scales: bool, sparse: bool) -> Value:
    require(not scales, "scale_grad_by_freq")
    rows = table.map(ops.embedding_lookup_op, ids) if sparse else densely(table).gather(ids)
    if padding < 0:
        return rows
    return where(ids.equal(padding).unsqueeze([-1]), rows.map(ops.stop_gradient_op), rows)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _bags(call: Call, table: Value, ids: Value, offsets: Value, scales: bool, mode: int, *options: Any) -> Any:
    sparse, weights, has_last_offset, padding = options
    require(not scales and mode < 2, "scale_grad_by_freq, or the mode max")
    require(not any(map(call.readers_of, (1, 2, 3))), "the results for its backward pass")
    dense = table if sparse else densely(table)
    settings = ("sum", "mean")[mode], weights, None if padding < 0 else padding, has_last_offset
    return [dense.map(ops.embedding_bag_op, ids, offsets, *settings)]


@rule("index_select")
@along_axis
def _index_select(call: Call, x: Value, axis: int, ids: Value) -> Value:
    return densely(x).gather(as_vector(ids), axis)


@rule("gather")
def _gather(call: Call, x: Value, axis: int, ids: Value, *_: Any) -> Value:
    if 0 in (ids.sizes or []):
        return full(call.shape, 0, x.dtype)
    picked = as_vector(densely(x)).map(ops.gather_op, axis, as_vector(ids))
    return picked if ids.rank else picked.reshape([])


def _picked(x: Value, indices: Sequence[Value | None]) -> Value:
    require(all(index is None or index.dtype.kind == "i" for index in indices), "a mask as an index")
    return Value(x.op[tuple(slice(None) if index is None else index.op for index in indices)], x.dtype)


rule("index.Tensor", "_unsafe_index.Tensor")(lambda call, x, indices: _picked(x, indices))


def _places(call: Call, x: Value) -> Value:
    """What picks from these says where the matching operator puts."""
    places = arange(0, call.symbols.number(call.result.numel())).reshape(call.shape)  # type: ignore[arg-type]
    places.declared = x.sizes
    return places


def _put(x: Value, updates: Value, places: Value, fold: str = "replace") -> Value:
    updates = updates.cast(x.dtype).expand(places.shape()).reshape(places.shape())
    return apply("put", x.dtype if x.floating else INT64, x, updates, places, fold=fold, wraps=True)


@rule("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    *skipped, last = indices
    if last and last.dtype == BOOL and not any(skipped) and all(size == 1 for size in values.sizes or []):
        mask = last.unsqueeze(range(last.rank, x.rank - len(skipped)))
        return where(mask, values.reshape([]) + x if accumulate else values.reshape([]).cast(x.dtype), x)
    if accumulate and x.floating and last and not skipped and last.dtype.kind == "i":
        # Whole rows, which need no place for each element.
        target = x.map(ops.stop_gradient_op)
        rows = target.gather(last)
        return x + Value(gradients(rows.op, [target.op], values.expand(rows.shape()).op)[0], x.dtype)
    places = _picked(_places(call, x), indices)
    if accumulate or not x.floating:
        return _put(x, values, places, "sum" if accumulate else "replace")
    # In PyTorch a value gets its place's gradient even if a later one overwrites it.
    fixed = values.map(ops.stop_gradient_op)
    return _put(_put(x, fixed, places), where(abs(fixed) < math.inf, values - fixed, 0), places, "sum")


@rule("index_fill")
@along_axis
def _index_fill(call: Call, x: Value, axis: int, ids: Value, value: Operand) -> Value:
    size = size_of(x, axis)
    named = _put(full([size], 0, INT64), as_value(1, INT64), arange(0, size).gather(as_vector(ids)))
    return where(named.along(axis % x.rank, x).cast(BOOL), as_value(value, x.dtype), x)


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    mask = mask.expand(call.shape)
    counts = apply("cumulate", INT64, mask.cast(INT64).reshape([-1]), axis=0).reshape(call.shape)
    filled = concat([full([1], 0, source.dtype), source.reshape([-1])])
    return where(mask, filled.gather(counts), x)


def _scatter(x: Value, axis: int, ids: Value, values: Operand, fold: str) -> Value:
    if 0 in (ids.sizes or []):
        return x
    ids = as_vector(ids)
    updates = as_vector(values) if isinstance(values, Value) else as_value(values, x.dtype).expand(ids.shape())
    dtype = x.dtype if x.floating else INT64
    if fold == "sum" and x.floating:
        return x.map(ops.scatter_add_op, axis, ids, updates)
    return apply("scatter", dtype, x, ids, updates, axis=axis, fold=fold, wraps=True)


@rule("scatter")
@along_axis
def _scatter_rule(call: Call, x: Value, axis: int, ids: Value, values: Operand, reduce: str | None = None) -> Value:
    one_in_each_line = [*call.fake(0).shape]
    if x.rank == ids.rank == call.result.ndim and not reduce and not isinstance(values, Value):
        one_in_each_line[axis] = 1
        if call.symbols.shape(one_in_each_line) == call.shape_of(2):
            # As in the gradient of a loss of classes, where this becomes part of the neighbours' pass.
            return where(arange(0, size_of(x, axis)).along(axis % x.rank, x).equal(ids), as_value(values, x.dtype), x)
    return _scatter(x, axis, ids, values, _FOLDS[reduce] if reduce else "replace")


rule("scatter_add")(along_axis(lambda call, x, axis, ids, values: _scatter(x, axis, ids, values, "sum")))


@rule("scatter_reduce")
@along_axis
def _scatter_reduce(call: Call, x: Value, axis: int, ids: Value, values: Value, reduce: str, with_own: bool) -> Value:
    fold = _FOLDS[reduce]
    if with_own:
        start = x
    elif fold in ("sum", "product"):
        start = _scatter(x, axis, ids, int(fold == "product"), "replace").cast(x.dtype)
    else:
        beaten = float("inf" if fold == "minimum" else "-inf") if x.floating else values
        start = _scatter(x, axis, ids, beaten, "replace").cast(x.dtype)
    total = _scatter(start, axis, ids, values, fold)
    if reduce != "mean":
        return total
    counts = _scatter(full(x.shape(), int(with_own), total.dtype), axis, ids, 1, "sum").maximum(1)
    return total / counts if x.floating else total // counts


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, part: Value, axis: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    if step != 1:
        return _put(x, part, sliced(call, _places(call, x), axis, start, end, step))
    before = x.slice([0], [start or 0], [axis])
    after = x.slice([before.dim(axis) + size_of(part, axis)], [FARTHEST], [axis])
    return concat([before, part.cast(x.dtype), after], axis)


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    row = part.unsqueeze([axis])
    row.declared = fixed_sizes([1 if each == axis % x.rank else size for each, size in enumerate(call.result.shape)])
    return _slice_scatter(call, x, row, axis, index, None, 1)


@rule("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    return _put(x, part, diagonal(_places(call, x), offset, first, second, size_of(part, -1)))


@rule("as_strided_scatter")
def _strided_scatter(call: Call, x: Value, part: Value, *view: Any) -> Value:
    # That is how backward passes use it. PyTorch's gradient for any other first input is not that of its values.
    require(str(call.sources[0].target) == "aten.full.default", "a first input that is no constant")
    return _put(x, part, strided_places(call, *view))
