"""Reductions. Negative axes count from the end, and a result with no axis left has shape (1,).

`logsumexp_op` and `var_op` follow NumPy: they reduce all axes by default, and the result may have rank 0.
"""

from collections.abc import Iterable, Sequence

from .._arguments import Integers, Number, integer, integers, listed, number
from ..graph._array_methods import over_axes
from ..graph._node import (
    Attribute,
    Ctx,
    Op,
    Operand,
    apply,
    apply_binary,
)

__all__ = [
    "argmax_op",
    "argmin_op",
    "conv2d_reducesum_op",
    "logsumexp_op",
    "max_op",
    "min_op",
    "norm_op",
    "reduce_max_op",
    "reduce_mean_op",
    "reduce_min_op",
    "reduce_mul_op",
    "reduce_sum_op",
    "reducesumaxiszero_op",
    "var_op",
]


def _over(axes: Integers, keepdims: bool | Sequence[bool], name: str = "axes") -> dict[str, Attribute]:
    if isinstance(keepdims, Iterable):
        return {
            "axes": integers(axes, name),
            "keep": integers([bool(flag) for flag in listed(keepdims, "keepdims")], "keepdims"),
        }
    return {"axes": integers(axes, name), "keepdims": bool(keepdims)}


def reduce_sum_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The sum over `axes`. `keepdims` is one flag, or one for each of them."""
    return apply("reduce_sum", ctx, [node], **_over(axes, keepdims))


def reduce_mean_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The mean over `axes`. `keepdims` is one flag, or one for each of them."""
    return apply("reduce_mean", ctx, [node], **_over(axes, keepdims))


def reduce_max_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The largest over `axes`, or NaN if there is one; -inf of nothing. Tied winners share the gradient."""
    return apply("reduce_max", ctx, [node], **_over(axes, keepdims))


def reduce_min_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The smallest over `axes`, or NaN if there is one; inf of nothing. Tied winners share the gradient."""
    return apply("reduce_min", ctx, [node], **_over(axes, keepdims))


def reduce_mul_op(node: Op, axes: Integers, keepdims: bool | Sequence[bool] = False, ctx: Ctx = None) -> Op:
    """The product over `axes`. Its gradient is exact with zeros."""
    return apply("reduce_mul", ctx, [node], **_over(axes, keepdims))


def max_op(a: Op, b: "Operand | None" = None, dim: Integers = 0, keepdim: bool = False, ctx: Ctx = None) -> Op:
    """The larger of a and b, elementwise: NaN wins, and a tie halves the gradient. Without b, `reduce_max_op`."""
    return reduce_max_op(a, dim, keepdim, ctx) if b is None else apply_binary("maximum", ctx, a, b)


def min_op(a: Op, b: "Operand | None" = None, dim: Integers = 0, keepdim: bool = False, ctx: Ctx = None) -> Op:
    """The smaller of a and b, elementwise: NaN wins, and a tie halves the gradient. Without b, `reduce_min_op`."""
    return reduce_min_op(a, dim, keepdim, ctx) if b is None else apply_binary("minimum", ctx, a, b)


def argmax_op(x: Op, dim: int = 0, ctx: Ctx = None) -> Op:
    """The int32 place along `dim` of the first NaN, or else of the first of the largest. It has no gradient."""
    return apply("argmax", ctx, [x], axes=(integer(dim, "dim"),))


def argmin_op(x: Op, dim: int = 0, ctx: Ctx = None) -> Op:
    """The int32 place along `dim` of the first NaN, or else of the first of the smallest. It has no gradient."""
    return apply("argmin", ctx, [x], axes=(integer(dim, "dim"),))


def norm_op(x: Op, axis: Integers, p: Number = 2, keepdims: bool | Sequence[bool] = True, ctx: Ctx = None) -> Op:
    """The p-norm over one axis or several, for any positive `p` up to inf. A norm of zero has a gradient of zero."""
    return apply("norm", ctx, [x], p=number(p, "p"), **_over(axis, keepdims, "axis"))


def reducesumaxiszero_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over axis 0."""
    return reduce_sum_op(node, 0, ctx=ctx)


def conv2d_reducesum_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over every axis but the channels, axis 1."""
    return apply("conv2d_reducesum", ctx, [node])


def logsumexp_op(x: Op, axis: Integers | None = None, keepdims: bool = False, ctx: Ctx = None) -> Op:
    """log(sum(exp(x))), without overflow. Elements that are all -inf give -inf, and get no gradient."""
    return apply("logsumexp", ctx, [x], **over_axes(axis, keepdims))


def var_op(x: Op, axis: Integers | None = None, keepdims: bool = False, ddof: Number = 0, ctx: Ctx = None) -> Op:
    """The variance: the sum of the squared deviations, divided by their count less `ddof`."""
    return apply("var", ctx, [x], correction=number(ddof, "ddof"), **over_axes(axis, keepdims))
