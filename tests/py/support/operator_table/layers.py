"""The operators that hetu.nn adds to the classic ones."""

import math

import numpy as np

import hetu as ht

from .case import Call, Case, in_torch
from .inputs import normal


def flatten(x, start_dim=0, end_dim=-1):
    start, stop = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def unflatten(x, dim, sizes):
    axis = dim % x.ndim
    return x.reshape(*x.shape[:axis], *np.empty(x.shape[axis]).reshape(sizes).shape, *x.shape[axis + 1 :])


def recurrence(x, weight, cell, reverse, *initial):
    """The steps' hidden states, followed by the final states."""
    hidden, memory = (*initial, *np.zeros((2, x.shape[1], weight.shape[1])))[:2]
    steps = []
    for share in x[::-1] if reverse else x:
        gates = share + hidden @ weight.T
        if cell == "lstm":
            enter, keep, _, leave = np.split(1 / (1 + np.exp(-gates)), 4, axis=1)
            memory = keep * memory + enter * np.tanh(np.split(gates, 4, axis=1)[2])
            hidden = leave * np.tanh(memory)
        else:
            hidden = np.tanh(gates) if cell == "tanh" else np.maximum(gates, 0)
        steps.append(hidden)
    return np.stack([*(steps[::-1] if reverse else steps), hidden, *([memory] if cell == "lstm" else [])])


def joined_recurrence(x, weight, cell, reverse, *initial):
    steps, *finals = ht.recurrence_op(x, weight, cell, initial, reverse)
    return ht.concatenate_op([steps, *(state[None] for state in finals)])


CASES = [
    Case(
        "flatten_op(x, start_dim, end_dim)",
        flatten,
        [
            Call(normal(2, 3, 4, 5), 1, 2),
            Call(normal(2, 3, 4)),
            Call(normal(2, 3, 4), -2),
            Call(normal(5), 0, 0),
            Call(normal(0, 3, 4), 1),
        ],
        rejects=[Call(normal(2, 3), 2), Call(normal(2, 3), 1, 0)],
        torch=in_torch("flatten"),
    ),
    Case(
        "unflatten_op(x, dim, sizes)",
        unflatten,
        [Call(normal(2, 6, 5), 1, (2, 3)), Call(normal(2, 12), -1, (2, -1, 3)), Call(normal(0, 6), 1, (-1, 2))],
        rejects=[
            Call(normal(2, 6), 1, (4, 2)),
            Call(normal(2, 6), 1, (4, -1)),
            Call(normal(2, 6), 1, (-1, -1)),
            Call(normal(2, 6), 1, (-2, -3)),
            Call(normal(2, 1), 1, ()),
            Call(normal(2, 6), 2, (2, 3)),
        ],
        torch=in_torch("unflatten"),
    ),
    Case(
        "recurrence_op",
        recurrence,
        [
            Call(normal(3, 2, 8), normal(8, 2), "lstm", True, normal(2, 2), normal(2, 2)),
            Call(normal(5, 3, 36), normal(36, 9), "lstm", False),
            Call(normal(4, 3, 5), normal(5, 5), "tanh", False, normal(3, 5)),
            Call(normal(3, 2, 4), normal(4, 4), "relu", True),
            Call(normal(1, 1, 4), normal(4, 1), "lstm", False),
            Call(normal(2, 0, 4), normal(4, 1), "lstm", False),
        ],
        rejects=[
            Call(normal(3, 8), normal(8, 2), "lstm", False),
            Call(normal(0, 2, 8), normal(8, 2), "lstm", False),
            Call(normal(3, 2, 8), normal(8, 2), "tanh", False),
            Call(normal(3, 2, 4), normal(8, 2), "lstm", False),
            Call(normal(3, 2, 8), normal(8, 2), "lstm", False, normal(2, 2)),
            Call(normal(3, 2, 4), normal(4, 4), "tanh", False, normal(1, 4)),
            Call(normal(3, 2, 4), normal(4, 4), "gru", False),
        ],
        build=joined_recurrence,
    ),
]
