"""Operators that pick, place and rearrange elements. Indices may have any dtype; one out of range refuses the run."""

from typing import Any

from .._arguments import Integers, Number, choice, integer, integers, scalar
from ..arrays._tensors import to_dtype
from ..graph._node import (
    Ctx,
    Op,
    Sizes,
    apply,
    size_of,
    sizes,
)

__all__ = [
    "arange_op",
    "gather_op",
    "masked_fill_op",
    "repeat_op",
    "reshape_to_op",
    "roll_op",
    "scatter_add_op",
    "scatter_op",
    "tile_op",
    "tril_lookup_op",
    "tril_op",
    "triu_op",
    "where_const_op",
]


def gather_op(node: Op, dim: int, index: Op, ctx: Ctx = None) -> Op:
    """For `dim` 1, `result[i, j, k] = node[i, index[i, j, k], k]`. On other axes `index` is no larger than `node`."""
    return apply("gather", ctx, [node, index], axis=integer(dim, "dim"))


def scatter_add_op(node: Op, dim: int, index: Op, src: Op, ctx: Ctx = None) -> Op:
    """`node`, plus each element of `src` at the place that `gather_op` would read it from. Sums keep one order."""
    return apply("scatter_add", ctx, [node, index, src], axis=integer(dim, "dim"))


def scatter_op(node: Op, dim: int, index: Op, src: Op, reduce: str = "replace", ctx: Ctx = None) -> Op:
    """`node`, with each element of `src` at the place that `gather_op` would read it from. The last for a place wins.

    With `reduce`, a place gets the "sum", "product", "maximum" or "minimum" of its own element and all that arrive.
    """
    fold = choice(reduce, "reduce", ("replace", "sum", "product", "maximum", "minimum"))
    return apply("scatter", ctx, [node, index, src], axis=integer(dim, "dim"), fold=fold)


def masked_fill_op(input: Op, mask: Op, val: Number, ctx: Ctx = None) -> Op:
    """`val` where `mask` is not zero, and `input` elsewhere. The mask broadcasts to the input."""
    return apply("masked_fill", ctx, [input, mask], value=scalar(val, "val"))


def where_const_op(cond: Op, a: Op, const_attr: Number, ctx: Ctx = None) -> Op:
    """`a` where `cond` is not zero, and the constant elsewhere."""
    return apply("where_const", ctx, [cond, a], value=scalar(const_attr, "const_attr"))


def arange_op(
    start: Number | Op, end: Number | Op, step: Number | Op = 1, ctx: Ctx = None, *, dtype: Any = "float32"
) -> Op:
    """`start`, `start + step`, and so on, short of `end`. Each may be a node that follows from sizes."""
    given = {"start": start, "end": end, "step": step}
    bounds = {name: bound if isinstance(bound, Op) else scalar(bound, name) for name, bound in given.items()}
    return apply("arange", ctx, [], dtype=to_dtype(dtype), **bounds)


def tile_op(node: Op, reps: Sizes, ctx: Ctx = None) -> Op:
    """Copies of `node` side by side, `reps` of them along its last axes, as in `numpy.tile`."""
    return apply("tile", ctx, [node], counts=sizes(reps, "reps", ctx))


def repeat_op(node: Op, reps: Sizes, ctx: Ctx = None) -> Op:
    """The same as `tile_op`: it repeats the whole tensor, as PyTorch's `repeat` does, and not each element."""
    return tile_op(node, reps, ctx)


def roll_op(node: Op, shift: Sizes = 0, axis: Integers | None = None, ctx: Ctx = None) -> Op:
    """Moves elements along each axis by its shift, wrapping around. With no axis, it rolls the flattened tensor."""
    return apply(
        "roll", ctx, [node], shifts=sizes(shift, "shift", ctx), axes=() if axis is None else integers(axis, "axis")
    )


def reshape_to_op(node: Op, target: Op, ctx: Ctx = None) -> Op:
    """The elements of `node` in the shape of `target`."""
    return apply("reshape_to", ctx, [node, target])


def tril_lookup_op(array: Op, offset: int = 0, ctx: Ctx = None) -> Op:
    """Flattens the lower triangle of the last two axes, row by row. An `offset` of -1 leaves out the diagonal."""
    return apply("tril_lookup", ctx, [array], offset=integer(offset, "offset"))


def tril_op(x: Op, diagonal: int | Op = 0, ctx: Ctx = None) -> Op:
    """Zeros above a diagonal of the last two axes. 0 is the main one, and higher ones lie to its right."""
    return apply("triangle", ctx, [x], diagonal=size_of(diagonal, "diagonal"))


def triu_op(x: Op, diagonal: int | Op = 0, ctx: Ctx = None) -> Op:
    """Zeros below a diagonal of the last two axes. 0 is the main one, and higher ones lie to its right."""
    return apply("triangle", ctx, [x], diagonal=size_of(diagonal, "diagonal"), upper=True)
