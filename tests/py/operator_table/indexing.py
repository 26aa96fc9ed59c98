"""Basic indexing of nodes, and operators that take ids."""

import operator

import numpy as np

from .case import Call, Case
from .inputs import LARGE, ids, normal


def embedding_gradient(vectors, index, embed_shape):
    table = np.zeros(embed_shape)
    np.add.at(table, index.astype(int), vectors)
    return table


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
        "one_hot_op(node, num_classes)",
        lambda index, num_classes: index.astype(int)[..., None] == np.arange(num_classes),
        [
            Call(ids(0, 4, 7), 4),
            Call(ids(-3, 8, 5, 6), 4),
            Call(ids(0, 4, 2, 3, dtype=np.int32), 5),
            Call(ids(0, 6, 9, dtype=np.float32), 4),
            Call(ids(0, 1, 1), 1),
            Call(ids(0, 4, 0), 4),
            Call(ids(0, 37, 2003), 37),
        ],
        rejects=[Call(ids(0, 4, 7), -1)],
    ),
    Case(
        "embedding_lookup_op(embedding, index)",
        lambda table, index: table[index.astype(int)],
        [
            Call(normal(5, 3), ids(0, 5, 9)),
            Call(normal(9, 3), ids(0, 9, 2, 1, 3, dtype=np.int32)),
            Call(normal(5, 3), ids(0, 5, 4, 2, dtype=np.float32)),
            Call(normal(5, 3), ids(0, 5, 4, dtype=np.uint8)),
            Call(normal(1, 1), ids(0, 1, 1)),
            Call(normal(5, 3), ids(0, 5, 0, 2)),
            Call(normal(1009, 37), ids(0, 1009, 67, 31)),
            Call(normal(3, 37), ids(0, 3, 2003)),
        ],
        rejects=[Call(normal(5, 3), ids(5, 6, 2)), Call(normal(5, 3), ids(-1, 0, 2)), Call(normal(0, 3), ids(0, 1, 2))],
        error=IndexError,
    ),
    Case(
        "embedding_lookup_gradient_op(vectors, index, embed_shape)",
        embedding_gradient,
        [
            Call(normal(9, 3), ids(0, 5, 9), (5, 3)),
            Call(normal(4, 2, 3), ids(0, 5, 4, 2, dtype=np.float32), [7, 3]),
            Call(normal(0, 3), ids(0, 5, 0), (5, 3)),
            Call(normal(2003, 37), ids(0, 1009, 2003), (1009, 37)),
        ],
        rejects=[Call(normal(8, 3), ids(0, 5, 9), (5, 3)), Call(normal(9, 4), ids(0, 5, 9), (5, 3))],
    ),
]
