"""Reductions. Negative axes count from the end, and a result with no axis left has shape (1,)."""

from collections.abc import Iterable, Sequence

from .. import _core
from .._arguments import Integers, Number, integer, integers, listed, number
from ..graph._node import Ctx, Op, Operand, build, build_binary

__all__ = [
    "argmax_op",
    "argmin_op",
    "conv2d_reducesum_op",
    "max_op",
    "min_op",
    "norm_op",
    "reduce_max_op",
    "reduce_mean_op",
    "reduce_min_op",
    "reduce_mul_op",
    "reduce_sum_op",
    "reducesumaxiszero_op",
]


def _keep(keepdims: bool | Sequence[bool]) -> _core.KeepDims:
    if isinstance(keepdims, Iterable):
        return _core.KeepDims([bool(flag) for flag in listed(keepdims, "keepdims")])
    return _core.KeepDims(bool(keepdims))


def reduce_sum_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The sum over `axes`. `keepdims` is one flag, or one for each of them."""
    return build(_core.reduce_sum_op, ctx, [node], integers(axes, "axes"), _keep(keepdims))


def reduce_mean_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The mean over `axes`. `keepdims` is one flag, or one for each of them."""
    return build(_core.reduce_mean_op, ctx, [node], integers(axes, "axes"), _keep(keepdims))


def reduce_max_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The largest over `axes`, or NaN if there is one; -inf of nothing. Each tied winner gets the whole gradient."""
    return build(_core.reduce_max_op, ctx, [node], integers(axes, "axes"), _keep(keepdims))


def reduce_min_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The smallest over `axes`, or NaN if there is one; inf of nothing. Each tied winner gets the whole gradient."""
    return build(_core.reduce_min_op, ctx, [node], integers(axes, "axes"), _keep(keepdims))


def reduce_mul_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The product over `axes`. Its gradient is exact with zeros."""
    return build(_core.reduce_mul_op, ctx, [node], integers(axes, "axes"), _keep(keepdims))


def max_op(a: Op, b: "Operand | None" = None, dim: Integers = 0, keepdim: bool = False, ctx: Ctx = None) -> Op:
    """The larger of a and b, elementwise: NaN wins, and a tie gives neither a gradient. Without b, `reduce_max_op`."""
    return reduce_max_op(a, dim, keepdim, ctx) if b is None else build_binary(_core.max_op, ctx, a, b)


def min_op(a: Op, b: "Operand | None" = None, dim: Integers = 0, keepdim: bool = False, ctx: Ctx = None) -> Op:
    """The smaller of a and b, elementwise: NaN wins, and a tie gives neither a gradient. Without b, `reduce_min_op`."""
    return reduce_min_op(a, dim, keepdim, ctx) if b is None else build_binary(_core.min_op, ctx, a, b)


def argmax_op(x: Op, dim: int = 0, ctx: Ctx = None) -> Op:
    """The int32 place along `dim` of the first NaN, or else of the first of the largest. It has no gradient."""
    return build(_core.argmax_op, ctx, [x], integer(dim, "dim"))


def argmin_op(x: Op, dim: int = 0, ctx: Ctx = None) -> Op:
    """The int32 place along `dim` of the first NaN, or else of the first of the smallest. It has no gradient."""
    return build(_core.argmin_op, ctx, [x], integer(dim, "dim"))


def norm_op(x: Op, axis: Integers, p: Number = 2, keepdims: bool | Sequence[bool] = True, ctx: Ctx = None) -> Op:
    """The p-norm over one axis or several, for any positive `p` up to inf. A norm of zero has a gradient of zero."""
    return build(_core.norm_op, ctx, [x], integers(axis, "axis"), number(p, "p"), _keep(keepdims))


def reducesumaxiszero_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over axis 0."""
    return build(_core.reducesumaxiszero_op, ctx, [node])


def conv2d_reducesum_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over every axis but the channels, axis 1."""
    return build(_core.conv2d_reducesum_op, ctx, [node])
