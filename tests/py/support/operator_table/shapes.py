"""Operators that move elements without changing them."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, normal


def window(begin, size):
    return tuple(slice(start, None if n == -1 else start + n) for start, n in zip(begin, size, strict=True))


def piece(shape, axes, indices, splits):
    where = [slice(None)] * len(shape)
    for axis, index, count in zip(axes, indices, splits, strict=True):
        length = shape[axis] // count
        where[axis] = slice(index * length, None if index == count - 1 else (index + 1) * length)
    return tuple(where)


def placed_in_zeros(g, shape, where):
    result = np.zeros(shape)
    result[where] = g
    return result


def split_gradient(g, axes, indices, splits):
    """Without a forward node to give the shape, the pieces are taken to be equal."""
    shape = np.array(g.shape)
    shape[axes] *= splits
    return placed_in_zeros(g, shape, piece(shape, axes, indices, splits))


def concat_gradient(g, part, axis, idx):
    start = g.shape[axis] - part.shape[axis] if idx else 0
    return g.take(np.arange(start, start + part.shape[axis]), axis)


def for_every_axis(paddings, rank):
    return [(0, 0)] * (rank - len(paddings)) + list(paddings)


def pad(x, paddings, mode="CONSTANT", constant_values=0):
    fill = {"constant_values": constant_values} if mode.upper() == "CONSTANT" else {}
    return np.pad(x, for_every_axis(paddings, x.ndim), mode.lower(), **fill)


def pad_gradient(g, paddings, mode="CONSTANT"):
    shape = np.subtract(g.shape, np.sum(for_every_axis(paddings, g.ndim), axis=1))
    # Number the input's elements from 1, so that the constant border lands in a bin of its own.
    sources = pad(np.arange(1, shape.prod() + 1).reshape(shape), paddings, mode)
    return np.bincount(sources.ravel(), g.ravel(), minlength=shape.prod() + 1)[1:].reshape(shape)


TRANSFERS = [Call(normal(3, 5)), Call(normal(0, 2)), Call(normal(*LARGE))]

CASES = [
    Case("datad2h_op", np.copy, TRANSFERS),
    Case(
        "datah2d_op",
        np.copy,
        TRANSFERS,
        build=lambda x: ht.datah2d_op(x, ht.gpu(0) if ht.cuda_available() else ht.cpu(0)),
    ),
    Case(
        "dispatch(node, parts, duplicate)",
        lambda x, parts, duplicate=1: x,
        [Call(normal(3, 4), (2, 1), 2), Call(normal(3, 4), (1, 1)), Call(normal(0, 5), (1, 2))],
        rejects=[Call(normal(3, 4), parts) for parts in [(2,), (4, 1), (0, 1)]],
    ),
    Case(
        "array_reshape_op(node, output_shape)",
        np.reshape,
        [
            Call(normal(3, 4), (2, 6)),
            Call(normal(2, 3, 4), [-1, 4]),
            Call(normal(2, 3, 4), (2, -1, 1, 2)),
            Call(normal(3, 5), [np.int64(15)]),
            Call(normal(1), (1, 1, 1)),
            Call(normal(0, 6), (-1, 2, 3)),
            Call(normal(*LARGE), LARGE[::-1]),
        ],
        rejects=[Call(normal(3, 4), shape) for shape in [(5, 2), (-1, 5), (-1, -1), (-2, -6)]],
    ),
    Case(
        "array_reshape_gradient_op(node_in, node_out)",
        lambda x, g: g.reshape(x.shape),
        [
            Call(normal(3, 4), normal(2, 6)),
            Call(normal(0, 6), normal(0, 2, 3)),
            Call(normal(*LARGE), normal(*LARGE[::-1])),
        ],
        rejects=[Call(normal(3, 4), normal(5, 2))],
    ),
    Case(
        "transpose_op(node_A, perm)",
        np.transpose,
        [
            Call(normal(3, 5)),
            Call(normal(7)),
            Call(normal(2, 3, 4), None),
            Call(normal(2, 3, 4), [1, 2, 0]),
            Call(normal(3, 3, 3), (2, 0, 1)),
            Call(normal(2, 3, 4), (0, 1, 2)),
            Call(normal(2, 3, 4), (0, -1, -2)),
            Call(normal(2, 1, 3, 2, 1, 3), (5, 1, 0, 3, 4, 2)),
            Call(normal(0, 3, 2), (2, 0, 1)),
            Call(normal(*LARGE)),
            Call(normal(9, 19, 21, 23), (0, 2, 3, 1)),
            Call(normal(9, 19, 21, 23), (0, 2, 1, 3)),
        ],
        rejects=[Call(normal(2, 3, 4), perm) for perm in [(0, 1), (0, 1, 1), (0, 1, 3)]],
    ),
    Case(
        "concat_op(node_A, node_B, axis)",
        lambda a, b, axis=0: np.concatenate([a, b], axis),
        [
            Call(normal(2, 3), normal(4, 3)),
            Call(normal(1), normal(1)),
            Call(normal(2, 3), normal(2, 1), 1),
            Call(normal(2, 3, 4), normal(2, 5, 4), 1),
            Call(normal(2, 0), normal(2, 3), 1),
            Call(normal(0, 2), normal(0, 3), 1),
            Call(normal(*LARGE), normal(LARGE[0], 37), 1),
        ],
        rejects=[
            Call(normal(2, 3), normal(2, 4)),
            Call(normal(2, 3), normal(3)),
            Call(normal(2, 3), normal(2, 3), 2),
        ],
    ),
    Case(
        "concatenate_op(node_list, axis)",
        lambda *arguments: np.concatenate(arguments[:-1], arguments[-1]),
        [
            Call(normal(2, 3), normal(1, 3), normal(4, 3), 0),
            Call(normal(2, 3), 1),
            Call(normal(2, 1, 4), normal(2, 0, 4), normal(2, 5, 4), normal(2, 2, 4), -2),
            Call(normal(*LARGE), normal(LARGE[0], 1), normal(LARGE[0], 37), 1),
        ],
        rejects=[Call(0), Call(normal(2, 3), normal(2, 3), normal(2, 4), 0), Call(normal(2, 3), 2)],
        build=lambda *arguments: ht.concatenate_op(arguments[:-1], arguments[-1]),
        torch=lambda torch, *arguments: torch.cat(arguments[:-1], arguments[-1]),
    ),
    Case(
        "concat_gradient_op(grad_node, input_node, axis, idx)",
        concat_gradient,
        [
            *(Call(normal(5, 3), normal(2, 3), 0, idx) for idx in (0, 1)),
            *(Call(normal(2, 7, 3), normal(2, 4, 3), 1, idx) for idx in (0, 1)),
            Call(normal(2, 3), normal(2, 0), 1, 1),
            Call(normal(*LARGE), normal(LARGE[0], 200), 1, 1),
        ],
        rejects=[Call(normal(5, 3), normal(6, 3), 0, 0), Call(normal(5, 3), normal(2, 3), 0, 2)],
    ),
    Case(
        "slice_op(node, begin, size)",
        lambda x, begin, size: x[window(begin, size)],
        [
            Call(normal(4, 5), (1, 2), (2, 3)),
            Call(normal(4, 5), [1, 0], [-1, -1]),
            Call(normal(4, 5), (0, 0), (4, 5)),
            Call(normal(3, 4, 5), (2, 1, 4), (1, -1, 1)),
            Call(normal(4, 5), (1, 2), (0, 2)),
            Call(normal(0, 5), (0, 1), (-1, 2)),
            Call(normal(*LARGE), (3, 5), (-1, 251)),
        ],
        rejects=[
            Call(normal(4, 5), (1, 2), (2, 4)),
            Call(normal(4, 5), (5, 0), (-1, -1)),
            Call(normal(4, 5), (-1, 0), (1, 1)),
            Call(normal(4, 5), (0, 0), (-2, 1)),
            Call(normal(4, 5), (1,), (2,)),
            Call(normal(4, 5), (1, 1), (2,)),
        ],
    ),
    Case(
        "slice_gradient_op(node, begin, size)",
        lambda g, begin, size: placed_in_zeros(g, size, window(begin, g.shape)),
        [
            Call(normal(2, 3), (1, 2), (4, 5)),
            Call(normal(1, 3, 1), [2, 1, 0], [3, 4, 5]),
            Call(normal(0, 2), (1, 2), (4, 5)),
            Call(normal(250, 251), (3, 5), LARGE),
        ],
        rejects=[Call(normal(2, 3), (1, 3), (4, 5))],
    ),
    Case(
        "split_op(node, axes, indices, splits)",
        lambda x, *how: x[piece(x.shape, *how)],
        [
            Call(normal(6, 4), [0], [1], [3]),
            *(Call(normal(2, 8), [1], [index], [3]) for index in range(3)),
            Call(normal(5, 2, 7), (2, 0), (2, 0), (3, 2)),
            Call(normal(3, 4), [1], [0], [1]),
            Call(normal(0, 4), [1], [1], [2]),
            Call(normal(*LARGE), [1], [1], [2]),
        ],
        rejects=[
            Call(normal(6, 4), [0], [3], [3]),
            Call(normal(6, 4), [0], [0], [0]),
            Call(normal(6, 4), [2], [0], [2]),
            Call(normal(6, 4), [0, 1], [0], [2, 2]),
        ],
    ),
    Case(
        "split_gradient_op(node, axes, indices, splits)",
        split_gradient,
        [
            Call(normal(2, 4), [0], [1], [3]),
            Call(normal(2, 2, 3), [2, 0], [2, 0], [3, 2]),
            Call(normal(0, 2), [1], [1], [2]),
            Call(normal(257, 131), [1], [1], [2]),
        ],
        rejects=[Call(normal(2, 4), [0], [3], [3])],
    ),
    Case(
        "pad_op(node_A, paddings, mode, constant_values)",
        pad,
        [
            Call(normal(2, 3, 2, 4), [[1, 0], [0, 2], [1, 1], [2, 3]]),
            Call(normal(2, 3, 2, 4), [[1, 2], [0, 3]], "CONSTANT", 0.1),
            Call(normal(3), [(2, 1)], "constant", -7),
            Call(normal(2, 3), [[0, 0]]),
            Call(normal(2, 0), [[1, 2]], "Constant", 5),
            Call(normal(0, 3), [[1, 2]], "REFLECT"),
            Call(normal(2, 2, 3, 4), [[2, 1], [1, 3]], "REFLECT"),
            Call(normal(2, 2, 3, 4), [[3, 1], [1, 4]], "SYMMETRIC"),
            Call(normal(5), [[4, 4]], "reflect"),
            Call(normal(1, 2), [[1, 1], [0, 2]], "symmetric"),
            *(Call(normal(*LARGE), [[2, 3], [5, 1]], mode) for mode in ["CONSTANT", "REFLECT", "SYMMETRIC"]),
        ],
        rejects=[
            Call(normal(2, 3), [[1, 1]], "MIRROR"),
            Call(normal(2, 3), [[1, 1], [1, 1], [1, 1]]),
            Call(normal(2, 3), [[-1, 1]]),
            Call(normal(2, 3), [[1, 1, 1]]),
            Call(normal(2, 0), [[1, 1]], "REFLECT"),
        ],
    ),
    Case(
        "pad_gradient_op(node_A, paddings, mode)",
        pad_gradient,
        [
            Call(normal(2, 3, 5, 7), [[1, 2], [0, 3]]),
            Call(normal(2, 2, 6, 8), [[2, 1], [1, 3]], "REFLECT"),
            Call(normal(2, 2, 7, 9), [[3, 1], [1, 4]], "SYMMETRIC"),
            Call(normal(0, 5), [[1, 2]]),
            Call(normal(*LARGE), [[2, 3], [5, 1]], "CONSTANT"),
        ],
        rejects=[Call(normal(2, 3), [[2, 2]])],
    ),
    Case(
        "squeeze_op(x, axis)",
        np.squeeze,
        [Call(normal(3, 1), -1), Call(normal(1, 2, 1)), Call(normal(1))],
        rejects=[Call(normal(3), 0)],
    ),
    Case("unsqueeze_op(x, axis)", np.expand_dims, [Call(normal(3), (-1, 0))], rejects=[Call(normal(3), (1, 1))]),
    Case(
        "stack_op",
        lambda *parts, axis: np.stack(parts, axis),
        [Call(normal(2, 3), normal(2, 3), axis=axis) for axis in (0, 1, -1)],
        rejects=[Call(normal(2, 3), normal(2, 2), axis=0)],
        build=lambda *parts, axis: ht.stack_op(parts, axis),
    ),
]
