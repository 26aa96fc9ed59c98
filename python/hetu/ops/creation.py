"""Tensors made from a shape: constant, or drawn anew in each run of either mode. None has a gradient."""

from typing import Any

from .. import _core
from .._arguments import Integers, Number, integers, number
from ..arrays._tensors import to_dtype
from ..graph._node import Ctx, Op, build

__all__ = ["full_like_op", "full_op", "normal_sample_op", "tensor_size_op", "uniform_sample_op"]


def full_op(size: Integers, fill_value: Number, ctx: Ctx = None, *, dtype: Any = "float32") -> Op:
    """`fill_value` in the shape `size`."""
    return build(_core.full_op, ctx, [], integers(size, "size"), number(fill_value, "fill_value"), to_dtype(dtype))


def full_like_op(node: Op, fill_value: Number, ctx: Ctx = None) -> Op:
    """`fill_value` in the shape of `node`, and in its dtype if that is a floating one; otherwise in float32."""
    return build(_core.full_like_op, ctx, [node], number(fill_value, "fill_value"))


def tensor_size_op(x: Op, axes: Integers | None = None, ctx: Ctx = None) -> Op:
    """The product of the sizes of `axes`, by default of all, as an int64 of shape (1,)."""
    return build(_core.tensor_size_op, ctx, [x], None if axes is None else integers(axes, "axes"))


def uniform_sample_op(shape: Integers, low: Number = 0.0, high: Number = 1.0, ctx: Ctx = None) -> Op:
    """Random float32 from `low` up to, but not including, `high`."""
    return build(_core.uniform_sample_op, ctx, [], integers(shape, "shape"), number(low, "low"), number(high, "high"))


def normal_sample_op(shape: Integers, mean: Number = 0.0, stddev: Number = 1.0, ctx: Ctx = None) -> Op:
    """Random float32 from a normal distribution."""
    arguments = integers(shape, "shape"), number(mean, "mean"), number(stddev, "stddev")
    return build(_core.normal_sample_op, ctx, [], *arguments)
