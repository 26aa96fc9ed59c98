"""Softmax and the cross-entropies."""

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, Input, ids, no_gradient, normal, uniform

ROWS = [(3, 5), (2, 3, 4), (4, 1), (1, 37), (0, 5), LARGE, (6703, 10)]
ELEMENTS = [(3, 5), (1,), (37, 1), (0, 3), LARGE]


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True).clip(1))


def binary_cross_entropy(p, y):
    return -y * np.log(p) - (1 - y) * np.log1p(-p)


def one_hot_labels(*shape):
    return no_gradient(Input(shape, lambda rng: np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]))


def soft_labels(*shape):
    """Their rows do not sum to 1."""
    return no_gradient(uniform(0, 1, *shape))


def picked(x, labels, ignored=-1):
    """The entry of each row at its label, or zero."""
    labels = labels.reshape(x.shape[:-1]).astype(int)
    return np.where(labels[..., None] == np.arange(x.shape[-1]), x, 0).sum(-1) * (labels != ignored)


def torch_picked(torch, x, labels, ignored=-1):
    rows, classes = x.reshape(-1, x.shape[-1]), labels.reshape(-1).long()
    return -torch.nn.functional.nll_loss(rows, classes, ignore_index=ignored, reduction="none").reshape(x.shape[:-1])


def sparse_loss(signature, values, log, torch_log):
    return Case(
        signature,
        lambda x, *rest: -picked(log(x), *rest),
        [
            *(Call(values(*shape), ids(-1, shape[-1], *shape[:-1])) for shape in ROWS),
            Call(values(9, 3), ids(0, 3, 9, 1, dtype=np.int32), 1),
            Call(values(9, 3), ids(0, 4, 9, dtype=np.float32), 3),
        ],
        rejects=[
            Call(values(3, 5), ids(0, 5, 2)),
            Call(values(3, 5), ids(0, 5, 3, 5)),
            Call(values(5), ids(0, 5, 1)),
            Call(values(3, 5), ids(5, 6, 3)),
            Call(values(3, 5), ids(-1, 0, 3), -100),
        ],
        error=(ValueError, IndexError),
        torch=lambda torch, x, *rest: -torch_picked(torch, torch_log(x), *rest),
    )


def probabilities(*shape):
    return uniform(0.05, 0.95, *shape)


CASES = [
    Case(
        "softmax_op(node)",
        lambda x: np.exp(log_softmax(x)),
        [Call(uniform(-8, 8, *shape)) for shape in [*ROWS, (7,), (2, 33001)]],
        torch=lambda torch, x: x.softmax(-1),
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
        [Call(probabilities(*shape), soft_labels(*shape)) for shape in ELEMENTS],
        rejects=[Call(probabilities(3, 5), soft_labels(3, 4))],
    ),
    Case(
        "binarycrossentropy-of-sigmoid",
        lambda logit, y: np.logaddexp(0, logit) - y * logit,
        [Call(uniform(-30, 30, *shape), soft_labels(*shape)) for shape in ELEMENTS],
        build=lambda logit, y: ht.binarycrossentropy_op(ht.sigmoid_op(logit), y),
    ),
    Case(
        "binarycrossentropywithlogits_op(inputs, targets)",
        lambda logit, y: np.logaddexp(0, logit) - y * logit,
        [Call(uniform(-30, 30, *shape), soft_labels(*shape)) for shape in ELEMENTS],
        rejects=[Call(normal(3, 5), soft_labels(5))],
        torch=lambda torch, x, y: torch.nn.functional.binary_cross_entropy_with_logits(x, y, reduction="none"),
    ),
    Case(
        "log_softmax_op(x)",
        log_softmax,
        [Call(uniform(-8, 8, *shape)) for shape in [*ROWS, (7,), (3, 0), (2, 33001)]],
        torch=lambda torch, x: x.log_softmax(-1),
    ),
    Case(
        "crossentropy_op(y, y_)",
        lambda y, labels: -(labels * np.log(y)).sum(-1),
        [Call(probabilities(*shape), labels(*shape)) for shape in ROWS[:6] for labels in (soft_labels, one_hot_labels)],
        rejects=[Call(probabilities(3, 5), soft_labels(3, 4)), Call(probabilities(5), soft_labels(5))],
        torch=lambda torch, y, labels: -torch.xlogy(labels, y).sum(-1),
    ),
    sparse_loss(
        "softmaxcrossentropy_sparse_op(x, labels, ignored_index)", normal, log_softmax, lambda x: x.log_softmax(-1)
    ),
    sparse_loss("crossentropy_sparse_op(x, labels, ignored_index)", probabilities, np.log, lambda x: x.log()),
    Case(
        "nll_loss_op(input, target, cols)",
        lambda x, labels, classes: [-picked(x, labels).mean()],
        [Call(normal(*shape), ids(0, shape[-1], *shape[:-1]), shape[-1]) for shape in ROWS if 0 not in shape],
        rejects=[
            Call(normal(3, 5), ids(0, 4, 3), 4),
            Call(normal(3, 5), ids(0, 5, 2), 5),
            Call(normal(3, 5), ids(-1, 0, 3), 5),
        ],
        error=(ValueError, IndexError),
        torch=lambda torch, x, labels, classes: -torch_picked(torch, x, labels).mean(),
    ),
    Case(
        "softmax_op",
        lambda x, axis: np.exp(log_softmax(x.swapaxes(axis, -1))).swapaxes(axis, -1),
        [Call(uniform(-8, 8, 3, 4, 5), axis=axis) for axis in (0, -2)],
        rejects=[Call(normal(3), axis=1)],
        torch=lambda torch, x, axis: x.softmax(axis),
    ),
]
