"""Dropout. Survivors are divided by `keep_prob`, and in inference nothing is dropped."""

from .._arguments import Number, number
from ..graph._node import Ctx, Op, apply

__all__ = ["dropout2d_gradient_op", "dropout2d_op", "dropout_gradient_op", "dropout_op"]


def dropout_op(node_in: Op, keep_prob: Number, ctx: Ctx = None, *, recompute: bool = True, inplace: bool = False) -> Op:
    """Keeps each element with the probability `keep_prob`.

    `recompute` and `inplace` change no value, and are accepted for classic programs. The plan decides by itself what it
    keeps and what it overwrites.
    """
    return apply("dropout", ctx, [node_in], keep_prob=number(keep_prob, "keep_prob"))


def dropout2d_op(node_in: Op, keep_prob: Number, ctx: Ctx = None) -> Op:
    """Keeps each channel of each image with the probability `keep_prob`."""
    return apply("dropout2d", ctx, [node_in], keep_prob=number(keep_prob, "keep_prob"))


def dropout_gradient_op(node_in: Op, keep_prob: Number, forward_node: Op, ctx: Ctx = None) -> Op:
    """The gradient `node_in` under the mask that `forward_node` draws in the same run."""
    return apply("dropout_gradient", ctx, [node_in, forward_node], keep_prob=number(keep_prob, "keep_prob"))


def dropout2d_gradient_op(node_in: Op, keep_prob: Number, forward_node: Op, ctx: Ctx = None) -> Op:
    """The same as `dropout_gradient_op`."""
    return dropout_gradient_op(node_in, keep_prob, forward_node, ctx)
