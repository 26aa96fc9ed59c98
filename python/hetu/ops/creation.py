"""Tensors made from a shape: constant, or drawn anew in each run of either mode. None has a gradient."""

from typing import Any

from .._arguments import Integers, Number, integers, number, scalar
from ..arrays._tensors import to_dtype
from ..graph._node import (
    Ctx,
    Op,
    Sizes,
    apply,
    sizes,
)

__all__ = ["full_like_op", "full_op", "normal_sample_op", "shape_op", "tensor_size_op", "uniform_sample_op"]


def full_op(size: Sizes, fill_value: Number, ctx: Ctx = None, *, dtype: Any = "float32") -> Op:
    """`fill_value` in the shape `size`."""
    return apply(
        "full", ctx, [], shape=sizes(size, "size", ctx), value=scalar(fill_value, "fill_value"), dtype=to_dtype(dtype)
    )


def full_like_op(node: Op, fill_value: Number, ctx: Ctx = None) -> Op:
    """`fill_value` in the shape of `node`, and in the dtype that their sum would have."""
    return apply("full_like", ctx, [node], value=scalar(fill_value, "fill_value"))


def tensor_size_op(x: Op, axes: Integers | None = None, ctx: Ctx = None) -> Op:
    """The product of the sizes of `axes`, by default of all, as an int64 of shape (1,)."""
    return apply("tensor_size", ctx, [x], all=axes is None, axes=() if axes is None else integers(axes, "axes"))


def uniform_sample_op(shape: Sizes, low: Number = 0.0, high: Number = 1.0, ctx: Ctx = None) -> Op:
    """Random float32 from `low` up to, but not including, `high`."""
    return apply(
        "uniform_sample", ctx, [], shape=sizes(shape, "shape", ctx), low=number(low, "low"), high=number(high, "high")
    )


def normal_sample_op(shape: Sizes, mean: Number = 0.0, stddev: Number = 1.0, ctx: Ctx = None) -> Op:
    """Random float32 from a normal distribution."""
    moments = {"mean": number(mean, "mean"), "stddev": number(stddev, "stddev")}
    return apply("normal_sample", ctx, [], shape=sizes(shape, "shape", ctx), **moments)


def shape_op(x: Op, ctx: Ctx = None) -> Op:
    """The sizes of `x` as an int64 vector. It and its elements can stand wherever sizes do."""
    return apply("shape", ctx, [x])
