"""Softmax and the cross-entropies. Labels get no gradient, and no loss takes a mean."""

from typing import Any

import numpy as np

from .. import _core
from .._array import tensor_of
from .._node import Ctx, Op, build
from .._tensors import Array

__all__ = ["binarycrossentropy_op", "softmax_func", "softmax_op", "softmaxcrossentropy_op"]


def softmax_op(node: Op, ctx: Ctx = None) -> Op:
    """The softmax over the last axis. A row that is all -inf gives zeros."""
    return build(_core.softmax_op, ctx, [node])


def softmax_func(y: Any) -> Array:
    """The softmax of a NumPy array over its last axis, as `softmax_op` computes it."""
    logits = tensor_of(y, "y").numpy()
    logits = logits.astype(np.promote_types(logits.dtype, np.float32))
    largest = logits.max(axis=-1, keepdims=True, initial=np.finfo(logits.dtype).min)
    powers = np.exp(logits - largest)
    totals = powers.sum(axis=-1, keepdims=True)
    result: Array = powers / np.where(totals == 0, 1, totals)
    return result


def softmaxcrossentropy_op(node_A: Op, node_B: Op, use_cudnn: bool = True, ctx: Ctx = None) -> Op:
    """-sum(B * log(softmax(A))) over the last axis, for logits A and labels B. `use_cudnn` is ignored."""
    return build(_core.softmaxcrossentropy_op, ctx, [node_A, node_B])


def binarycrossentropy_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """-B log A - (1 - B) log(1 - A) for each element. If A is a sigmoid, it is computed from the logit."""
    return build(_core.binarycrossentropy_op, ctx, [node_A, node_B])
