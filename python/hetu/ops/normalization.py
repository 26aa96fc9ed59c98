"""Normalisation. `eps` is added to the biased variance, under the root."""

from .._arguments import Number, integer, number
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, apply

__all__ = [
    "batch_normalization_gradient_of_bias_op",
    "batch_normalization_gradient_of_data_op",
    "batch_normalization_gradient_of_scale_op",
    "batch_normalization_gradient_op",
    "batch_normalization_op",
    "group_normalization_op",
    "instance_normalization2d_op",
    "layer_normalization_op",
    "rms_normalization_op",
]


def batch_normalization_op(
    node_in: Op,
    bn_scale: Op,
    bn_bias: Op,
    momentum: Number = 0.99,
    eps: Number = 0.01,
    ctx: Ctx = None,
    *,
    running_mean: Op | None = None,
    running_var: Op | None = None,
) -> Op:
    """Normalises each channel, along axis 1.

    Training uses the batch's statistics, and sets running = (1 - momentum) * running + momentum * batch, with the
    unbiased variance. Inference uses the running ones, which start at mean 0 and variance 1. The node keeps its own,
    unless `running_mean` and `running_var` give two variables that are not trainable, which several nodes can share.
    """
    running = [node for node in (running_mean, running_var) if node is not None]
    if len(running) == 1:
        raise HetuValueError("give both running_mean and running_var, or neither")
    inputs = [node_in, bn_scale, bn_bias, *running]
    return apply("batch_normalization", ctx, inputs, momentum=number(momentum, "momentum"), eps=number(eps, "eps"))


def batch_normalization_gradient_op(
    out_gradient: Op, in_node: Op, bn_scale: Op, forward_node: Op, eps: Number, ctx: Ctx = None
) -> Op:
    """Holds the three gradients of `forward_node`, in the run's mode, for the next three operators to read."""
    inputs = [out_gradient, in_node, bn_scale, forward_node]
    return apply("batch_normalization_gradient", ctx, inputs, eps=number(eps, "eps"))


def batch_normalization_gradient_of_data_op(bn_gradient: Op, in_arr: Op, ctx: Ctx = None) -> Op:
    """The input's gradient, from a `batch_normalization_gradient_op`."""
    return apply("batch_normalization_gradient_of", ctx, [bn_gradient, in_arr], output=1)


def batch_normalization_gradient_of_scale_op(bn_gradient: Op, in_scale: Op, ctx: Ctx = None) -> Op:
    """The scale's gradient, from a `batch_normalization_gradient_op`."""
    return apply("batch_normalization_gradient_of", ctx, [bn_gradient, in_scale], output=2)


def batch_normalization_gradient_of_bias_op(bn_gradient: Op, in_bias: Op, ctx: Ctx = None) -> Op:
    """The bias's gradient, from a `batch_normalization_gradient_op`."""
    return apply("batch_normalization_gradient_of", ctx, [bn_gradient, in_bias], output=3)


def layer_normalization_op(node_in: Op, ln_scale: Op, ln_bias: Op, eps: Number = 0.01, ctx: Ctx = None) -> Op:
    """Normalises over the last axis, then scales and shifts."""
    return apply("layer_normalization", ctx, [node_in, ln_scale, ln_bias], eps=number(eps, "eps"))


def instance_normalization2d_op(node_in: Op, eps: Number = 0.01, ctx: Ctx = None) -> Op:
    """Normalises over the height and width of each image and channel."""
    return apply("instance_normalization2d", ctx, [node_in], eps=number(eps, "eps"))


def group_normalization_op(x: Op, scale: Op, bias: Op, num_groups: int, eps: Number = 1e-5, ctx: Ctx = None) -> Op:
    """Normalises each sample's groups of channels (axis 1) with all later axes. Scale and bias are per channel."""
    return apply(
        "group_normalization", ctx, [x, scale, bias], groups=integer(num_groups, "num_groups"), eps=number(eps, "eps")
    )


def rms_normalization_op(x: Op, scale: Op, eps: Number = 1e-6, ctx: Ctx = None) -> Op:
    """x / sqrt(mean(x ** 2) + eps) * scale, over the last axis."""
    return apply("rms_normalization", ctx, [x, scale], eps=number(eps, "eps"))
