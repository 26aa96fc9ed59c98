"""The links whose classic names or arguments differ on the CPU."""

import ctypes
import threading
from collections import deque

from .. import ops
from .._arguments import Integers, Number
from ..arrays._array import NDArray
from ..arrays._sparse import IndexedSlices
from ..errors import HetuValueError
from ..graph._gradients import gradients
from ..graph._node import Op
from . import elementwise, images, losses, norms, products, randomness, shapes, updates
from ._calling import Arr, Shape, bounded, common_shape, handle, image_shape, link, shape_of
from ._graphs import Scalar, compute, scalar

__all__ = [
    "avg_pool",
    "avg_pool_gradient",
    "batch_norm",
    "batch_norm_gradient",
    "batch_norm_inference",
    "conv2d",
    "conv2d_gradient_of_data",
    "conv2d_gradient_of_filter",
    "dropout",
    "dropout_gradient",
    "matrix_elementwise_divide_by_const",
    "max_pool",
    "max_pool_gradient",
    "opposite",
    "reduce_sum_axis_zero",
    "reshape",
    "rsqrt",
    "sgd_update_sparse",
    "softmax_crossentropy",
    "sqrt",
    "transpose",
]

_MOST_MASKS = 1024


@link
def sqrt(in_arr: Arr, out_arr: Arr) -> None:
    """The square root."""
    elementwise.matrix_sqrt(in_arr, out_arr)


@link
def rsqrt(in_arr: Arr, out_arr: Arr) -> None:
    """1 / sqrt(x)."""
    elementwise.matrix_rsqrt(in_arr, out_arr)


@link
def opposite(in_arr: Arr, out_arr: Arr) -> None:
    """-x."""
    elementwise.matrix_opposite(in_arr, out_arr)


@link
def reshape(in_arr: Arr, out_arr: Arr) -> None:
    """Copies the elements, in order."""
    shapes.array_reshape(in_arr, out_arr)


@link
def reduce_sum_axis_zero(in_arr: Arr, out_arr: Arr) -> None:
    """The sum over axis 0."""
    products.reduce_sum_axis_zero(in_arr, out_arr, None)


@link
def transpose(in_arr: Arr, out_arr: Arr, perm: Integers) -> None:
    """Puts the axes in the order `perm`."""
    shapes.matrix_transpose(in_arr, out_arr, perm)


@link
def softmax_crossentropy(logits: Arr, labels: Arr, out_arr: Arr) -> None:
    """-sum(labels * log(softmax(logits))) over the last axis."""
    losses.softmax_cross_entropy(logits, labels, out_arr)


@link
def matrix_elementwise_divide_by_const(in_mat: Arr, val: Number, out_mat: Arr) -> None:
    """val / x, despite the classic name."""
    elementwise.matrix_elementwise_divide_const(val, in_mat, out_mat)


@link
def conv2d(in_arr_x: Arr, in_arr_f: Arr, out_arr: Arr, padding: Integers = 0, stride: Integers = 1) -> None:
    """Cross-correlates images with filters of shape (outputs, channels, height, width)."""
    images.CuDNN_conv2d(in_arr_x, in_arr_f, out_arr, padding, stride)


@link
def conv2d_gradient_of_data(
    in_arr_f: Arr, in_gradient_y: Arr, out_gradient_x: Arr, padding: Integers = 0, stride: Integers = 1
) -> None:
    """The images' gradient, from the filters and the output's gradient."""
    images.CuDNN_conv2d_gradient_of_data(in_arr_f, in_gradient_y, out_gradient_x, padding, stride)


@link
def conv2d_gradient_of_filter(
    in_arr_x: Arr, in_gradient_y: Arr, out_gradient_f: Arr, padding: Integers = 0, stride: Integers = 1
) -> None:
    """The filters' gradient, from the images and the output's gradient."""
    images.CuDNN_conv2d_gradient_of_filter(in_arr_x, in_gradient_y, out_gradient_f, padding, stride)


@link
def avg_pool(
    in_arr: Arr, kernel_H: int, kernel_W: int, out_arr: Arr, padding: Integers = 0, stride: Integers = 1
) -> None:
    """The mean of each window, counting the padding as zeros."""
    images.average_pooling2d(in_arr, kernel_H, kernel_W, out_arr, padding, stride)


@link
def max_pool(
    in_arr: Arr, kernel_H: int, kernel_W: int, out_arr: Arr, padding: Integers = 0, stride: Integers = 1
) -> None:
    """The maximum of each window, ignoring the padding."""
    images.max_pooling2d(in_arr, kernel_H, kernel_W, out_arr, padding, stride)


@link
def avg_pool_gradient(
    in_gradient_y: Arr, kernel_H: int, kernel_W: int, out_gradient_x: Arr, padding: Integers = 0, stride: Integers = 1
) -> None:
    """The gradient of `avg_pool`, from its output's gradient."""
    images.average_pooling2d_gradient(in_gradient_y, kernel_H, kernel_W, out_gradient_x, padding, stride)


@link
def max_pool_gradient(
    in_arr: Arr,
    in_grad_arr: Arr,
    kernel_H: int,
    kernel_W: int,
    out_grad_arr: Arr,
    padding: Integers = 0,
    stride: Integers = 1,
) -> None:
    """The gradient of `max_pool`, from its input and its output's gradient."""
    images.max_pooling2d_gradient(in_arr, in_grad_arr, kernel_H, kernel_W, out_grad_arr, padding, stride)


def _trained_batch_norm(x: Op, scale: Op, bias: Op, mean: Op, var: Op, share: Op, shape: Shape, eps: float) -> list[Op]:
    return norms._batch_norm(x, scale, bias, mean, var, share, shape, eps)[:3]


def _batch_norm_gradients(gradient: Op, x: Op, scale: Op, bias: Op, shape: Shape, eps: float) -> list[Op]:
    # All of a channel's values, in the place of one image's, are what a group norm normalises.
    channels = ops.array_reshape_op(ops.transpose_op(x, (1, 0, 2, 3)), (1, shape[1], -1))
    y = ops.group_normalization_op(channels, scale, bias, shape[1], eps)
    return gradients(y, [x, scale, bias], ops.reshape_to_op(ops.transpose_op(gradient, (1, 0, 2, 3)), y))


@link
def batch_norm(
    in_arr: Arr,
    bn_scale: Arr,
    bn_bias: Arr,
    out_arr: Arr,
    mean: Arr,
    var: Arr,
    momentum: Number = 0.99,
    eps: Number = 0.01,
) -> None:
    """Normalises each channel by the batch's statistics.

    `mean` and `var` move: (1 - momentum) * old + momentum * batch, with the unbiased variance.
    """
    share = scalar(bounded(momentum, "momentum", at_most=1), "momentum", in_arr)
    inputs: list[Arr | Scalar] = [in_arr, bn_scale, bn_bias, mean, var, share]
    compute(_trained_batch_norm, inputs, [out_arr, mean, var], image_shape(in_arr), bounded(eps, "eps"))


@link
def batch_norm_inference(
    in_arr: Arr,
    bn_scale: Arr,
    bn_bias: Arr,
    out_arr: Arr,
    mean: Arr,
    var: Arr,
    momentum: Number = 0.99,
    eps: Number = 0.01,
) -> None:
    """Normalises each channel by `mean` and `var`. They do not move, whatever `momentum` is."""
    norms.CuDNN_Batch_Normalization_inference(in_arr, bn_scale, bn_bias, out_arr, mean, var, eps)


@link
def batch_norm_gradient(
    in_gradient_y: Arr,
    in_arr: Arr,
    bn_scale: Arr,
    bn_bias: Arr,
    out_gradient_x: Arr,
    out_gradient_scale: Arr,
    out_gradient_bias: Arr,
    mean: Arr,
    var: Arr,
    eps: Number = 0.01,
) -> None:
    """The three gradients of `batch_norm`. They rest on the batch's own statistics, so the moving ones are not read."""
    common_shape(in_gradient_y, in_arr)
    inputs, outputs = (
        [in_gradient_y, in_arr, bn_scale, bn_bias],
        [out_gradient_x, out_gradient_scale, out_gradient_bias],
    )
    compute(_batch_norm_gradients, inputs, outputs, image_shape(in_arr), bounded(eps, "eps"))


class _Masks(threading.local):
    def __init__(self) -> None:
        self.drawn: deque[tuple[object, int]] = deque(maxlen=_MOST_MASKS)  # the shape and keep_prob, and the seed


_masks = _Masks()


@link
def dropout(in_arr: Arr, keep_prob: Number, out_arr: Arr) -> None:
    """Keeps each element with the probability `keep_prob`, by a new mask, and divides those by it."""
    keep, seed = bounded(keep_prob, "keep_prob", at_most=1), ctypes.c_ulonglong()
    randomness.dropout(in_arr, 1 - keep, out_arr, seed)
    _masks.drawn.append(((shape_of(in_arr), keep), seed.value))


@link
def dropout_gradient(in_gradient_y: Arr, keep_prob: Number, out_gradient_x: Arr) -> None:
    """Applies the mask of this thread's latest `dropout` of this shape and `keep_prob` that has had no gradient.

    So gradients go in the reverse order, as a backward pass takes them. The last mask that is left serves again.
    """
    keep = bounded(keep_prob, "keep_prob", at_most=1)
    masks = [mask for mask in _masks.drawn if mask[0] == (shape_of(in_gradient_y), keep)]
    if not masks:
        raise HetuValueError(f"no dropout of the shape {shape_of(in_gradient_y)} with keep_prob={keep} has been called")
    randomness.dropout_gradient(in_gradient_y, 1 - keep, out_gradient_x, masks[-1][1])
    if len(masks) > 1:
        _masks.drawn.remove(masks[-1])


@link
def sgd_update_sparse(param: Arr, indices: Arr, values: Arr, lr: Number) -> None:
    """p[indices] -= lr * values, where repeated indices add."""
    updates.sgd_update(param, IndexedSlices(NDArray(handle(indices)), NDArray(handle(values))), lr)
