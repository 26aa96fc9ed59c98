"""Convolution and pooling of (batch, channels, height, width). Padding and stride are a number or a pair.

Workspaces are not used, and each `CuDNN_` link runs the same kernel as its namesake.
"""

from .. import ops
from .._arguments import Integers, integer, pair
from ..graph._node import Op
from ._calling import Arr, OnStream, Shape, link
from ._graphs import compute, gradient_for

__all__ = [
    "CuDNN_average_pooling2d",
    "CuDNN_average_pooling2d_gradient",
    "CuDNN_conv2d",
    "CuDNN_conv2d_gradient_of_data",
    "CuDNN_conv2d_gradient_of_filter",
    "CuDNN_max_pooling2d",
    "CuDNN_max_pooling2d_gradient",
    "average_pooling2d",
    "average_pooling2d_gradient",
    "conv2d",
    "conv2d_gradient_of_data",
    "conv2d_gradient_of_filter",
    "max_pooling2d",
    "max_pooling2d_gradient",
]


def _window(padding: Integers, stride: Integers) -> tuple[Shape, Shape]:
    return pair(padding, "padding"), pair(stride, "stride")


def _pool(kernel_H: int, kernel_W: int, padding: Integers, stride: Integers) -> tuple[object, ...]:
    return integer(kernel_H, "kernel_H"), integer(kernel_W, "kernel_W"), *_window(padding, stride)


# The gradient operators infer a shape, which is too small if the stride leaves a remainder. Here the output has it.
def _data_gradient(x: Op, filters: Op, gradient: Op, padding: Shape, stride: Shape) -> Op:
    return gradient_for(x, ops.conv2d_op(x, filters, padding, stride), gradient)


def _filter_gradient(x: Op, filters: Op, gradient: Op, padding: Shape, stride: Shape) -> Op:
    return gradient_for(filters, ops.conv2d_op(x, filters, padding, stride), gradient)


@link
def CuDNN_conv2d(
    in_arr_x: Arr, in_arr_f: Arr, out_arr: Arr, padding: Integers = 0, stride: Integers = 1, stream: OnStream = None
) -> None:
    """Cross-correlates images with filters of shape (outputs, channels, height, width)."""
    compute(ops.conv2d_op, [in_arr_x, in_arr_f], [out_arr], *_window(padding, stride))


@link
def CuDNN_conv2d_gradient_of_data(
    in_arr_f: Arr,
    in_gradient_y: Arr,
    out_gradient_x: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The images' gradient, from the filters and the output's gradient."""
    compute(_data_gradient, [out_gradient_x, in_arr_f, in_gradient_y], [out_gradient_x], *_window(padding, stride))


@link
def CuDNN_conv2d_gradient_of_filter(
    in_arr_x: Arr,
    in_gradient_y: Arr,
    out_gradient_f: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The filters' gradient, from the images and the output's gradient."""
    compute(_filter_gradient, [in_arr_x, out_gradient_f, in_gradient_y], [out_gradient_f], *_window(padding, stride))


@link
def conv2d(
    in_arr_x: Arr,
    in_arr_f: Arr,
    out_arr: Arr,
    workspace_arr: object,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The same as `CuDNN_conv2d`."""
    CuDNN_conv2d(in_arr_x, in_arr_f, out_arr, padding, stride)


@link
def conv2d_gradient_of_data(
    in_arr_f: Arr,
    in_gradient_y: Arr,
    out_gradient_x: Arr,
    workspace_im2col: object,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The same as `CuDNN_conv2d_gradient_of_data`."""
    CuDNN_conv2d_gradient_of_data(in_arr_f, in_gradient_y, out_gradient_x, padding, stride)


@link
def conv2d_gradient_of_filter(
    in_arr_x: Arr,
    in_gradient_y: Arr,
    out_gradient_f: Arr,
    workspace_im2col: object,
    workspace_batch_filter: object,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The same as `CuDNN_conv2d_gradient_of_filter`."""
    CuDNN_conv2d_gradient_of_filter(in_arr_x, in_gradient_y, out_gradient_f, padding, stride)


@link
def max_pooling2d(
    in_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    pooled_layer: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The maximum of each window, ignoring the padding."""
    compute(ops.max_pool2d_op, [in_arr], [pooled_layer], *_pool(kernel_H, kernel_W, padding, stride))


@link
def average_pooling2d(
    in_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    pooled_layer: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The mean of each window, counting the padding as zeros."""
    compute(ops.avg_pool2d_op, [in_arr], [pooled_layer], *_pool(kernel_H, kernel_W, padding, stride))


@link
def CuDNN_max_pooling2d(
    in_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    pooled_layer: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The same as `max_pooling2d`."""
    max_pooling2d(in_arr, kernel_H, kernel_W, pooled_layer, padding, stride)


@link
def CuDNN_average_pooling2d(
    in_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    pooled_layer: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The same as `average_pooling2d`."""
    average_pooling2d(in_arr, kernel_H, kernel_W, pooled_layer, padding, stride)


@link
def CuDNN_max_pooling2d_gradient(
    in_arr_y: Arr,
    in_gradient_y: Arr,
    in_arr_x: Arr,
    kernel_H: int,
    kernel_W: int,
    out_gradient_x: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The input's gradient, which goes to the first of equal maxima. Only the shape of `in_arr_y` is read."""
    window = _pool(kernel_H, kernel_W, padding, stride)
    compute(ops.max_pool2d_gradient_op, [in_arr_y, in_gradient_y, in_arr_x], [out_gradient_x], *window)


@link
def CuDNN_average_pooling2d_gradient(
    in_arr_y: Arr,
    in_gradient_y: Arr,
    in_arr_x: Arr,
    kernel_H: int,
    kernel_W: int,
    out_gradient_x: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The input's gradient. Only the shapes of `in_arr_y` and `in_arr_x` are read."""
    window = _pool(kernel_H, kernel_W, padding, stride)
    compute(ops.avg_pool2d_gradient_op, [in_arr_y, in_gradient_y, in_arr_x], [out_gradient_x], *window)


@link
def max_pooling2d_gradient(
    in_arr: Arr,
    in_grad_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    out_grad_arr: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The gradient of `max_pooling2d`, from its input and its output's gradient."""
    CuDNN_max_pooling2d_gradient(in_grad_arr, in_grad_arr, in_arr, kernel_H, kernel_W, out_grad_arr, padding, stride)


@link
def average_pooling2d_gradient(
    in_gradient_y: Arr,
    kernel_H: int,
    kernel_W: int,
    out_gradient_x: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
    stream: OnStream = None,
) -> None:
    """The gradient of `average_pooling2d`, from its output's gradient."""
    CuDNN_average_pooling2d_gradient(
        in_gradient_y, in_gradient_y, out_gradient_x, kernel_H, kernel_W, out_gradient_x, padding, stride
    )
