"""Normalisation. `eps` is added to the biased variance, under the root."""

from .. import _core
from .._arguments import Number, integer, number
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, build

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
    arguments = number(momentum, "momentum"), number(eps, "eps")
    inputs = [node_in, bn_scale, bn_bias]
    if running_mean is None and running_var is None:
        return build(_core.batch_normalization_op, ctx, inputs, *arguments)
    if running_mean is None or running_var is None:
        raise HetuValueError("give both running_mean and running_var, or neither")
    return build(_core.tracked_batch_normalization_op, ctx, [*inputs, running_mean, running_var], *arguments)


def batch_normalization_gradient_op(
    out_gradient: Op, in_node: Op, bn_scale: Op, forward_node: Op, eps: Number, ctx: Ctx = None
) -> Op:
    """Holds the three gradients of `forward_node`, in the run's mode, for the next three operators to read."""
    inputs = [out_gradient, in_node, bn_scale, forward_node]
    return build(_core.batch_normalization_gradient_op, ctx, inputs, number(eps, "eps"))


def batch_normalization_gradient_of_data_op(bn_gradient: Op, in_arr: Op, ctx: Ctx = None) -> Op:
    """The input's gradient, from a `batch_normalization_gradient_op`."""
    return build(_core.batch_normalization_gradient_of_data_op, ctx, [bn_gradient, in_arr])


def batch_normalization_gradient_of_scale_op(bn_gradient: Op, in_scale: Op, ctx: Ctx = None) -> Op:
    """The scale's gradient, from a `batch_normalization_gradient_op`."""
    return build(_core.batch_normalization_gradient_of_scale_op, ctx, [bn_gradient, in_scale])


def batch_normalization_gradient_of_bias_op(bn_gradient: Op, in_bias: Op, ctx: Ctx = None) -> Op:
    """The bias's gradient, from a `batch_normalization_gradient_op`."""
    return build(_core.batch_normalization_gradient_of_bias_op, ctx, [bn_gradient, in_bias])


def layer_normalization_op(node_in: Op, ln_scale: Op, ln_bias: Op, eps: Number = 0.01, ctx: Ctx = None) -> Op:
    """Normalises over the last axis, then scales and shifts."""
    return build(_core.layer_normalization_op, ctx, [node_in, ln_scale, ln_bias], number(eps, "eps"))


def instance_normalization2d_op(node_in: Op, eps: Number = 0.01, ctx: Ctx = None) -> Op:
    """Normalises over the height and width of each image and channel."""
    return build(_core.instance_normalization2d_op, ctx, [node_in], number(eps, "eps"))


def group_normalization_op(x: Op, scale: Op, bias: Op, num_groups: int, eps: Number = 1e-5, ctx: Ctx = None) -> Op:
    """Normalises each sample's groups of channels (axis 1) with all later axes. Scale and bias are per channel."""
    arguments = integer(num_groups, "num_groups"), number(eps, "eps")
    return build(_core.group_normalization_op, ctx, [x, scale, bias], *arguments)


def rms_normalization_op(x: Op, scale: Op, eps: Number = 1e-6, ctx: Ctx = None) -> Op:
    """x / sqrt(mean(x ** 2) + eps) * scale, over the last axis."""
    return build(_core.rms_normalization_op, ctx, [x, scale], number(eps, "eps"))
