"""Convolution and pooling over one, two or three axes."""

import numpy as np

from .case import Call, Case, in_torch
from .inputs import distinct, normal


def taps_of(kernel, stride, dilation, counts):
    """For each element of the kernel: its place there, and what it meets in a padded array."""
    stride, dilation = (np.broadcast_to(each, len(kernel)) for each in (stride, dilation))
    for tap in np.ndindex(*kernel):
        yield tap, (..., *map(slice, tap * dilation, tap * dilation + (counts - 1) * stride + 1, stride))


def conv(x, filters, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel, padding = np.array(filters.shape[2:]), np.broadcast_to(padding, x.ndim - 2)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    counts = (padded.shape[2:] - np.multiply(dilation, kernel - 1) - 1) // stride + 1
    grouped = padded.reshape(len(x), groups, filters.shape[1], *padded.shape[2:])
    weights = filters.reshape(groups, -1, *filters.shape[1:])
    y = sum(
        np.einsum("ngc...,goc->ngo...", grouped[met], weights[(..., *tap)])
        for tap, met in taps_of(kernel, stride, dilation, counts)
    ).reshape(len(x), len(filters), *counts)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))


def conv_transpose(x, filters, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    kernel, counts, padding = np.array(filters.shape[2:]), np.array(x.shape[2:]), np.broadcast_to(padding, x.ndim - 2)
    whole = (counts - 1) * stride + np.multiply(dilation, kernel - 1) + 1 + output_padding
    y = np.zeros((len(x), groups, filters.shape[1], *whole))
    grouped, weights = x.reshape(len(x), groups, -1, *counts), filters.reshape(groups, -1, *filters.shape[1:])
    for tap, met in taps_of(kernel, stride, dilation, counts):
        y[met] += np.einsum("ngc...,gco->ngo...", grouped, weights[(..., *tap)])
    y = y.reshape(len(x), -1, *whole)[(..., *map(slice, padding, whole - padding))]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))


def windows(x, kernel, stride, padding, dilation, ceil_mode, fill):
    """The elements of each window along a new first axis, with NaN for what hangs over the padding."""
    kernel, padding = (np.broadcast_to(each, x.ndim - 2) for each in (kernel, padding))
    stride, sizes = np.broadcast_to(kernel if stride is None else stride, x.ndim - 2), np.array(x.shape[2:])
    counts = (sizes + 2 * padding - dilation * (kernel - 1) - 1 + ceil_mode * (stride - 1)) // stride + 1
    counts -= (counts - 1) * stride >= sizes + padding
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)], constant_values=fill)
    padded = np.pad(padded, [(0, 0), (0, 0), *((0, step) for step in stride)], constant_values=np.nan)
    return np.stack([padded[met] for _, met in taps_of(kernel, stride, dilation, counts)])


def max_pool(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    return np.nanmax(windows(x, kernel, stride, padding, dilation, ceil_mode, np.nan), 0)


def average_pool(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    return np.nanmean(windows(x, kernel, stride, padding, 1, ceil_mode, 0 if count_include_pad else np.nan), 0)


def adaptive(fold):
    def pool(x, size):
        for axis, count in enumerate(np.broadcast_to(size, x.ndim - 2), 2):
            n = x.shape[axis]
            spans = [range(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
            x = np.stack([fold(x.take(span, axis), axis) for span in spans], axis)
        return x

    return pool


def by_rank(name):
    return lambda torch, x, *arguments: in_torch(f"nn.functional.{name}{x.ndim - 2}d")(torch, x, *arguments)


POOL_REJECTS = [
    Call(normal(4, 4), 2),
    Call(normal(1, 1, 4), 5),
    Call(normal(1, 1, 4), (2, 2)),
    Call(normal(1, 1, 4), 2, 0),
]
ADAPTIVE_CALLS = [
    Call(distinct(2, 3, 7), 3),
    Call(distinct(1, 2, 3), 5),
    Call(distinct(2, 2, 6, 5), (3, 2)),
    Call(distinct(2, 3, 4, 5), 1),
    Call(distinct(1, 2, 5, 4, 3), (2, 3, 1)),
]
ADAPTIVE_REJECTS = [Call(normal(4, 4), 2), Call(normal(1, 1, 4), 0), Call(normal(1, 1, 0), 1)]

CASES = [
    Case(
        "conv_op(x, filters, bias, stride, padding, dilation, groups)",
        conv,
        [
            Call(normal(2, 3, 9), normal(4, 3, 3)),
            Call(normal(2, 4, 11), normal(6, 2, 3), normal(6), 2, 1, 2, 2),
            Call(normal(1, 2, 5, 6), normal(3, 2, 2, 3), normal(3), (1, 2), (1, 0)),
            Call(normal(2, 2, 4, 5, 3), normal(3, 2, 2, 3, 1)),
            Call(normal(1, 4, 6, 4, 5), normal(2, 2, 2, 2, 3), normal(2), (2, 1, 2), (1, 0, 1), (2, 1, 1), 2),
        ],
        [
            Call(normal(2, 3), normal(4, 3)),
            Call(normal(2, 3, 9), normal(4, 2, 3)),
            Call(normal(2, 3, 9), normal(4, 3, 3, 3)),
            Call(normal(2, 3, 2), normal(4, 3, 3)),
            Call(normal(2, 3, 9), normal(4, 3, 3), normal(3)),
            Call(normal(2, 3, 9), normal(4, 3, 3), None, (1, 1)),
        ],
        torch=by_rank("conv"),
    ),
    Case(
        "conv_transpose_op(x, filters, bias, stride, padding, output_padding, groups, dilation)",
        conv_transpose,
        [
            Call(normal(2, 3, 5), normal(3, 4, 3)),
            Call(normal(2, 4, 5), normal(4, 3, 3), normal(6), 2, 1, 1, 2, 2),
            Call(normal(1, 2, 3, 4), normal(2, 3, 2, 3), None, (2, 1), (0, 1)),
            Call(normal(1, 2, 3, 2, 3), normal(2, 2, 2, 3, 2), normal(2), 2, (1, 0, 0), (0, 1, 0)),
        ],
        [Call(normal(2, 3, 5), normal(4, 3, 3)), Call(normal(2, 3, 2), normal(3, 3, 1), None, 1, 2)],
        torch=by_rank("conv_transpose"),
    ),
    Case(
        "max_pool_op(x, kernel, stride, padding, dilation, ceil_mode)",
        max_pool,
        [
            Call(distinct(2, 3, 9), 2),
            Call(distinct(2, 2, 10), 3, 2, 1, 2, True),
            Call(distinct(1, 2, 5, 6), (2, 3), 2, (1, 0), 1, True),
            Call(distinct(2, 2, 4, 5, 6), (2, 3, 2), (1, 2, 2), (1, 1, 0)),
            Call(distinct(1, 1, 5, 5, 4), 2, 2, 0, 2, True),
        ],
        POOL_REJECTS,
        torch=by_rank("max_pool"),
    ),
    Case(
        "avg_pool_op(x, kernel, stride, padding, ceil_mode, count_include_pad)",
        average_pool,
        [
            Call(normal(2, 3, 9), 2),
            Call(normal(2, 2, 10), 3, 2, 1, True),
            Call(normal(1, 2, 5, 6), (2, 3), 2, 1, True, False),
            Call(normal(2, 2, 4, 5, 6), (2, 3, 2), (1, 2, 2), (1, 1, 0)),
        ],
        POOL_REJECTS,
        torch=by_rank("avg_pool"),
    ),
    *(
        Case(f"{name}_op(x, size)", adaptive(fold), ADAPTIVE_CALLS, ADAPTIVE_REJECTS, torch=by_rank(name))
        for name, fold in [("adaptive_avg_pool", np.mean), ("adaptive_max_pool", np.max)]
    ),
]
