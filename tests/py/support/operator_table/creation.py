"""Tensors made from a shape. The samplers' distributions are tested in test_sampling.py."""

import math

import numpy as np

from .case import Call, Case, in_torch
from .inputs import LARGE, ids, no_gradient, normal

SHAPES = [(3, 5), (1,), (0, 3), LARGE]


def shaped(*shape):
    return no_gradient(normal(*shape))


def size(x, axes=None):
    return [math.prod(x.shape if axes is None else [x.shape[axis] for axis in np.ravel(axes)])]


CASES = [
    Case(
        "full_op(size, fill_value)",
        np.full,
        [Call(shape, -2.5) for shape in SHAPES],
        rejects=[Call((3, -1), 0)],
        torch=in_torch("full"),
    ),
    Case(
        "full_like_op(node, fill_value)",
        lambda x, value: np.full(x.shape, value),
        [*(Call(shaped(*shape), 0.1) for shape in SHAPES), Call(ids(0, 3, 4), 0.5)],
        torch=lambda torch, x, value: torch.full_like(x.double(), value),
    ),
    Case(
        "tensor_size_op(x, axes)",
        size,
        [
            *(Call(shaped(*shape)) for shape in SHAPES),
            *(Call(shaped(2, 3, 5), axes) for axes in (1, [0, -1], [])),
            Call(shaped(0, 3), 1),
        ],
        rejects=[Call(shaped(2, 3), 2), Call(shaped(2, 3), [1, -1])],
        dtype=np.int64,
    ),
    Case(
        "uniform_sample_op(shape, low, high)",
        lambda shape, low, high: np.full(shape, low),
        [Call(shape, 1.5, 1.5) for shape in SHAPES],
        rejects=[Call((3,), 1, 0), Call((3,), 0, np.inf), Call((3,), np.nan, 1), Call((-3,), 0, 1)],
    ),
    Case(
        "normal_sample_op(shape, mean, stddev)",
        lambda shape, mean, stddev: np.full(shape, mean),
        [Call(shape, 1.5, 0) for shape in SHAPES],
        rejects=[Call((3,), 0, -1), Call((3,), np.nan, 1), Call((-3,), 0, 1)],
    ),
    Case("shape_op(x)", np.shape, [Call(ids(0, 2, 4, 0, 3)), Call(no_gradient(normal(5)))], dtype=np.int64),
]
