"""The routing of a mixture of experts."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, distinct, ids, mask, no_gradient, normal


def keys(*shape):
    return no_gradient(normal(*shape))


def argsort(node, dim=1, descending=False):
    return np.argsort(-node if descending else node, dim, kind="stable")


def with_lists(function, count):
    """For `function(tensor, count lists, capacity, experts)`: takes the lists' tensors one by one."""

    def call(x, *arguments):
        choices = (len(arguments) - 2) // count
        return function(x, *(arguments[i * choices : (i + 1) * choices] for i in range(count)), *arguments[-2:])

    return call


def routes(indices_s, location_s, capacity):
    """For each choice, the tokens that fit and their rows."""
    for indices, locations in zip(indices_s, location_s, strict=True):
        expert, place = indices.ravel().astype(int), locations.ravel().astype(int)
        yield place < capacity, (expert * capacity + place)[place < capacity]


def dispatch(tokens, indices_s, location_s, capacity, experts):
    result = np.zeros((experts * capacity, tokens.shape[1]))
    for fits, rows in routes(indices_s, location_s, capacity):
        np.add.at(result, rows, tokens[fits])
    return result


def combine(outputs, indices_s, location_s, gates, capacity, experts):
    outputs = outputs.reshape(experts * capacity, outputs.shape[-1])
    result = np.zeros((gates[0].size, outputs.shape[1]))
    for (fits, rows), gate in zip(routes(indices_s, location_s, capacity), gates, strict=True):
        result[fits] += outputs[rows] * gate.reshape(-1, 1)[fits]
    return result


def running_sums(x, axis=-1, exclusive=False, reverse=False):
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


CASES = [
    Case(
        "argsort_op(node, dim, descending)",
        argsort,
        [
            Call(keys(3, 7), 1, True),
            Call(keys(3, 7)),
            Call(keys(4, 5, 3), 0),
            *(Call(mask(3, 20, 2), -2, descending) for descending in (False, True)),
            Call(ids(2**60, 2**60 + 9, 30), 0, True),
            Call(ids(-9, 9, 2, 300, dtype=np.int32)),
            Call(keys(1, 1)),
            Call(keys(3, 0)),
            Call(keys(*LARGE), 1, True),
        ],
        rejects=[Call(keys(3)), Call(keys(3, 4), -3)],
        dtype=np.int64,
        torch=lambda torch, node, dim=1, descending=False: node.argsort(dim=dim, descending=descending, stable=True),
    ),
    Case(
        "topk_idx_op(node, topk)",
        lambda node, topk: argsort(node, -1, True)[..., :topk],
        [
            Call(keys(5, 8), 2),
            Call(keys(2, 3, 4), 4),
            Call(keys(9), 0),
            Call(keys(0, 4), 1),
            Call(keys(7, 1009), 10),
        ],
        rejects=[Call(keys(5, 8), 9), Call(keys(5, 8), -1), Call(keys(5, 0), 1)],
        dtype=np.int64,
        torch=lambda torch, node, topk: node.topk(topk).indices,
    ),
    Case(
        "topk_val_op(node, indices)",
        lambda node, indices: np.take_along_axis(node, indices.astype(int), -1),
        [
            Call(normal(5, 8), ids(0, 8, 5, 2)),
            Call(normal(2, 3, 4), ids(0, 4, 2, 3, 1, dtype=np.float32)),
            Call(normal(0, 4), ids(0, 4, 0, 2)),
        ],
        rejects=[
            Call(normal(5, 8), ids(8, 9, 5, 2)),
            Call(normal(5, 8), ids(0, 8, 4, 2)),
            Call(normal(5, 8), ids(0, 8, 5)),
        ],
        error=(IndexError, ValueError),
        torch=lambda torch, node, indices: node.gather(-1, indices.long()),
    ),
    Case(
        "cumsum_with_bias_op(node, bias, dim)",
        lambda node, bias=-1, dim=0: np.cumsum(node, dim) + bias,
        [
            Call(normal(3, 5), 0.5, 1),
            Call(normal(7, 3)),
            Call(normal(2, 70, 3), 0, -2),
            Call(ids(0, 2, 9, 4), -1.0),
            Call(normal(1)),
            Call(normal(0, 3)),
            *(Call(normal(*LARGE), 0, dim) for dim in (0, 1)),
        ],
        rejects=[Call(normal(3, 5), 0, 2)],
        torch=lambda torch, node, bias=-1, dim=0: node.cumsum(dim) + bias,
    ),
    Case(
        "layout_transform_op(input, indices_s, location_s, capacity, total_experts)",
        with_lists(dispatch, 2),
        [
            Call(normal(6, 3), ids(0, 3, 6), ids(0, 3, 6, 1), ids(0, 4, 6), ids(0, 4, 6, dtype=np.float32), 3, 3),
            Call(normal(6, 3), ids(0, 2, 6, dtype=np.float32), ids(0, 9, 6), 4, 2),
            Call(normal(0, 3), ids(0, 2, 0), ids(0, 2, 0), 2, 2),
            Call(normal(4, 3), ids(0, 2, 4), ids(0, 2, 4), 0, 2),
            Call(normal(*LARGE), ids(0, 7, LARGE[0]), ids(0, 50, LARGE[0]), 41, 7),
        ],
        rejects=[
            Call(normal(6, 3), ids(2, 3, 6), ids(0, 4, 6), 4, 2),
            Call(normal(6, 3), ids(0, 2, 6), ids(-1, 0, 6), 4, 2),
            Call(normal(6, 3), ids(0, 2, 5), ids(0, 4, 6), 4, 2),
            Call(normal(6), ids(0, 2, 6), ids(0, 4, 6), 4, 2),
            Call(normal(6, 3), ids(0, 2, 6), ids(0, 4, 6), -1, 2),
            Call(normal(6, 3), 4, 2),
        ],
        error=(IndexError, ValueError),
        build=with_lists(lambda *arguments: ht.layout_transform_op(*arguments), 2),
    ),
    Case(
        "reverse_layout_transform_op(input, indices_s, location_s, gates, capacity, num_experts)",
        with_lists(combine, 3),
        [
            Call(normal(6, 3), *[ids(0, 2, 5)] * 2, *[ids(0, 4, 5)] * 2, normal(5), normal(5, 1), 3, 2),
            Call(normal(2, 4, 3), ids(0, 2, 6, 1, dtype=np.float32), ids(0, 9, 6), normal(6), 4, 2),
            Call(normal(4, 3), ids(0, 2, 0), ids(0, 2, 0), normal(0), 2, 2),
            Call(normal(0, 3), ids(0, 2, 4), ids(0, 2, 4), normal(4), 0, 2),
            Call(normal(287, 37), ids(0, 7, 1009), ids(0, 50, 1009), normal(1009), 41, 7),
        ],
        rejects=[
            Call(normal(8, 3), ids(2, 3, 6), ids(0, 4, 6), normal(6), 4, 2),
            Call(normal(7, 3), ids(0, 2, 6), ids(0, 4, 6), normal(6), 4, 2),
            Call(normal(8, 3), ids(0, 2, 6), ids(0, 4, 6), normal(5), 4, 2),
        ],
        error=(IndexError, ValueError),
        build=with_lists(lambda *arguments: ht.reverse_layout_transform_op(*arguments), 3),
    ),
    Case(
        "sort_op(x, axis, descending)",
        lambda x, axis=-1, descending=False: -np.sort(-x, axis) if descending else np.sort(x, axis),
        [Call(distinct(3, 5)), Call(distinct(4, 2, 3), 0, True), Call(normal(0, 3))],
        rejects=[Call(normal(3), 1)],
        torch=lambda torch, x, axis=-1, descending=False: x.sort(axis, descending).values,
    ),
    Case(
        "cumsum_op(x, axis, exclusive, reverse)",
        running_sums,
        [Call(normal(3, 5)), Call(normal(0, 3)), *(Call(normal(4, 3), 0, a, b) for a in (0, 1) for b in (0, 1))],
        rejects=[Call(normal(3), 1)],
    ),
]
