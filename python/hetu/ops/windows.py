"""Convolution and pooling of (batch, channels) and one, two or three more axes.

A kernel, padding, stride, dilation or size is one number for all of those axes, or one for each.
"""

from .._arguments import Integers, integer, integers
from ..graph._node import Attribute, Ctx, Op, Sizes, apply, sizes

__all__ = [
    "adaptive_avg_pool_op",
    "adaptive_max_pool_op",
    "avg_pool_op",
    "conv_op",
    "conv_transpose_op",
    "max_pool_op",
]


def _lists(**lists: Integers) -> dict[str, Attribute]:
    return {name: integers(value, name) for name, value in lists.items()}


def conv_op(
    x: Op,
    filters: Op,
    bias: Op | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    groups: int = 1,
    ctx: Ctx = None,
) -> Op:
    """Cross-correlates `x` with filters of shape (outputs, channels / groups, ...)."""
    window = _lists(stride=stride, padding=padding, dilation=dilation)
    inputs = [x, filters] if bias is None else [x, filters, bias]
    return apply("conv", ctx, inputs, groups=integer(groups, "groups"), **window)


def conv_transpose_op(
    x: Op,
    filters: Op,
    bias: Op | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
    ctx: Ctx = None,
) -> Op:
    """The adjoint of `conv_op`, with filters of shape (channels, outputs / groups, ...).

    `output_padding` adds elements at the end of each axis.
    """
    window = _lists(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    inputs = [x, filters] if bias is None else [x, filters, bias]
    return apply("conv_transpose", ctx, inputs, groups=integer(groups, "groups"), **window)


def max_pool_op(
    x: Op,
    kernel: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    ctx: Ctx = None,
) -> Op:
    """The maximum of each window, ignoring the padding. The gradient goes to the first of equal maxima.

    The stride is by default the kernel. With `ceil_mode` a last window may hang over the end.
    """
    window = _lists(kernel=kernel, stride=kernel if stride is None else stride, padding=padding, dilation=dilation)
    return apply("pool", ctx, [x], fold="max", ceil=bool(ceil_mode), **window)


def avg_pool_op(
    x: Op,
    kernel: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    ctx: Ctx = None,
) -> Op:
    """The mean of each window of `max_pool_op`. With `count_include_pad`, the padding counts as zeros."""
    window = _lists(kernel=kernel, stride=kernel if stride is None else stride, padding=padding, dilation=1)
    fold = "mean" if count_include_pad else "mean_without_padding"
    return apply("pool", ctx, [x], fold=fold, ceil=bool(ceil_mode), **window)


def adaptive_avg_pool_op(x: Op, size: Sizes, ctx: Ctx = None) -> Op:
    """The means of `size` windows. Of n elements, window i has those from i * n / size to (i + 1) * n / size.

    Both bounds are rounded outwards.
    """
    return apply("adaptive_pool", ctx, [x], size=sizes(size, "size", ctx))


def adaptive_max_pool_op(x: Op, size: Sizes, ctx: Ctx = None) -> Op:
    """The maxima of the windows of `adaptive_avg_pool_op`."""
    return apply("adaptive_pool", ctx, [x], size=sizes(size, "size", ctx), max=True)
