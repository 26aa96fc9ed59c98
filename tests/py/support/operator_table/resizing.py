"""Bilinear and nearest resizing."""

import numpy as np

from .case import Call, Case
from .inputs import normal


def output_size(x, size, scale_factor):
    sides = size if scale_factor is None else np.multiply(tuple(x.shape[2:]), scale_factor)
    return np.broadcast_to(sides, 2).astype(int).tolist()


def weights(inputs, outputs, mode, align_corners):
    """The matrix that resizes one axis."""
    lines = np.arange(outputs)
    if mode == "nearest":
        return np.eye(inputs)[lines * inputs // outputs]
    positions = np.linspace(0, inputs - 1, outputs) if align_corners else (lines + 0.5) * inputs / outputs - 0.5
    return np.maximum(1 - abs(positions.clip(0, inputs - 1)[:, None] - np.arange(inputs)), 0)


def resize(x, size=None, scale_factor=None, mode="bilinear", align_corners=False):
    sides = zip(x.shape[2:], output_size(x, size, scale_factor), strict=True)
    vertical, horizontal = (weights(inputs, outputs, mode, align_corners) for inputs, outputs in sides)
    return vertical @ x @ horizontal.T


def torch_resize(torch, x, size=None, scale_factor=None, mode="bilinear", align_corners=False):
    size = output_size(x, size, scale_factor)
    return torch.nn.functional.interpolate(x, size, mode=mode, align_corners=align_corners or None)


# The image, then size and scale_factor.
GEOMETRIES = [
    ((2, 3, 3, 4), (5, 7), None),
    ((2, 3, 3, 4), None, 2),
    ((1, 2, 7, 5), None, (0.5, 1.5)),
    ((1, 2, 3, 4), (3, 1), None),
    ((1, 1, 1, 1), 3, None),
    ((0, 3, 2, 2), (3, 4), None),
    ((3, 19, 21, 23), (31, 17), None),
]

CASES = [
    Case(
        "resize_op(x, size, scale_factor, mode, align_corners)",
        resize,
        [
            Call(normal(*shape), size, scale_factor, *mode)
            for mode in [(), ("bilinear", True), ("nearest",)]
            for shape, size, scale_factor in GEOMETRIES
        ],
        rejects=[
            Call(normal(3, 4, 4), 2),
            Call(normal(1, 1, 0, 4), 2),
            Call(normal(1, 1, 4, 4)),
            Call(normal(1, 1, 4, 4), 2, 2),
            Call(normal(1, 1, 4, 4), (2, 0)),
            *(Call(normal(1, 1, 4, 4), None, factor) for factor in (0.1, -1, np.inf, np.nan)),
            Call(normal(1, 1, 4, 4), 2, None, "cubic"),
            Call(normal(1, 1, 4, 4), 2, None, "nearest", True),
        ],
        torch=torch_resize,
    ),
]
