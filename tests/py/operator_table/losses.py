"""Softmax and the cross-entropies."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, Input, no_gradient, normal, uniform

ROWS = [(3, 5), (2, 3, 4), (4, 1), (1, 37), (0, 5), LARGE, (6703, 10)]
ELEMENTS = [(3, 5), (1,), (37, 1), (0, 3), LARGE]


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def binary_cross_entropy(p, y):
    return -y * np.log(p + 1e-12) - (1 - y) * np.log(1 - p + 1e-12)


def one_hot_labels(*shape):
    return no_gradient(Input(shape, lambda rng: np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]))


def soft_labels(*shape):
    """Their rows do not sum to 1."""
    return no_gradient(uniform(0, 1, *shape))


CASES = [
    Case(
        "softmax_op(node)",
        lambda x: np.exp(log_softmax(x)),
        [Call(uniform(-8, 8, *shape)) for shape in [*ROWS, (7,), (2, 33001)]],
    ),
    Case(
        "softmaxcrossentropy_op(node_A, node_B, use_cudnn)",
        lambda logits, labels, use_cudnn=True: -(labels * log_softmax(logits)).sum(-1),
        [
            *(Call(normal(*shape), one_hot_labels(*shape)) for shape in ROWS),
            Call(normal(3, 5), soft_labels(3, 5), False),
            Call(normal(2, 3, 4), soft_labels(2, 3, 4), True),
            Call(normal(*LARGE), soft_labels(*LARGE), True),
        ],
        rejects=[Call(normal(3, 5), soft_labels(3, 4)), Call(normal(3, 5), soft_labels(2, 5))],
    ),
    Case(
        "binarycrossentropy_op(node_A, node_B)",
        binary_cross_entropy,
        [Call(uniform(0.05, 0.95, *shape), soft_labels(*shape)) for shape in ELEMENTS],
        rejects=[Call(uniform(0.05, 0.95, 3, 5), soft_labels(3, 4))],
    ),
    Case(
        "binarycrossentropy-of-sigmoid",
        lambda logit, y: np.logaddexp(0, logit) - y * logit,
        [Call(uniform(-30, 30, *shape), soft_labels(*shape)) for shape in ELEMENTS],
        build=lambda logit, y: ht.binarycrossentropy_op(ht.sigmoid_op(logit), y),
    ),
]
