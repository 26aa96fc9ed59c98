"""Convolution, pooling and resizing of (batch, channels, height, width).

Padding, stride, dilation and size are a number or a pair.
"""

from collections.abc import Sequence

from .._arguments import Integers, Number, choice, integer, is_number, listed, number, pair, refuse
from ..errors import HetuValueError
from ..graph._node import (
    Attribute,
    Ctx,
    Op,
    apply,
)

__all__ = [
    "avg_pool2d_gradient_op",
    "avg_pool2d_op",
    "conv2d_add_bias_op",
    "conv2d_gradient_of_data_op",
    "conv2d_gradient_of_filter_op",
    "conv2d_op",
    "conv2d_transpose_op",
    "max_pool2d_gradient_op",
    "max_pool2d_op",
    "resize_op",
]


def _window(**pairs: Integers) -> dict[str, Attribute]:
    return {name: pair(value, name) for name, value in pairs.items()}


def _conv(padding: Integers, stride: Integers, dilation: Integers, groups: int) -> dict[str, Attribute]:
    return {**_window(padding=padding, stride=stride, dilation=dilation), "groups": integer(groups, "groups")}


def _pool(kernel_H: int, kernel_W: int, padding: Integers, stride: Integers) -> dict[str, Attribute]:
    return _window(kernel=(kernel_H, kernel_W), padding=padding, stride=stride, dilation=1)


def conv2d_op(
    node_A: Op,
    node_B: Op,
    padding: Integers = 0,
    stride: Integers = 1,
    ctx: Ctx = None,
    *,
    dilation: Integers = 1,
    groups: int = 1,
) -> Op:
    """Cross-correlates the images A with the filters B, of shape (outputs, channels / groups, height, width)."""
    return apply("conv2d", ctx, [node_A, node_B], **_conv(padding, stride, dilation, groups))


def conv2d_add_bias_op(
    a: Op,
    b: Op,
    bias: Op,
    padding: Integers = 0,
    stride: Integers = 1,
    ctx: Ctx = None,
    *,
    dilation: Integers = 1,
    groups: int = 1,
) -> Op:
    """`conv2d_op`, plus one bias for each output channel."""
    return apply("conv2d_add_bias", ctx, [a, b, bias], **_conv(padding, stride, dilation, groups))


def conv2d_transpose_op(
    x: Op,
    filters: Op,
    padding: Integers = 0,
    stride: Integers = 1,
    output_padding: Integers = 0,
    ctx: Ctx = None,
    *,
    dilation: Integers = 1,
    groups: int = 1,
) -> Op:
    """The adjoint of `conv2d_op`, with filters of shape (channels, outputs / groups, height, width).

    `output_padding`, which is less than the stride, adds rows and columns at the end.
    """
    options = _conv(padding, stride, dilation, groups)
    return apply(
        "conv2d_transpose", ctx, [x, filters], **options, output_padding=pair(output_padding, "output_padding")
    )


def conv2d_gradient_of_data_op(
    node_A: Op,
    node_B: Op,
    padding: Integers = 0,
    stride: Integers = 1,
    ctx: Ctx = None,
    *,
    dilation: Integers = 1,
    groups: int = 1,
) -> Op:
    """The images' gradient from the filters A and the output's gradient B, if the stride left no remainder."""
    return apply("conv2d_gradient_of_data", ctx, [node_A, node_B], **_conv(padding, stride, dilation, groups))


def conv2d_gradient_of_filter_op(
    input_X: Op,
    gradient_Y: Op,
    padding: Integers = 0,
    stride: Integers = 1,
    ctx: Ctx = None,
    *,
    dilation: Integers = 1,
    groups: int = 1,
) -> Op:
    """The filters' gradient from the images and the output's gradient, if the stride left no remainder."""
    options = _conv(padding, stride, dilation, groups)
    return apply("conv2d_gradient_of_filter", ctx, [input_X, gradient_Y], **options)


def max_pool2d_op(node_A: Op, kernel_H: int, kernel_W: int, padding: Integers, stride: Integers, ctx: Ctx = None) -> Op:
    """The maximum of each window, ignoring the padding. The gradient goes to the first of equal maxima."""
    return apply("max_pool2d", ctx, [node_A], **_pool(kernel_H, kernel_W, padding, stride))


def avg_pool2d_op(node_A: Op, kernel_H: int, kernel_W: int, padding: Integers, stride: Integers, ctx: Ctx = None) -> Op:
    """The mean of each window, counting the padding as zeros."""
    return apply("avg_pool2d", ctx, [node_A], **_pool(kernel_H, kernel_W, padding, stride))


def max_pool2d_gradient_op(
    node_out: Op,
    node_out_gradient: Op,
    node_in: Op,
    kernel_H: int,
    kernel_W: int,
    padding: Integers,
    stride: Integers,
    ctx: Ctx = None,
) -> Op:
    """The gradient of `max_pool2d_op` for its input."""
    options = _pool(kernel_H, kernel_W, padding, stride)
    return apply("max_pool2d_gradient", ctx, [node_out, node_out_gradient, node_in], **options)


def avg_pool2d_gradient_op(
    node_out: Op,
    node_out_gradient: Op,
    node_in: Op,
    kernel_H: int,
    kernel_W: int,
    padding: Integers,
    stride: Integers,
    ctx: Ctx = None,
) -> Op:
    """The gradient of `avg_pool2d_op` for its input."""
    options = _pool(kernel_H, kernel_W, padding, stride)
    return apply("avg_pool2d_gradient", ctx, [node_out, node_out_gradient, node_in], **options)


def resize_op(
    x: Op,
    size: Integers | None = None,
    scale_factor: Number | Sequence[Number] | None = None,
    mode: str = "bilinear",
    align_corners: bool = False,
    ctx: Ctx = None,
) -> Op:
    """Resizes to `size`, or to the input's size times `scale_factor`, rounded down.

    With "bilinear" the images' edges coincide, or with `align_corners` the centres of their corner pixels. With
    "nearest", which keeps every dtype exact, output pixel i is input pixel i * input // output.
    """
    name = choice(mode, "mode", ["BILINEAR", "NEAREST"])
    if align_corners and name == "NEAREST":
        raise HetuValueError("align_corners applies to the bilinear mode only")
    operator, interpolation = f"resize_{name.lower()}", "bilinear_corners" if align_corners else name.lower()
    if (size is None) == (scale_factor is None):
        raise HetuValueError("resize_op needs either a size or a scale_factor")
    if size is not None:
        return apply(operator, ctx, [x], size=pair(size, "size"), mode=interpolation)
    factors = [scale_factor] * 2 if is_number(scale_factor) else listed(scale_factor, "scale_factor")
    if len(factors) != 2:
        refuse(scale_factor, "scale_factor", "one number or a pair")
    vertical, horizontal = (number(factor, "scale_factor") for factor in factors)
    return apply(operator, ctx, [x], vertical=vertical, horizontal=horizontal, mode=interpolation)
