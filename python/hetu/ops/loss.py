"""Softmax and the cross-entropies. Labels get no gradient, and only `nll_loss_op` takes a mean.

A row of logits that is all -inf has no loss and no gradient.
"""

from typing import Any

import numpy as np

from .._arguments import integer
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..graph._node import (
    Ctx,
    Op,
    apply,
)

__all__ = [
    "binarycrossentropy_op",
    "binarycrossentropywithlogits_op",
    "crossentropy_op",
    "crossentropy_sparse_op",
    "log_softmax_op",
    "nll_loss_op",
    "softmax_func",
    "softmax_op",
    "softmaxcrossentropy_op",
    "softmaxcrossentropy_sparse_op",
]


def softmax_op(node: Op, ctx: Ctx = None, *, axis: int = -1) -> Op:
    """The softmax along `axis`. A row that is all -inf gives zeros."""
    return apply("softmax", ctx, [node], axis=integer(axis, "axis"))


def log_softmax_op(x: Op, ctx: Ctx = None, *, axis: int = -1) -> Op:
    """The logarithm of `softmax_op`, without its underflow."""
    return apply("log_softmax", ctx, [x], axis=integer(axis, "axis"))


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
    return apply("softmaxcrossentropy", ctx, [node_A, node_B])


def softmaxcrossentropy_sparse_op(x: Op, labels: Op, ignored_index: int = -1, ctx: Ctx = None) -> Op:
    """-log(softmax(x)[label]) for each row of logits, with no one-hot matrix.

    A row whose label is `ignored_index` has no loss. Any other label out of range refuses the run.
    """
    return apply("softmaxcrossentropy_sparse", ctx, [x, labels], ignored=integer(ignored_index, "ignored_index"))


def crossentropy_op(y: Op, y_: Op, ctx: Ctx = None) -> Op:
    """-sum(y_ * log(y)) over the last axis, for probabilities y and labels y_. A softmax counts by its logits."""
    return apply("crossentropy", ctx, [y, y_])


def crossentropy_sparse_op(x: Op, labels: Op, ignored_index: int = -1, ctx: Ctx = None) -> Op:
    """-log(x[label]) for each row of probabilities, or 0 if the label is `ignored_index`."""
    return apply("crossentropy_sparse", ctx, [x, labels], ignored=integer(ignored_index, "ignored_index"))


def nll_loss_op(input: Op, target: Op, cols: int, ctx: Ctx = None) -> Op:
    """The mean of -input[target] over the rows of log-probabilities, each of `cols` classes. It has shape (1,)."""
    return apply("nll_loss", ctx, [input, target], classes=integer(cols, "cols"))


def binarycrossentropy_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """-B log A - (1 - B) log(1 - A) for each element.

    Elements of a sigmoid or a softmax are computed from their logits, however they were moved, joined or chosen. For
    any other, the logarithm of exactly 0 counts as -100, as in PyTorch.
    """
    return apply("binarycrossentropy", ctx, [node_A, node_B])


def binarycrossentropywithlogits_op(inputs: Op, targets: Op, ctx: Ctx = None) -> Op:
    """`binarycrossentropy_op` of the sigmoid of the logits `inputs`."""
    return apply("binarycrossentropywithlogits", ctx, [inputs, targets])
