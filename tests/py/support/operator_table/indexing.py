"""Basic indexing of nodes, and operators that pick, place and rearrange elements."""

import operator

import numpy as np

import hetu as ht

from .case import Call, Case, in_torch
from .inputs import LARGE, ids, mask, no_gradient, normal


def places(dim, index):
    """The NumPy index that picks what a gather does."""
    grid = list(np.indices(index.shape))
    grid[dim] = index.astype(int)
    return tuple(grid)


def scatter_add(node, dim, index, src):
    result = node.copy()
    np.add.at(result, places(dim, index), src[tuple(map(slice, index.shape))])
    return result


def scatter(node, dim, index, src, reduce="replace"):
    result = node.copy()
    fold = {"sum": np.add, "product": np.multiply, "maximum": max, "minimum": min}.get(reduce, lambda old, new: new)
    for source in np.ndindex(index.shape):
        place = list(source)
        place[dim] = int(index[source])
        result[tuple(place)] = fold(result[tuple(place)], src[source])
    return result


def tril_lookup(array, offset=0):
    return array[(..., *np.tril_indices(array.shape[-2], offset, array.shape[-1]))]


def torch_tril_lookup(torch, array, offset=0):
    return array[(..., *torch.tril_indices(*array.shape[-2:], offset))]


def torch_roll(torch, node, shift=0, axis=None):
    return node.roll(shift) if axis is None else node.roll(np.broadcast_to(shift, np.shape(axis)).tolist(), axis)


TILINGS = [
    Call(normal(2, 3), (2, 3)),
    Call(normal(2, 3), 2),
    Call(normal(3), (2, 1, 2)),
    Call(normal(2, 1, 3), (1, 1)),
    Call(normal(2, 3), (0, 2)),
    Call(normal(0, 3), (2, 2)),
    Call(normal(*[2] * 7), [2, 1, 1, 2, 1, 1, 2]),
    Call(normal(67, 37), (3, 5)),
]

KEYS = [
    np.s_[1],
    np.s_[-1],
    np.s_[np.int64(2)],
    np.s_[1, 2, 3],
    np.s_[:],
    np.s_[...],
    np.s_[1:, :-1],
    np.s_[:, 2],
    np.s_[..., -2],
    np.s_[::2, 1::3],
    np.s_[::-1],
    np.s_[:, 3:0:-2, ::-3],
    np.s_[None, 1, ..., None, 1:3],
    np.s_[-100:100, 100:-100:-1],
    np.s_[2:1],
    np.s_[:, 7:],
]

CASES = [
    Case(
        "a[key]",
        operator.getitem,
        [
            *(Call(normal(3, 4, 5), key) for key in KEYS),
            Call(normal(1), 0),
            Call(normal(0, 3), np.s_[::-1, 1]),
            Call(normal(*LARGE), np.s_[::-1, 1::2]),
        ],
        rejects=[Call(normal(3, 4), key) for key in [3, -4, (0, 4), (0, 0, 0), np.s_[::0], np.s_[..., 0, ...]]],
        error=(IndexError, ValueError),
        build=operator.getitem,
    ),
    Case(
        "gather_op(node, dim, index)",
        lambda node, dim, index: node[places(dim, index)],
        [
            Call(normal(3, 4), 1, ids(0, 4, 3, 6)),
            Call(normal(3, 4), 0, ids(0, 3, 2, 4, dtype=np.int32)),
            Call(normal(3, 4, 5), -2, ids(0, 4, 2, 7, 3, dtype=np.float32)),
            Call(normal(5), 0, ids(0, 5, 9)),
            Call(normal(5, 1), 0, ids(0, 5, 9, 1)),
            Call(normal(3, 4), 1, ids(0, 4, 3, 0)),
            Call(normal(0, 4), 1, ids(0, 4, 0, 2)),
            Call(normal(*LARGE), 1, ids(0, LARGE[1], LARGE[0], 67)),
        ],
        rejects=[
            Call(normal(3, 4), 1, ids(4, 5, 3, 2)),
            Call(normal(3, 4), 0, ids(-1, 0, 3, 3)),
            Call(normal(3, 0), 1, ids(0, 1, 3, 1)),
            Call(normal(3, 4), 1, ids(0, 4, 4, 2)),
            Call(normal(3, 4), 1, ids(0, 4, 3)),
            Call(normal(3, 4), 2, ids(0, 3, 3, 4)),
        ],
        error=(IndexError, ValueError),
        torch=lambda torch, node, dim, index: node.gather(dim, index.long()),
    ),
    Case(
        "scatter_op(node, dim, index, src, reduce)",
        scatter,
        [
            Call(normal(3, 4), 1, ids(0, 4, 3, 6), normal(3, 6)),
            Call(normal(3, 4), 0, ids(0, 3, 0, 4), normal(0, 4)),
            *(
                Call(normal(3, 4, 2), -2, ids(0, 4, 2, 5, 2), normal(3, 5, 2), reduce)
                for reduce in ("sum", "product", "maximum", "minimum")
            ),
        ],
        rejects=[
            Call(normal(3, 4), 1, ids(4, 5, 3, 2), normal(3, 2)),
            Call(normal(3, 4), 1, ids(0, 4, 3, 2), normal(3, 1)),
            Call(normal(3, 4), 1, ids(0, 4, 4, 2), normal(4, 2)),
        ],
        error=(ValueError, IndexError),
    ),
    Case(
        "scatter_add_op(node, dim, index, src)",
        scatter_add,
        [
            Call(normal(3, 4), 1, ids(0, 4, 3, 6), normal(3, 6)),
            Call(normal(3, 4, 5), -2, ids(0, 4, 2, 7, 3, dtype=np.float32), normal(2, 7, 3)),
            Call(normal(5), 0, ids(0, 5, 9, dtype=np.int32), normal(9)),
            Call(normal(3, 4), 0, ids(0, 3, 0, 4), normal(0, 4)),
            Call(normal(3, 4), 0, ids(0, 3, 2, 3), normal(5, 4)),
            Call(normal(67, LARGE[1]), 0, ids(0, 67, *LARGE), normal(*LARGE)),
        ],
        rejects=[
            Call(normal(3, 4), 1, ids(4, 5, 3, 2), normal(3, 2)),
            Call(normal(3, 4), 1, ids(0, 4, 3, 2), normal(3, 1)),
            Call(normal(3, 4), 1, ids(0, 4, 3, 2), normal(6)),
            Call(normal(3, 4), 1, ids(0, 4, 4, 2), normal(4, 2)),
        ],
        error=(IndexError, ValueError),
        # PyTorch has no gradient for a `src` that is larger than the indices.
        torch=lambda torch, node, dim, index, src: node.scatter_add(
            dim, index.long(), src[tuple(map(slice, index.shape))]
        ),
    ),
    Case(
        "masked_fill_op(input, mask, val)",
        lambda x, where, val: np.where(where != 0, val, x),
        [
            Call(normal(3, 5), mask(3, 5), -2.5),
            Call(normal(2, 3, 5), ids(0, 3, 3, 1), 7),
            Call(normal(0, 5), mask(5), 1),
            Call(normal(*LARGE), mask(*LARGE), 0),
        ],
        rejects=[Call(normal(3, 5), mask(3, 4), 0), Call(normal(5), mask(3, 5), 0)],
        torch=lambda torch, x, where, val: x.masked_fill(where != 0, val),
    ),
    Case(
        "where_const_op(cond, a, const_attr)",
        lambda cond, a, const_attr: np.where(cond != 0, a, const_attr),
        [
            Call(mask(3, 5), normal(3, 5), -2.5),
            Call(ids(0, 3, 3, 1), normal(5), 7),
            Call(mask(0, 5), normal(0, 5), 1),
            Call(mask(*LARGE), normal(*LARGE), 0),
        ],
        rejects=[Call(mask(3, 4), normal(3, 5), 0)],
        torch=lambda torch, cond, a, const_attr: torch.where(cond != 0, a, const_attr),
    ),
    Case(
        "arange_op(start, end, step)",
        np.arange,
        [Call(1, 2, 0.3), Call(0, 5), Call(5, -4, -2), Call(3, 3), Call(3, 1), Call(-7, 9001, 0.5)],
        rejects=[Call(0, 5, 0), Call(0, np.inf), Call(np.nan, 1), Call(0, 1e300)],
        build=lambda *arguments: ht.arange_op(*arguments),
    ),
    *(
        Case(
            f"{name}(node, reps)",
            np.tile,
            TILINGS,
            rejects=[Call(normal(2, 3), (2, -1)), Call(normal(2, 3), 2**62)],
            error=(ValueError, MemoryError),
            torch=lambda torch, node, reps: node.tile(np.atleast_1d(reps).tolist()),
        )
        for name in ("tile_op", "repeat_op")
    ),
    Case(
        "roll_op(node, shift, axis)",
        lambda node, shift=0, axis=None: np.roll(node, shift, axis),
        [
            Call(normal(3, 4), 1, 1),
            Call(normal(3, 4)),
            Call(normal(3, 4), -17),
            Call(normal(3, 4, 5), (2, -1, 3), (0, -1, 0)),
            Call(normal(3, 4), 3, (0, 1)),
            Call(normal(0, 4), (1, 1), (0, 1)),
            Call(normal(*LARGE), (100, -37), (0, 1)),
        ],
        rejects=[Call(normal(3, 4), 1, 2), Call(normal(3, 4), (1, 2)), Call(normal(3, 4), (1, 2, 3), (0, 1))],
        torch=torch_roll,
    ),
    Case(
        "reshape_to_op(node, target)",
        lambda node, target: node.reshape(target.shape),
        [Call(normal(3, 4), no_gradient(normal(2, 3, 2))), Call(normal(0, 4), ids(0, 1, 2, 0))],
        rejects=[Call(normal(3, 4), normal(5, 2))],
        torch=lambda torch, node, target: node.reshape_as(target),
    ),
    Case(
        "tril_lookup_op(array, offset)",
        tril_lookup,
        [
            Call(normal(2, 4, 4), -1),
            Call(normal(4, 4)),
            Call(normal(2, 1, 3, 5), 1),
            *(Call(normal(2, 5, 3), offset) for offset in (0, 9, -9)),
            Call(normal(0, 3, 3)),
            Call(normal(2, 0, 0)),
            Call(normal(67, 27, 27), -1),
        ],
        rejects=[Call(normal(4))],
        torch=torch_tril_lookup,
    ),
    *(
        Case(
            f"{function.__name__}_op(x, diagonal)",
            function,
            [Call(normal(3, 3)), Call(normal(2, 3, 5), 1), Call(normal(4, 2), -2), Call(normal(0, 2))],
            rejects=[Call(normal(3))],
            torch=in_torch(function.__name__),
        )
        for function in (np.tril, np.triu)
    ),
    Case(
        "x[ids]",
        lambda x, index: x[1:, index],
        [Call(normal(3, 4, 2), ids(-4, 4, 2, 5)), Call(normal(3, 4), ids(0, 4, 0))],
        rejects=[Call(normal(3, 4), ids(4, 6, 2))],
        build=lambda x, index: x[1:, index],
        error=IndexError,
    ),
    Case(
        "x[ids, ids]",
        lambda x, rows, columns: x[rows, :, columns],
        [Call(normal(3, 2, 4), ids(-3, 3, 5, 1), ids(0, 4, 2))],
        build=lambda x, rows, columns: x[rows, :, columns],
    ),
]
