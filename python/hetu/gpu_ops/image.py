"""Convolution and pooling of (batch, channels, height, width). Padding, stride and dilation are a number or a pair."""

from .. import _core
from .._arguments import Integers, integer, pair
from .._node import Ctx, Op, build

__all__ = [
    "avg_pool2d_gradient_op",
    "avg_pool2d_op",
    "conv2d_gradient_of_data_op",
    "conv2d_gradient_of_filter_op",
    "conv2d_op",
    "max_pool2d_gradient_op",
    "max_pool2d_op",
]


def _conv(padding: Integers, stride: Integers, dilation: Integers, groups: int) -> _core.ConvOptions:
    return _core.ConvOptions(
        pair(padding, "padding"), pair(stride, "stride"), pair(dilation, "dilation"), integer(groups, "groups")
    )


def _pool(kernel_H: int, kernel_W: int, padding: Integers, stride: Integers) -> _core.PoolOptions:
    return _core.PoolOptions(pair((kernel_H, kernel_W), "the kernel"), pair(padding, "padding"), pair(stride, "stride"))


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
    return build(_core.conv2d_op, ctx, [node_A, node_B], _conv(padding, stride, dilation, groups))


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
    return build(_core.conv2d_gradient_of_data_op, ctx, [node_A, node_B], _conv(padding, stride, dilation, groups))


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
    return build(_core.conv2d_gradient_of_filter_op, ctx, [input_X, gradient_Y], options)


def max_pool2d_op(node_A: Op, kernel_H: int, kernel_W: int, padding: Integers, stride: Integers, ctx: Ctx = None) -> Op:
    """The maximum of each window, ignoring the padding. The gradient goes to the first of equal maxima."""
    return build(_core.max_pool2d_op, ctx, [node_A], _pool(kernel_H, kernel_W, padding, stride))


def avg_pool2d_op(node_A: Op, kernel_H: int, kernel_W: int, padding: Integers, stride: Integers, ctx: Ctx = None) -> Op:
    """The mean of each window, counting the padding as zeros."""
    return build(_core.avg_pool2d_op, ctx, [node_A], _pool(kernel_H, kernel_W, padding, stride))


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
    return build(_core.max_pool2d_gradient_op, ctx, [node_out, node_out_gradient, node_in], options)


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
    return build(_core.avg_pool2d_gradient_op, ctx, [node_out, node_out_gradient, node_in], options)
