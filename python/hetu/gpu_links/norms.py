"""Normalisation with statistics that the caller keeps. `eps` is added to the biased variance, under the root."""

import math
from collections.abc import Callable

from .. import _core, ops
from .._arguments import Number
from ..graph._node import Op, handles_of, site_for
from ._calling import Arr, OnStream, Shape, bounded, common_shape, image_shape, link, shape_of
from ._graphs import Scalar, compute, scalar

__all__ = [
    "CuDNN_Batch_Normalization",
    "CuDNN_Batch_Normalization_gradient",
    "CuDNN_Batch_Normalization_inference",
    "instance_normalization2d",
    "layer_normalization",
    "layer_normalization_gradient",
    "layer_normalization_inference",
]


def _kernel(
    constructor: Callable[..., list[_core.Node]], each: _core.Normalize, inputs: list[Op], eps: float
) -> list[Op]:
    site, group = site_for(None)
    return [Op(output, inputs, group) for output in constructor(each, *handles_of(inputs), eps, site)]


def _with_statistics(
    x: Op, scale: Op, bias: Op, mean: Op, variance: Op, parameter: Shape, statistic: Shape, eps: float
) -> Op:
    """The two shapes are those in which the vectors broadcast to `x`."""
    scale, bias = (ops.array_reshape_op(node, parameter) for node in (scale, bias))
    mean, variance = (ops.array_reshape_op(node, statistic) for node in (mean, variance))
    return (x - mean) * ops.rsqrt_op(variance + eps) * scale + bias


def _batch_norm(
    x: Op, scale: Op, bias: Op, moving_mean: Op, moving_variance: Op, momentum: Op, shape: Shape, eps: float
) -> list[Op]:
    y, mean, variance = _kernel(_core.link_normalization, _core.Normalize.CHANNELS, [x, scale, bias], eps)
    count = shape[0] * math.prod(shape[2:])
    # The kernel refuses a count below 2.
    unbiased = variance * (count / max(count - 1, 1))
    moved = [
        ops.array_reshape_op(old, shape[1]) * (1 - momentum) + new * momentum
        for old, new in ((moving_mean, mean), (moving_variance, unbiased))
    ]
    return [y, *moved, mean, ops.rsqrt_op(variance + eps)]


def _batch_norm_gradients(gradient: Op, x: Op, scale: Op, mean: Op, inverse_deviation: Op) -> list[Op]:
    inputs = [gradient, x, scale, mean, 1 / inverse_deviation**2]
    return _kernel(_core.link_normalization_gradients, _core.Normalize.CHANNELS, inputs, 0)


def _as_rows(x: Op, shape: Shape, axis: int) -> Op:
    """A matrix with one row for each index of the axes before `axis`."""
    return ops.array_reshape_op(x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _layer_norm(x: Op, scale: Op, bias: Op, shape: Shape, axis: int, eps: float) -> list[Op]:
    y, *statistics = _kernel(
        _core.link_normalization, _core.Normalize.ROWS, [_as_rows(x, shape, axis), scale, bias], eps
    )
    return [*(ops.array_reshape_op(node, shape[:axis]) for node in statistics), ops.array_reshape_op(y, shape)]


def _layer_norm_gradients(
    gradient: Op, x: Op, scale: Op, mean: Op, variance: Op, shape: Shape, axis: int, eps: float
) -> list[Op]:
    inputs = [_as_rows(gradient, shape, axis), _as_rows(x, shape, axis), scale, mean, variance]
    of_x, *others = _kernel(_core.link_normalization_gradients, _core.Normalize.ROWS, inputs, eps)
    return [ops.array_reshape_op(of_x, shape), *others]


def _plane_of_ones(x: Op) -> Op:
    """The sum only lends its shape, and is not computed."""
    return ops.oneslike_op(ops.reduce_sum_op(x, [0, 1]))


def _instance_norm(x: Op, shape: Shape, eps: float) -> list[Op]:
    ones = _plane_of_ones(x)
    return _layer_norm(x, ones, ops.zeroslike_op(ones), shape, 2, eps)


def _instance_norm_gradient(gradient: Op, x: Op, mean: Op, variance: Op, shape: Shape, eps: float) -> Op:
    return _layer_norm_gradients(gradient, x, _plane_of_ones(x), mean, variance, shape, 2, eps)[0]


@link
def CuDNN_Batch_Normalization(
    in_arr: Arr,
    bn_scale_arr: Arr,
    bn_bias_arr: Arr,
    out_arr: Arr,
    save_mean: Arr,
    save_var: Arr,
    running_mean: Arr,
    running_var: Arr,
    momentum: Number = 0.99,
    eps: Number = 0.001,
    stream: OnStream = None,
) -> None:
    """Normalises each channel by the batch's statistics. The classic names of the other results are swapped.

    `save_mean` and `save_var` move: (1 - momentum) * old + momentum * batch, with the unbiased variance.
    `running_mean` and `running_var` get the batch's mean and 1 / sqrt(variance + eps), for the gradient.
    """
    share = scalar(bounded(momentum, "momentum", at_most=1), "momentum", in_arr)
    inputs: list[Arr | Scalar] = [in_arr, bn_scale_arr, bn_bias_arr, save_mean, save_var, share]
    outputs = [out_arr, save_mean, save_var, running_mean, running_var]
    compute(_batch_norm, inputs, outputs, image_shape(in_arr), bounded(eps, "eps"))


@link
def CuDNN_Batch_Normalization_gradient(
    in_gradient_y: Arr,
    in_arr_x: Arr,
    in_bn_scale: Arr,
    out_gradient_x: Arr,
    out_gradient_bn_scale: Arr,
    out_gradient_bn_bias: Arr,
    running_mean: Arr,
    running_var: Arr,
    eps: Number = 0.001,
    stream: OnStream = None,
) -> None:
    """The three gradients, from the batch's mean and 1 / sqrt(variance + eps). `eps` is in that already."""
    inputs = [in_gradient_y, in_arr_x, in_bn_scale, running_mean, running_var]
    compute(_batch_norm_gradients, inputs, [out_gradient_x, out_gradient_bn_scale, out_gradient_bn_bias])


@link
def CuDNN_Batch_Normalization_inference(
    in_arr: Arr,
    bn_scale_arr: Arr,
    bn_bias_arr: Arr,
    out_arr: Arr,
    save_mean: Arr,
    save_var: Arr,
    eps: Number = 0.001,
    stream: OnStream = None,
) -> None:
    """Normalises each channel by the moving mean and variance."""
    channels = (image_shape(in_arr)[1], 1, 1)
    inputs = [in_arr, bn_scale_arr, bn_bias_arr, save_mean, save_var]
    compute(_with_statistics, inputs, [out_arr], channels, channels, bounded(eps, "eps"))


@link
def layer_normalization(
    in_arr: Arr, ln_scale: Arr, ln_bias: Arr, mean: Arr, var: Arr, out_arr: Arr, eps: Number, stream: OnStream = None
) -> None:
    """Normalises over the last axis. `mean` and `var`, of shape (..., 1), get the statistics, without `eps`."""
    compute(_layer_norm, [in_arr, ln_scale, ln_bias], [mean, var, out_arr], shape_of(in_arr), -1, bounded(eps, "eps"))


@link
def layer_normalization_inference(
    in_arr: Arr, ln_scale: Arr, ln_bias: Arr, mean: Arr, var: Arr, out_arr: Arr, eps: Number, stream: OnStream = None
) -> None:
    """Normalises over the last axis by the given `mean` and `var`."""
    shape = shape_of(in_arr)
    inputs = [in_arr, ln_scale, ln_bias, mean, var]
    compute(_with_statistics, inputs, [out_arr], shape[-1:], (*shape[:-1], 1), bounded(eps, "eps"))


@link
def layer_normalization_gradient(
    out_grads: Arr,
    in_arr: Arr,
    ln_scale: Arr,
    grad_arr: Arr,
    grad_scale: Arr,
    grad_bias: Arr,
    mean_arr: Arr,
    var_arr: Arr,
    eps: Number,
    stream: OnStream = None,
) -> None:
    """The three gradients, from the statistics that `layer_normalization` wrote."""
    inputs, outputs = [out_grads, in_arr, ln_scale, mean_arr, var_arr], [grad_arr, grad_scale, grad_bias]
    compute(_layer_norm_gradients, inputs, outputs, common_shape(out_grads, in_arr), -1, bounded(eps, "eps"))


@link
def instance_normalization2d(
    in_arr: Arr, mean: Arr, var: Arr, out_arr: Arr, eps: Number, stream: OnStream = None
) -> None:
    """Normalises each plane. `mean` and `var`, of shape (batch, channels, 1, 1), get the statistics."""
    compute(_instance_norm, [in_arr], [mean, var, out_arr], image_shape(in_arr), bounded(eps, "eps"))


@link
def instance_normalization2d_gradient(
    out_grads: Arr, in_arr: Arr, grad_arr: Arr, mean_arr: Arr, var_arr: Arr, eps: Number, stream: OnStream = None
) -> None:
    """The input's gradient, from the statistics that `instance_normalization2d` wrote."""
    common_shape(out_grads, in_arr)
    inputs = [out_grads, in_arr, mean_arr, var_arr]
    compute(_instance_norm_gradient, inputs, [grad_arr], image_shape(in_arr), bounded(eps, "eps"))
