"""The optimizers' steps, in place.

A gradient may be IndexedSlices, whose repeated rows are summed. Only its rows are then touched, except by momentum.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from .. import _core, ops
from .._arguments import Number, instance, integers, number
from ..arrays._sparse import IndexedSlices
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op, handles_of, site_for
from ._calling import Arr, OnStream, bounded, common_shape, handle, link, shape_of
from ._graphs import compute, scalar, update_in_place

__all__ = ["adagrad_update", "adam_update", "indexedslice_oneside_add", "momentum_update", "sgd_update"]

Gradient: TypeAlias = Arr | IndexedSlices


def _step(
    nodes: list[Op], targets: list[_core.Tensor], rule: Callable[..., _core.Node], sparse: bool, *settings: object
) -> _core.Node:
    """`nodes` are the gradient or its values and indices, the rate, then any powers."""
    if sparse:
        nodes = [ops.embedding_lookup_gradient_op(nodes[0], nodes[1], targets[0].shape), *nodes[2:]]
    gradient, rate, *powers = handles_of(nodes)
    return rule(_core.LinkStep(gradient, rate, targets), *powers, *settings, site_for(None)[0])


def _update(
    rule: Callable[..., _core.Node],
    arrays: list[Arr],
    grad: Gradient,
    lr: Number,
    *settings: object,
    powers: Sequence[float] = (),
) -> None:
    if not math.isfinite(number(lr, "lr")):
        raise HetuValueError(f"lr is {lr}, but must be finite")
    if isinstance(grad, IndexedSlices):
        shape = shape_of(arrays[0])
        if grad.dense_shape is not None and integers(grad.dense_shape, "dense_shape") != shape:
            raise ShapeError(f"the IndexedSlices are rows of {grad.dense_shape}, but the array has the shape {shape}")
        parts = [handle(grad.values), handle(grad.indices)]
    else:
        parts = [handle(grad)]
    scalars = [scalar(value, "lr") for value in (lr, *powers)]
    update_in_place(_step, [*parts, *scalars], arrays, rule, isinstance(grad, IndexedSlices), *settings)


def _regularised(gradient: Op, parameter: Op, l2reg: Op) -> Op:
    return gradient + parameter * l2reg


@link
def sgd_update(param: Arr, grad: Gradient, lr: Number, stream: OnStream = None) -> None:
    """p -= lr * g."""
    _update(_core.link_sgd_update, [param], grad, lr)


@link
def momentum_update(
    param: Arr, grad: Gradient, velocity: Arr, lr: Number, momentum: Number, nesterov: bool, stream: OnStream = None
) -> None:
    """v = momentum * v - lr * g; p += v. Nesterov: v = momentum * (v - lr * g); p += v - lr * g.

    With IndexedSlices every row moves, and without `nesterov` the velocity is kept already times `momentum`.
    """
    _update(_core.link_momentum_update, [param, velocity], grad, lr, bounded(momentum, "momentum"), bool(nesterov))


@link
def adagrad_update(
    param: Arr, grad: Gradient, accumulation: Arr, lr: Number, eps: Number, stream: OnStream = None
) -> None:
    """a += g^2; p -= lr * g / (sqrt(a) + eps)."""
    _update(_core.link_adagrad_update, [param, accumulation], grad, lr, bounded(eps, "eps"))


@link
def adam_update(
    param: Arr,
    grad: Gradient,
    expavg: Arr,
    expavgsq: Arr,
    lr: Number,
    beta1: Number,
    beta2: Number,
    beta1t: Number,
    beta2t: Number,
    eps: Number,
    stream: OnStream = None,
) -> None:
    """Adam's step t, counted from 1. `beta1t` and `beta2t` are the betas to the power of t."""
    powers = bounded(beta1t, "beta1t", below=1), bounded(beta2t, "beta2t", below=1)
    settings = bounded(beta1, "beta1", below=1), bounded(beta2, "beta2", below=1), bounded(eps, "eps")
    _update(_core.link_adam_update, [param, expavg, expavgsq], grad, lr, *settings, powers=powers)


@link
def indexedslice_oneside_add(indslice: IndexedSlices, output: Arr, stream: OnStream = None) -> None:
    """Adds each row of `indslice` to the row of `output` at its index."""
    sgd_update(output, instance(indslice, IndexedSlices, "indslice"), -1)


@link
def add_l2_regularization(param: Arr, grad: Gradient, l2reg: Number, stream: OnStream = None) -> None:
    """g += l2reg * p. IndexedSlices are left as they are."""
    if not isinstance(grad, IndexedSlices):
        common_shape(param, grad)
        compute(_regularised, [grad, param, scalar(l2reg, "l2reg", grad)], [grad])
