"""Reductions, and the broadcasts that are their gradients."""

from functools import partial

import numpy as np

from .case import Call, Case, in_torch
from .inputs import LARGE, Input, distinct, ids, mask, no_gradient, nonzero, normal, positive, uniform


def reduction(function):
    def reference(x, axes, keepdims=False):
        axes = np.atleast_1d(axes)
        dropped = axes[~np.broadcast_to(keepdims, axes.shape)]
        # NumPy sums a leading axis naively, and the rounding would drown a finite difference.
        reduced = function(x.astype(np.longdouble), tuple(axes), keepdims=True)
        return np.atleast_1d(reduced.squeeze(tuple(dropped)))

    return reference


def torch_reduction(name):
    def function(torch, x, axes, keepdims=False):
        axes = np.atleast_1d(axes)
        for axis in axes.tolist():
            x = getattr(torch, name)(x, axis, keepdim=True)
        return x.squeeze(axes[~np.broadcast_to(keepdims, axes.shape)].tolist())

    return function


def drawn_by(values, calls):
    return [Call(values(*call.inputs[0].shape), *call.arguments[1:]) for call in calls]


def with_zeros(*shape):
    return Input(shape, lambda rng: rng.uniform(0.5, 2, shape) * (rng.random(shape) < 0.7))


def norm(x, axis, p=2, keepdims=True):
    if p == np.inf:
        return reduction(partial(np.max, initial=0))(abs(x), axis, keepdims)
    return reduction(np.sum)(abs(x) ** p, axis, keepdims) ** (1 / p)


def arg_reduction(name):
    return Case(
        f"{name}_op(x, dim)",
        lambda x, dim=0: np.atleast_1d(getattr(np, name)(x, dim)),
        [
            *(Call(mask(*shape), dim) for shape in [(3, 5), (2, 7, 3), (7,), (1, 1), LARGE] for dim in (0, -1)),
            Call(no_gradient(distinct(3, 37, 5)), 1),
            Call(ids(2**40, 2**40 + 9, 5, 3), 0),
            Call(mask(0, 3), 1),
        ],
        rejects=[Call(mask(3, 5), 2), Call(mask(0, 3), 0)],
        dtype=np.int32,
        torch=in_torch(name),
    )


def broadcast_shape(x, shape, add_axes=()):
    if add_axes:
        x = x.reshape([1] * len(shape)) if len(add_axes) == len(shape) else np.expand_dims(x, tuple(add_axes))
    aligned = (1,) * (len(shape) - x.ndim) + x.shape
    return np.broadcast_to(x, [own if size == -1 else size for own, size in zip(aligned, shape, strict=True)])


def onto(shape, target):
    return Call(normal(*shape), no_gradient(normal(*target)))


REDUCTIONS = [
    Call(normal(3, 5), 0),
    Call(normal(3, 5), -1),
    Call(normal(3, 5), 1, True),
    Call(normal(3, 5), [0, 1]),
    Call(normal(3, 5), (0, 1), True),
    Call(normal(7), np.int64(0)),
    Call(normal(1), [0]),
    Call(normal(2, 3, 4), [1]),
    Call(normal(2, 3, 4), [-1, 0]),
    Call(normal(2, 3, 4), [0, 2], [True, False]),
    Call(normal(2, 3, 4), [2, 0], [True, False]),
    Call(normal(3, 3, 3, 2), [1, -1], [False, True]),
    Call(normal(2, 1, 3, 2, 3), [1, 3]),
    Call(normal(0, 3), 1),
    Call(normal(*LARGE), 0),
    Call(normal(*LARGE), 1),
    Call(positive(*LARGE), [0, 1]),
    Call(positive(22003, 3), 0),
    Call(positive(22003, 3), 1),
    Call(positive(3, 22003), 1),
    Call(normal(37, 43, 41), 1),
    Call(normal(37, 43, 41), [0, 2], True),
]
BAD_REDUCTIONS = [
    Call(normal(3, 5), 2),
    Call(normal(3, 5), -3),
    Call(normal(3, 5), [1, -1]),
    Call(normal(2, 3, 4), [0, 1], [True, False, True]),
]

CASES = [
    Case(
        "reduce_sum_op(node, axes, keepdims)",
        reduction(np.sum),
        [*REDUCTIONS, Call(normal(0, 3), 0), Call(normal(3, 0), [0, 1])],
        BAD_REDUCTIONS,
        torch=torch_reduction("sum"),
    ),
    Case(
        "reduce_mean_op(node, axes, keepdims)",
        reduction(np.mean),
        REDUCTIONS,
        BAD_REDUCTIONS,
        torch=torch_reduction("mean"),
    ),
    Case(
        "reduce_max_op(node, axes, keepdims)",
        reduction(partial(np.max, initial=-np.inf)),
        drawn_by(distinct, REDUCTIONS),
        BAD_REDUCTIONS,
        torch=torch_reduction("amax"),
    ),
    Case(
        "reduce_min_op(node, axes, keepdims)",
        reduction(partial(np.min, initial=np.inf)),
        drawn_by(distinct, REDUCTIONS[:14]),
        BAD_REDUCTIONS,
        torch=torch_reduction("amin"),
    ),
    Case(
        "reduce_mul_op(node, axes, keepdims)",
        reduction(np.prod),
        [
            *drawn_by(nonzero, REDUCTIONS[:14]),
            *(Call(with_zeros(9, 5), axis) for axis in (0, 1)),
            Call(normal(0, 3), 0),
            Call(uniform(0.99, 1.01, *LARGE), 1),
        ],
        BAD_REDUCTIONS,
        torch=torch_reduction("prod"),
    ),
    Case(
        "norm_op(x, axis, p, keepdims)",
        norm,
        [
            *(Call(nonzero(3, 5), 1, p) for p in (2, 1, 3, 0.5, np.inf)),
            *(Call(normal(0, 3), axis, p) for axis in (0, 1) for p in (2, np.inf)),
            Call(normal(2, 3, 4), [0, -1], 2, False),
            Call(normal(*LARGE), 0),
        ],
        [Call(normal(3, 5), 2), Call(normal(3, 5), 0, 0), Call(normal(3, 5), 0, np.nan)],
        torch=lambda torch, x, axis, p=2, keepdims=True: torch.linalg.vector_norm(x, p, axis, keepdims),
    ),
    arg_reduction("argmax"),
    arg_reduction("argmin"),
    Case(
        "reducesumaxiszero_op(node)",
        lambda x: np.atleast_1d(x.sum(0)),
        [Call(normal(*shape)) for shape in [(3, 5), (7,), (1, 1), (2, 3, 4), (0, 3), (3, 0), LARGE]],
    ),
    Case(
        "broadcastto_op(node_A, node_B)",
        lambda a, b: np.broadcast_to(a, b.shape),
        [
            onto((5,), (3, 5)),
            onto((3, 1), (2, 3, 5)),
            onto((1,), (2, 3)),
            onto((3, 5), (3, 5)),
            onto((1, 3, 1, 2), (2, 3, 4, 2)),
            onto((3,), (0, 3)),
            onto(LARGE[1:], LARGE),
            onto((LARGE[0], 1), LARGE),
        ],
        rejects=[onto((3,), (3, 5)), onto((3, 5), (5,)), onto((3, 5), (3, 1))],
    ),
    Case(
        "broadcast_shape_op(node_A, shape, add_axes)",
        broadcast_shape,
        [
            Call(normal(5), (3, 5)),
            Call(normal(3, 1), [2, 3, 4]),
            Call(normal(3, 1), (2, -1, 4)),
            Call(normal(3), (3, 5), (1,)),
            Call(normal(3), (3, 3), [1]),
            Call(normal(2, 3), (2, 4, 3), (1,)),
            Call(normal(3, 3), (3, 3, 3, 2), (1, 3)),
            Call(normal(2, 3), (4, 2, 5, 3), (0, 2)),
            Call(normal(1), (2, 3), (0, 1)),
            Call(normal(3), (0, 3)),
            Call(normal(LARGE[0]), LARGE, (1,)),
        ],
        rejects=[
            Call(normal(3), (3, 5)),
            Call(normal(3, 5), (5,)),
            Call(normal(3), (4, 5), (1,)),
            Call(normal(3), (3, 5), (2,)),
        ],
    ),
    Case(
        "conv2d_broadcastto_op(node_A, node_B)",
        lambda a, b: np.broadcast_to(a[:, None, None], b.shape),
        [
            onto(shape[1:2], shape)
            for shape in [(2, 3, 4, 5), (3, 3, 3, 3), (1, 1, 1, 1), (0, 3, 2, 2), (9, 19, 21, 23)]
        ],
        rejects=[onto((5,), (2, 3, 4, 5))],
    ),
    Case(
        "conv2d_reducesum_op(node)",
        lambda x: x.sum((0, 2, 3)),
        [Call(normal(*shape)) for shape in [(2, 3, 4, 5), (1, 1, 1, 1), (0, 3, 2, 2), (9, 19, 21, 23)]],
        rejects=[Call(normal(3))],
    ),
    Case(
        "logsumexp_op(x, axis, keepdims)",
        lambda x, axis=None, keepdims=False: np.log(np.exp(x).sum(axis, keepdims=keepdims)),
        [Call(normal(3, 5)), Call(uniform(200, 210, 2, 3, 4), (0, -1), True), Call(normal(4, 1), 1)],
        rejects=[Call(normal(3), 1)],
    ),
    Case(
        "var_op(x, axis, keepdims, ddof)",
        lambda x, axis=None, keepdims=False, ddof=0: x.var(axis, keepdims=keepdims, ddof=ddof),
        [Call(normal(3, 5)), Call(normal(2, 3, 4), (0, -1), True, 1), Call(ids(0, 9, 4, 3), 0)],
        rejects=[Call(normal(3), 1), Call(normal(3), 0, False, -1)],
    ),
]
