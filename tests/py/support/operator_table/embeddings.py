"""Operators that take ids."""

from itertools import pairwise

import numpy as np

from .case import Call, Case
from .inputs import Input, ids, normal


def embedding_gradient(vectors, index, embed_shape):
    table = np.zeros(embed_shape)
    np.add.at(table, index.astype(int), vectors)
    return table


def lookup(table, index, padding_idx=None):
    if padding_idx is not None:
        table = table.copy()
        table[padding_idx] = 0
    return table[index.astype(int)]


def offsets(*values, dtype=np.int64):
    return Input((len(values),), lambda rng: np.array(values, dtype), differentiable=False, follows_dtype=False)


def bags(table, index, starts=None, mode="sum", weights=None, padding_idx=None, include_last_offset=False):
    rows = lookup(table, index, padding_idx)
    if weights is not None:
        rows = rows * weights.reshape(weights.shape + (1,) * (table.ndim - 1))
    counted = np.ones(index.shape) if padding_idx is None else index.astype(int) != padding_idx % len(table)
    if starts is None:
        sums, counts = rows.sum(index.ndim - 1), counted.sum(-1)
    else:
        borders = list(pairwise([*starts.astype(int), *([] if include_last_offset else [len(index)])]))
        sums = np.reshape([rows[first:last].sum(0) for first, last in borders], (len(borders), *table.shape[1:]))
        counts = np.array([counted[first:last].sum() for first, last in borders])
    return sums / np.maximum(counts, 1)[..., None] if mode == "mean" else sums


def torch_bags(torch, table, index, starts=None, mode="sum", weights=None, padding_idx=None, include_last_offset=False):
    shape = index.shape[:-1] if starts is None else (-1,)
    if starts is None:
        starts = torch.arange(0, index.numel(), index.shape[-1])
    options = {"mode": mode, "padding_idx": padding_idx, "include_last_offset": include_last_offset}
    options["per_sample_weights"] = None if weights is None else weights.flatten()
    sums = torch.nn.functional.embedding_bag(
        index.flatten().long(), table.reshape(len(table), -1), starts.long(), **options
    )
    return sums.reshape(*shape, *table.shape[1:])


def splitmix_step(state):
    bits = (state + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def splitmix(index, num_buckets, seed=0):
    outputs = [splitmix_step(seed + int(number) * 0x9E3779B97F4A7C15) % num_buckets for number in index.flat]
    return np.reshape(outputs, index.shape)


def string_keys(strings):
    keys = np.full(strings.shape[:-1], 2**64 - 1, np.uint64)
    for place in np.ndindex(keys.shape):
        text, key = strings[place].astype(np.uint8).tobytes().rstrip(b"\0"), 0
        for first in range(0, len(text), 8):
            keys[place] = key = splitmix_step(key ^ int.from_bytes(text[first : first + 8], "little"))
    return keys.view(np.int64)


CASES = [
    Case(
        "one_hot_op(node, num_classes)",
        lambda index, num_classes, out_of_range="error": index.astype(int)[..., None] == np.arange(num_classes),
        [
            Call(ids(0, 4, 7), 4),
            Call(ids(-1, 4, 5, 6), 4),
            Call(ids(-3, 8, 5, 6), 4, out_of_range="zeros"),
            Call(ids(0, 4, 2, 3, dtype=np.int32), 5),
            Call(ids(0, 4, 9, dtype=np.float32), 4),
            Call(ids(0, 1, 1), 1),
            Call(ids(0, 4, 0), 4),
            Call(ids(0, 37, 2003), 37),
        ],
        rejects=[Call(ids(0, 4, 7), -1)],
    ),
    Case(
        "embedding_lookup_op(embedding, index)",
        lookup,
        [
            Call(normal(5, 3), ids(0, 5, 9)),
            Call(normal(9, 3), ids(0, 9, 2, 1, 3, dtype=np.int32)),
            Call(normal(5, 3), ids(0, 5, 4, 2, dtype=np.float32)),
            Call(normal(5, 3), ids(0, 5, 4, dtype=np.uint8)),
            Call(normal(1, 1), ids(0, 1, 1)),
            Call(normal(5, 3), ids(0, 5, 0, 2)),
            Call(normal(1009, 37), ids(0, 1009, 67, 31)),
            Call(normal(3, 37), ids(0, 3, 2003)),
            Call(normal(4, 3), ids(0, 4, 5, 3), padding_idx=0),
            Call(normal(4, 3), ids(0, 4, 15, dtype=np.float32), padding_idx=-2),
        ],
        rejects=[
            Call(normal(5, 3), ids(5, 6, 2)),
            Call(normal(5, 3), ids(-1, 0, 2)),
            Call(normal(0, 3), ids(0, 1, 2)),
            Call(normal(5, 3), ids(-1, 0, 2), padding_idx=-1),
            *(Call(normal(5, 3), ids(0, 5, 2), padding_idx=padding) for padding in (5, -6)),
        ],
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
    Case(
        "embedding_bag_op(embedding, index, offsets, mode, weights, padding_idx, include_last_offset)",
        bags,
        [
            Call(normal(5, 3), ids(0, 5, 9), offsets(0, 2, 2, 6), "sum", normal(9), 1, False),
            Call(normal(5, 3), ids(0, 5, 9), offsets(0, 0, 4, 9, dtype=np.int32)),
            Call(normal(5, 3), ids(0, 5, 9, dtype=np.float32), offsets(0, 1, 1, 5, dtype=np.float32), "mean"),
            Call(normal(3, 3), ids(0, 3, 12), offsets(0, 1, 2, 3, 12), "mean", None, -1, True),
            Call(normal(5, 2, 3), ids(0, 5, 7), offsets(0, 3), "sum", normal(7)),
            Call(normal(5), ids(0, 5, 7), offsets(0, 3)),
            Call(normal(5, 3), ids(0, 5, 4, 3)),
            Call(normal(3, 3), ids(0, 3, 2, 4, 3), None, "mean", None, 0),
            Call(normal(5, 3), ids(0, 5, 4, 3), None, "sum", normal(4, 3)),
            Call(normal(5, 3), ids(0, 5, 0), offsets(0, 0), "mean"),
            Call(normal(5, 3), ids(0, 5, 0), offsets()),
            Call(normal(5, 3), ids(0, 5, 2, 0), None, "mean"),
            Call(normal(1009, 37), ids(0, 1009, 2003), offsets(0, 7, 600, 601, 1400), "sum", normal(2003)),
        ],
        rejects=[
            *(
                Call(normal(5, 3), ids(0, 5, 9), bad)
                for bad in (offsets(1), offsets(0, 10), offsets(0, 5, 4), offsets(0, -1, 2, 3), offsets())
            ),
            Call(normal(5, 3), ids(0, 5, 9), offsets(0, 4, 8), include_last_offset=True),
            Call(normal(5, 3), ids(0, 5, 0), offsets(), include_last_offset=True),
            Call(normal(5, 3), ids(0, 5, 3, 3), include_last_offset=True),
            Call(normal(5, 3), ids(5, 6, 9), offsets(0, 4)),
            Call(normal(5, 3), ids(0, 5, 9)),
            Call(normal(5, 3), ids(0, 5, 3, 3), offsets(0, 4)),
            Call(normal(5, 3), ids(0, 5, 9), ids(0, 1, 2, 2)),
            Call(normal(5, 3), ids(0, 5, 9), offsets(0, 4), "sum", normal(8)),
            Call(normal(5, 3), ids(0, 5, 9), offsets(0, 4), "mean", normal(9)),
        ],
        error=(IndexError, ValueError),
        torch=torch_bags,
    ),
    Case(
        "hash_strings_op(node)",
        string_keys,
        [
            Call(ids(0, 256, 4, 5, 16, dtype=np.uint8)),
            Call(ids(0, 2, 300, 11, dtype=np.uint8)),
            Call(ids(0, 2, 30, 2, dtype=np.uint8)),
            Call(ids(0, 9, 3, 0, dtype=np.uint8)),
            Call(ids(0, 9, 0, 8, dtype=np.uint8)),
        ],
        rejects=[Call(ids(0, 9, 3, 8))],
        error=TypeError,
        dtype=np.int64,
    ),
    Case(
        "hash_ids_op(node, num_buckets, seed)",
        splitmix,
        [
            Call(ids(-(2**63), 2**63 - 1, 4, 5), 1000, 7),
            Call(ids(-9, 9, 11, dtype=np.int32), 2**40),
            Call(ids(0, 2**20, 11, dtype=np.float32), 97, -1),
            Call(ids(0, 9, 3), 1),
            Call(ids(0, 9, 0, 2), 5),
            Call(ids(0, 2**40, 5003), 1009),
        ],
        rejects=[Call(ids(0, 9, 3), 0), Call(ids(2**24, 2**25, 3, dtype=np.float32), 5)],
        error=(IndexError, ValueError),
        dtype=np.int64,
    ),
]
