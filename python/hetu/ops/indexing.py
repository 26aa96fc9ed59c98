"""Operators that pick, place and rearrange elements. Indices may have any dtype; one out of range refuses the run."""

from .. import _core
from .._arguments import Integers, Number, integer, integers, number
from ..graph._node import Ctx, Op, build

__all__ = [
    "arange_op",
    "gather_op",
    "masked_fill_op",
    "repeat_op",
    "reshape_to_op",
    "roll_op",
    "scatter_add_op",
    "tile_op",
    "tril_lookup_op",
    "where_const_op",
]


def gather_op(node: Op, dim: int, index: Op, ctx: Ctx = None) -> Op:
    """For `dim` 1, `result[i, j, k] = node[i, index[i, j, k], k]`. On other axes `index` is no larger than `node`."""
    return build(_core.gather_op, ctx, [node, index], integer(dim, "dim"))


def scatter_add_op(node: Op, dim: int, index: Op, src: Op, ctx: Ctx = None) -> Op:
    """`node`, plus each element of `src` at the place that `gather_op` would read it from. Sums keep one order."""
    return build(_core.scatter_add_op, ctx, [node, index, src], integer(dim, "dim"))


def masked_fill_op(input: Op, mask: Op, val: Number, ctx: Ctx = None) -> Op:
    """`val` where `mask` is 1, and `input` elsewhere. The mask broadcasts to the input."""
    return build(_core.masked_fill_op, ctx, [input, mask], number(val, "val"))


def where_const_op(cond: Op, a: Op, const_attr: Number, ctx: Ctx = None) -> Op:
    """`a` where `cond` is not zero, and the constant elsewhere."""
    return build(_core.where_const_op, ctx, [cond, a], number(const_attr, "const_attr"))


def arange_op(start: Number, end: Number, step: Number = 1.0, ctx: Ctx = None) -> Op:
    """In float32: `start`, `start + step`, and so on, short of `end`."""
    return build(_core.arange_op, ctx, [], number(start, "start"), number(end, "end"), number(step, "step"))


def tile_op(node: Op, reps: Integers, ctx: Ctx = None) -> Op:
    """Copies of `node` side by side, `reps` of them along its last axes, as in `numpy.tile`."""
    return build(_core.tile_op, ctx, [node], integers(reps, "reps"))


def repeat_op(node: Op, reps: Integers, ctx: Ctx = None) -> Op:
    """The same as `tile_op`: it repeats the whole tensor, as PyTorch's `repeat` does, and not each element."""
    return tile_op(node, reps, ctx)


def roll_op(node: Op, shift: Integers = 0, axis: Integers | None = None, ctx: Ctx = None) -> Op:
    """Moves elements along each axis by its shift, wrapping around. With no axis, it rolls the flattened tensor."""
    return build(_core.roll_op, ctx, [node], integers(shift, "shift"), () if axis is None else integers(axis, "axis"))


def reshape_to_op(node: Op, target: Op, ctx: Ctx = None) -> Op:
    """The elements of `node` in the shape of `target`."""
    return build(_core.reshape_to_op, ctx, [node, target])


def tril_lookup_op(array: Op, offset: int = 0, ctx: Ctx = None) -> Op:
    """Flattens the lower triangle of the last two axes, row by row. An `offset` of -1 leaves out the diagonal."""
    return build(_core.tril_lookup_op, ctx, [array], integer(offset, "offset"))
