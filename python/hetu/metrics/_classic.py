"""The metrics of classic Hetu, with scikit-learn's values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import ops
from .._arguments import choice, integer, listed, number
from ..arrays._numbers import numbers_of
from ..arrays._tensors import Array
from ..errors import HetuValueError, ShapeError
from ._inputs import binary, scores_of
from ._ranking import StreamingAUC

_COUNTS = ("tp", "fn", "tn", "fp")
_CURVES = ("ROC", "PR")


def _ratio(part: Any, whole: Any, of_nothing: float) -> Array:
    ratio = np.full(np.broadcast(part, whole).shape, of_nothing)
    np.divide(part, whole, out=ratio, where=whole != 0)
    return ratio


def _classes(labels: Any, predictions: Any) -> tuple[Array, Array, int]:
    """Each example's true and predicted class, and the count of classes."""
    truth, scores = scores_of(labels, "labels"), scores_of(predictions, "predictions")
    truth, scores = (array[:, None] if array.ndim == 1 else array for array in (truth, scores))
    if truth.shape != scores.shape or truth.ndim < 2 or truth.size == 0:
        shapes = f"labels has the shape {truth.shape} and predictions {scores.shape}"
        raise ShapeError(f"{shapes}, but both must be (examples, classes), with one-hot labels, or one column")
    if truth.shape[1] == 1:
        return _classes_of_column(truth.ravel(), scores.ravel())
    if ((truth == truth.max(1, keepdims=True)).sum(1) > 1).any():
        raise HetuValueError("a row of labels marks several classes or none, but labels must be one-hot")
    if truth.min() < 0 or not np.allclose(truth.sum(1, np.float64), 1, atol=0.01):  # bfloat16 has three digits
        raise HetuValueError("each row of labels must be one-hot, or probabilities that add up to 1")
    return truth.argmax(1).ravel(), scores.argmax(1).ravel(), truth.shape[1]


def _classes_of_column(truth: Array, scores: Array) -> tuple[Array, Array, int]:
    def are_ids(column: Array) -> bool:
        return bool((np.isfinite(column) & (column >= 0) & (column == np.floor(column))).all())

    if truth.max() <= 1 and scores.min() >= 0 and scores.max() <= 1:
        scores = scores > 0.5
    if not are_ids(truth) or not are_ids(scores):
        raise HetuValueError(
            "one column must hold the numbers of classes, or labels of 0 and 1 beside probabilities from 0 to 1. "
            "Take the sigmoid of logits, or compare them with 0"
        )
    return truth.astype(np.int64), scores.astype(np.int64), int(max(truth.max(), scores.max(), 1)) + 1


def softmax_func(y: Any) -> Array:
    """The softmax along axis 1."""
    logits = numbers_of(y, "y")
    if logits.ndim < 2:
        raise ShapeError(f"y has the shape {logits.shape}, but must be (examples, classes)")
    return np.moveaxis(ops.softmax_func(np.moveaxis(logits, 1, -1)), -1, 1)


def accuracy(labels: Any, predictions: Any) -> float:
    """The share of rows whose one-hot label and largest prediction are in the same column.

    A single column holds the numbers of classes, or probabilities, of which those above 0.5 predict class 1.
    """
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
    """From such counts, (false-positive rate, recall) for 'ROC', and (recall, precision) for 'PR'.

    A share of no examples is NaN for 'ROC', and 1 for 'PR'.
    """
    is_roc = choice(curve, "curve", _CURVES) == "ROC"
    needed = _COUNTS if is_roc else ("tp", "fn", "fp")
    if not isinstance(values, Mapping) or any(name not in values for name in needed):
        raise HetuValueError(f"values must be a dict with the counts {', '.join(needed)}")
    counts = {name: numbers_of(values[name], name).astype(np.float64) for name in needed}
    tp, fn, fp = counts["tp"], counts["fn"], counts["fp"]
    if is_roc:
        return _ratio(fp, fp + counts["tn"], np.nan), _ratio(tp, tp + fn, np.nan)
    return _ratio(tp, tp + fn, 1.0), _ratio(tp, tp + fp, 1.0)


def auc(labels: Any, predictions: Any, num_thresholds: int | None = None, curve: str = "ROC") -> float:
    """The area under the ROC curve, or for 'PR' the average precision.

    It is exact, for any scores. With `num_thresholds`, scores between two of so many even thresholds from 0 to 1 count
    as equal. Of several columns, such as those of one-hot labels, it is the mean of the columns' values.
    """
    is_roc, scores = choice(curve, "curve", _CURVES) == "ROC", scores_of(predictions, "predictions")
    if num_thresholds is not None:
        if (count := integer(num_thresholds, "num_thresholds")) < 2:
            raise HetuValueError(f"num_thresholds is {count}, but must be at least 2")
        if len(outside := scores[(scores < 0) | (scores > 1)]):
            raise HetuValueError(f"a prediction is {outside[0]}, but must be from 0 to 1. Leave out num_thresholds")
        scores = np.searchsorted(np.arange(1, count - 1) / (count - 1), scores)
    ranking = StreamingAUC().update(labels, scores)
    return ranking.result() if is_roc else ranking.average_precision()


def confusion_matrix_one_hot(labels: Any, predictions: Any) -> dict[str, Array]:
    """The counts 'tp', 'fn', 'tn' and 'fp' of each class, by the largest entry of each row."""
    truth, guess, classes = _classes(labels, predictions)
    tp, actual, predicted = (np.bincount(ids, minlength=classes) for ids in (truth[truth == guess], truth, guess))
    return {"tp": tp, "fn": actual - tp, "tn": len(truth) - actual - predicted + tp, "fp": predicted - tp}


def _averaged(recall_share: float, labels: Any, predictions: Any, average: str | None) -> Any:
    """The harmonic mean of precision and recall, of which the latter has this share."""
    kind = None if average is None else choice(average, "average", ["micro", "macro"])
    counts = confusion_matrix_one_hot(labels, predictions)
    tp, fp, fn = (counts[name].sum() if kind == "micro" else counts[name] for name in ("tp", "fp", "fn"))
    scores = _ratio(tp, tp + recall_share * fn + (1 - recall_share) * fp, 0.0)
    return scores if kind is None else float(np.mean(scores))


def precision_score_one_hot(labels: Any, predictions: Any, average: str | None = None) -> Any:
    """The precision of each class, or 0 if it is never predicted.

    `average='micro'` pools the counts, and 'macro' averages the scores of all columns.
    """
    return _averaged(0, labels, predictions, average)


def recall_score_one_hot(labels: Any, predictions: Any, average: str | None = None) -> Any:
    """The recall of each class, or 0 if it is absent. It is averaged as in `precision_score_one_hot`."""
    return _averaged(1, labels, predictions, average)


def f_score_one_hot(labels: Any, predictions: Any, beta: float = 1.0, average: str | None = None) -> Any:
    """The F score, in which recall weighs `beta` times as much as precision, averaged likewise."""
    if not (weight := number(beta, "beta")) >= 0:
        raise HetuValueError(f"beta is {beta}, but cannot be negative")
    return _averaged(1 - 1 / (1 + weight * weight), labels, predictions, average)
