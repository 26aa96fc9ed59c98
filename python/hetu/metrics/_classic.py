"""The metrics of classic Hetu. Its ratios add 1e-6 above and below."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .. import ops
from .._arguments import choice, integer, listed, number
from ..arrays._numbers import numbers_of
from ..arrays._tensors import Array
from ..errors import HetuValueError, ShapeError
from ._inputs import binary, scores_of

_COUNTS = ("tp", "fn", "tn", "fp")
_EPSILON = 1e-6


def _share(part: Any, rest: Any) -> Any:
    return (part + _EPSILON) / (part + rest + _EPSILON)


def _classes(labels: Any, predictions: Any) -> tuple[Array, Array, int]:
    truth, scores = numbers_of(labels, "labels"), scores_of(predictions, "predictions")
    if truth.shape != scores.shape or truth.ndim < 2 or truth.size == 0:
        shapes = f"labels has the shape {truth.shape} and predictions {scores.shape}"
        raise ShapeError(f"{shapes}, but both must be (examples, classes), with one-hot labels")
    return truth.argmax(1).ravel(), scores.argmax(1).ravel(), truth.shape[1]


def softmax_func(y: Any) -> Array:
    """The softmax along axis 1."""
    logits = numbers_of(y, "y")
    if logits.ndim < 2:
        raise ShapeError(f"y has the shape {logits.shape}, but must be (examples, classes)")
    return np.moveaxis(ops.softmax_func(np.moveaxis(logits, 1, -1)), -1, 1)


def accuracy(labels: Any, predictions: Any) -> float:
    """The share of rows whose one-hot label and largest prediction are in the same column."""
    truth, guess, _ = _classes(labels, predictions)
    return float(np.mean(truth == guess))


def confusion_matrix_at_thresholds(
    labels: Any, predictions: Any, thresholds: Any, includes: Iterable[str] | None = None
) -> dict[str, Array]:
    """The counts 'tp', 'fn', 'tn' and 'fp', or those in `includes`, where above each threshold is positive."""
    positive, scores = binary(labels, predictions, "predictions")
    bounds = scores_of(thresholds, "thresholds").ravel()
    fn, tn = (np.searchsorted(np.sort(scores[side]), bounds, "right") for side in (positive, ~positive))
    counts = {"tp": positive.sum() - fn, "fn": fn, "tn": tn, "fp": (~positive).sum() - tn}
    names = _COUNTS if includes is None else [choice(name, "a count", _COUNTS) for name in listed(includes, "includes")]
    return {name: counts[name] for name in names}


def roc_pr_curve(values: Mapping[str, Any], curve: str = "ROC") -> tuple[Array, Array]:
    """From such counts, (false-positive rate, recall) for 'ROC', and otherwise (recall, precision)."""
    needed = _COUNTS if curve == "ROC" else ("tp", "fn", "fp")
    if not isinstance(values, Mapping) or any(name not in values for name in needed):
        raise HetuValueError(f"values must be a dict with the counts {', '.join(needed)}")
    counts = {name: numbers_of(values[name], name) for name in needed}
    recall = _share(counts["tp"], counts["fn"])
    if curve == "ROC":
        return _share(counts["fp"], counts["tn"]), recall
    return recall, _share(counts["tp"], counts["fp"])


def auc(labels: Any, predictions: Any, num_thresholds: int = 200, curve: str = "ROC") -> float:
    """The area under that curve, by trapezoids over even thresholds from 0 to 1. `exact_auc` needs no thresholds."""
    count = integer(num_thresholds, "num_thresholds")
    if count < 2:
        raise HetuValueError(f"num_thresholds is {count}, but must be at least 2")
    scores = scores_of(predictions, "predictions")
    if len(outside := scores[(scores < 0) | (scores > 1)]):
        raise HetuValueError(f"a prediction is {outside[0]}, but must be from 0 to 1. exact_auc takes any scores")
    thresholds = np.arange(count) / (count - 1)
    thresholds[[0, -1]] = -1e-7, 1 + 1e-7
    x, y = roc_pr_curve(confusion_matrix_at_thresholds(labels, scores, thresholds), curve)
    return float(np.sum((x[:-1] - x[1:]) * (y[:-1] + y[1:]) / 2))


def confusion_matrix_one_hot(labels: Any, predictions: Any) -> dict[str, Array]:
    """The counts 'tp', 'fn', 'tn' and 'fp' of each class, by the largest entry of each row."""
    truth, guess, classes = _classes(labels, predictions)
    tp, actual, predicted = (np.bincount(ids, minlength=classes) for ids in (truth[truth == guess], truth, guess))
    return {"tp": tp, "fn": actual - tp, "tn": len(truth) - actual - predicted + tp, "fp": predicted - tp}


def _averaged(score: Callable[[Any, Any], Any], labels: Any, predictions: Any, average: str | None) -> Any:
    """`score(precision, recall)`."""
    kind = None if average is None else choice(average, "average", ["micro", "macro"])
    counts = confusion_matrix_one_hot(labels, predictions)
    tp, fp, fn = (counts[name].sum() if kind == "micro" else counts[name] for name in ("tp", "fp", "fn"))
    scores = score(_share(tp, fp), _share(tp, fn))
    return scores if kind is None else float(np.mean(scores))


def precision_score_one_hot(labels: Any, predictions: Any, average: str | None = None) -> Any:
    """The precision of each class. `average='micro'` pools the counts, and 'macro' averages the classes' scores."""
    return _averaged(lambda precision, recall: precision, labels, predictions, average)


def recall_score_one_hot(labels: Any, predictions: Any, average: str | None = None) -> Any:
    """The recall, averaged as in `precision_score_one_hot`."""
    return _averaged(lambda precision, recall: recall, labels, predictions, average)


def f_score_one_hot(labels: Any, predictions: Any, beta: float = 1.0, average: str | None = None) -> Any:
    """The F score, in which recall weighs `beta` times as much as precision, averaged likewise."""
    if not (weight := number(beta, "beta")) >= 0:
        raise HetuValueError(f"beta is {beta}, but cannot be negative")
    return _averaged(lambda p, r: (1 + weight**2) * p * r / (weight**2 * p + r), labels, predictions, average)
