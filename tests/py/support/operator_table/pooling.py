"""Max and average pooling, and their gradients."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import distinct, normal
from .windows import Windows


def windows_of(shape, kernel_H, kernel_W, padding, stride):
    return Windows(shape[2:], (kernel_H, kernel_W), padding, stride)


def max_pool(x, *geometry):
    return windows_of(x.shape, *geometry).gather(x, -np.inf).max(-1)


def average_pool(x, *geometry):
    return windows_of(x.shape, *geometry).gather(x).mean(-1)


def max_pool_gradient(g, x, *geometry):
    windows = windows_of(x.shape, *geometry)
    winner = windows.gather(x, -np.inf).argmax(-1)
    return windows.scatter(g[..., None] * (winner[..., None] == np.arange(windows.kernel.prod())))


def average_pool_gradient(g, x, *geometry):
    windows = windows_of(x.shape, *geometry)
    area = windows.kernel.prod()
    return windows.scatter(np.repeat(g[..., None] / area, area, axis=-1))


# Image, then kernel_H, kernel_W, padding, stride.
GEOMETRIES = [
    ((2, 2, 4, 4), (2, 2, 0, 2)),
    ((1, 2, 5, 6), (3, 3, 1, 1)),
    ((2, 1, 5, 6), (2, 2, 0, 2)),
    ((1, 2, 6, 5), (3, 2, 1, 2)),
    ((1, 1, 7, 8), (2, 2, 0, 3)),
    ((1, 2, 5, 6), (2, 3, (1, 2), [1, 2])),
    ((2, 3, 3, 3), (3, 3, 0, 1)),
    ((1, 1, 1, 1), (1, 1, 0, 1)),
    ((0, 3, 4, 4), (2, 2, 0, 2)),
    ((5, 16, 28, 28), (2, 2, 0, 2)),
    ((5, 19, 23, 21), (3, 3, 1, 2)),
]
CALLS = [Call(distinct(*shape), *geometry) for shape, geometry in GEOMETRIES]
GRADIENT_CALLS = [
    Call(normal(*shape[:2], *windows_of(shape, *geometry).output.tolist()), distinct(*shape), *geometry)
    for shape, geometry in GEOMETRIES
]
REJECTS = [
    Call(normal(4, 4), 2, 2, 0, 2),
    Call(normal(1, 1, 2, 2), 5, 5, 0, 1),
    Call(normal(1, 1, 4, 4), 0, 2, 0, 2),
    Call(normal(1, 1, 4, 4), 2, 2, 0, 0),
    Call(normal(1, 1, 4, 4), 2, 2, -1, 1),
    Call(normal(1, 1, 4, 4), 2, 2, 2, 1),
]
GRADIENT_REJECTS = [Call(normal(1, 1, 3, 3), normal(1, 1, 4, 4), 2, 2, 0, 2)]

CASES = [
    Case("max_pool2d_op(node_A, kernel_H, kernel_W, padding, stride)", max_pool, CALLS, REJECTS),
    Case("avg_pool2d_op(node_A, kernel_H, kernel_W, padding, stride)", average_pool, CALLS, REJECTS),
    Case(
        "max_pool2d_gradient_op(node_out, node_out_gradient, node_in, kernel_H, kernel_W, padding, stride)",
        max_pool_gradient,
        GRADIENT_CALLS,
        GRADIENT_REJECTS,
        build=lambda g, x, *geometry: ht.max_pool2d_gradient_op(ht.max_pool2d_op(x, *geometry), g, x, *geometry),
    ),
    Case(
        "avg_pool2d_gradient_op(node_out, node_out_gradient, node_in, kernel_H, kernel_W, padding, stride)",
        average_pool_gradient,
        GRADIENT_CALLS,
        GRADIENT_REJECTS,
        build=lambda g, x, *geometry: ht.avg_pool2d_gradient_op(ht.avg_pool2d_op(x, *geometry), g, x, *geometry),
    ),
]
