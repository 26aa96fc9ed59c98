"""Softmax over the last axis, and the cross-entropies. No loss takes a mean."""

from .. import _core, ops
from ..graph._node import Op, build
from ._calling import Arr, OnStream, Shape, common_shape, link
from ._graphs import compute, gradient_for

__all__ = [
    "CuDNN_softmax",
    "CuDNN_softmax_cross_entropy",
    "CuDNN_softmax_cross_entropy_gradient",
    "CuDNN_softmax_gradient",
    "binary_cross_entropy",
    "binary_cross_entropy_gradient",
    "softmax",
    "softmax_cross_entropy",
    "softmax_cross_entropy_gradient",
]


def _softmax_gradient(y: Op, gradient: Op) -> Op:
    return build(_core.link_softmax_gradient, None, [y, gradient])


# The classic formula. The operator's own gradient differs from it where the labels do not sum to 1.
def _cross_entropy_gradient(logits: Op, labels: Op, gradient: Op, shape: Shape) -> Op:
    return (ops.softmax_op(logits) - labels) * ops.array_reshape_op(gradient, (*shape[:-1], 1))


def _binary_cross_entropy_gradient(probabilities: Op, labels: Op, gradient: Op) -> Op:
    return gradient_for(probabilities, ops.binarycrossentropy_op(probabilities, labels), gradient)


@link
def softmax(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The softmax over the last axis."""
    compute(ops.softmax_op, [in_arr], [out_arr])


@link
def CuDNN_softmax(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The same as `softmax`."""
    softmax(in_arr, out_arr)


@link
def CuDNN_softmax_gradient(y_arr: Arr, grad_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The gradient of a softmax's input, from its output `y_arr` and the gradient of that."""
    compute(_softmax_gradient, [y_arr, grad_arr], [out_arr])


@link
def softmax_cross_entropy(in_arr_a: Arr, in_arr_b: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """-sum(b * log(softmax(a))) over the last axis, for logits a and labels b."""
    compute(ops.softmaxcrossentropy_op, [in_arr_a, in_arr_b], [out_arr])


@link
def softmax_cross_entropy_gradient(
    in_arr_a: Arr, in_arr_b: Arr, in_arr_c: Arr, out_arr: Arr, stream: OnStream = None
) -> None:
    """(softmax(a) - b) * c, for logits a, labels b and the gradient c of each row's loss."""
    compute(_cross_entropy_gradient, [in_arr_a, in_arr_b, in_arr_c], [out_arr], common_shape(in_arr_a, in_arr_b))


@link
def CuDNN_softmax_cross_entropy(y: Arr, y_: Arr, out: Arr, stream: OnStream = None) -> None:
    """`softmax_cross_entropy` of the logits `y` and the labels `y_`."""
    softmax_cross_entropy(y, y_, out)


@link
def CuDNN_softmax_cross_entropy_gradient(
    grad_arr: Arr, y_arr: Arr, label: Arr, out_arr: Arr, stream: OnStream = None
) -> None:
    """`softmax_cross_entropy_gradient` with the gradient first. `y_arr` holds logits."""
    softmax_cross_entropy_gradient(y_arr, label, grad_arr, out_arr)


@link
def binary_cross_entropy(in_arr_a: Arr, in_arr_b: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """-b log a - (1 - b) log(1 - a) for each element, for probabilities a and labels b."""
    compute(ops.binarycrossentropy_op, [in_arr_a, in_arr_b], [out_arr])


@link
def binary_cross_entropy_gradient(
    in_arr_a: Arr, in_arr_b: Arr, in_arr_c: Arr, out_arr: Arr, stream: OnStream = None
) -> None:
    """c * (a - b) / (a (1 - a)), for probabilities a, labels b and the loss's gradient c."""
    compute(_binary_cross_entropy_gradient, [in_arr_a, in_arr_b, in_arr_c], [out_arr])
