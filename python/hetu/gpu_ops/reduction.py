"""Reductions. Negative axes count from the end, and a result with no axis left has shape (1,)."""

from collections.abc import Iterable, Sequence

from .. import _core
from .._arguments import Integers, integers, listed
from .._node import Ctx, Op, build

__all__ = [
    "conv2d_reducesum_op",
    "reduce_max_op",
    "reduce_mean_op",
    "reduce_min_op",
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


def reducesumaxiszero_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over axis 0."""
    return build(_core.reducesumaxiszero_op, ctx, [node])


def conv2d_reducesum_op(node: Op, ctx: Ctx = None) -> Op:
    """The sum over every axis but the channels, axis 1."""
    return build(_core.conv2d_reducesum_op, ctx, [node])
