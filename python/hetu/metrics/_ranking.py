"""Exact metrics of how scores rank their examples, over any number of batches."""

import copy
import math
import warnings
from typing import Any, TypeVar

import numpy as np

from .._arguments import instance, integer
from .._attributes import Guarded
from ..arrays._numbers import numbers_of
from ..arrays._tensors import Array
from ..distributed._groups import Group
from ..errors import HetuIndexError, HetuValueError, ShapeError
from ._inputs import binary, scores_of
from ._workers import gathered

_SMALLEST_BACKLOG = 1 << 16

_Metric = TypeVar("_Metric", bound="_TopK")


class _Column:
    """The counts of negative and positive examples at each score."""

    def __init__(self) -> None:
        # Each part has three rows: scores, and the negative and positive examples that have them.
        self._parts: list[Array] = [np.empty((3, 0))]
        self._backlog = 0

    def add(self, part: Array) -> None:
        self._parts.append(part)
        self._backlog += part.shape[1]
        # Sorting only when the backlog has outgrown the table keeps the whole stream's cost at n log n.
        if self._backlog > max(self._parts[0].shape[1], _SMALLEST_BACKLOG):
            self.table()

    def table(self) -> Array:
        scores, *counts = np.concatenate(self._parts, 1)
        distinct, places = np.unique(scores, return_inverse=True)
        self._parts, self._backlog = [np.array([distinct, *(np.bincount(places, row) for row in counts)])], 0
        return self._parts[0]


class StreamingAUC(Guarded):
    """The exact area under the ROC curve of all batches so far. Its memory grows with the count of distinct scores.

    Scores may be logits or probabilities. A positive and a negative example with equal scores count a half. Matrices
    of (examples, classes) give the mean of the columns' values, which is scikit-learn's 'macro'.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forgets all batches."""
        self._columns: list[_Column] = []

    def update(self, labels: Any, scores: Any) -> "StreamingAUC":
        """Adds a batch, whose labels are 0 or 1, and returns this object."""
        labels, scores = numbers_of(labels, "labels"), numbers_of(scores, "scores")
        positive, values = binary(labels, scores, "scores")
        count = labels.shape[1] if labels.ndim == 2 and labels.shape == scores.shape else 1
        batch = np.array([values, ~positive, positive], np.float64)
        return self._add([batch[:, column::count] for column in range(count)] if labels.size else [])

    def merge(self, other: "StreamingAUC") -> "StreamingAUC":
        """Adds the batches of another, such as another worker's, and returns this object."""
        return self._add([column.table() for column in instance(other, StreamingAUC, "other")._columns])

    def all_reduced(self, group: Group = None) -> "StreamingAUC":
        """A new one with the batches of all workers, or of those in `group`. They all call it, and keep their own."""
        tables = [column.table() for column in self._columns]
        all_sizes = gathered(np.array([table.size for table in tables], np.int64), group)
        merged = StreamingAUC()
        for sizes, values in zip(all_sizes, gathered(np.concatenate([[], *tables], None), group), strict=True):
            merged._add([part.reshape(3, -1) for part in np.split(values, sizes.cumsum())[:-1]])
        return merged

    def result(self) -> float:
        """The chance that a positive example scores higher than a negative one; NaN, with a warning, if one lacks."""
        areas = []
        for _, negatives, positives in self._tables():
            if not (pairs := negatives.sum() * positives.sum()):
                counts = f"{positives.sum():.0f} positive and {negatives.sum():.0f} negative examples"
                warnings.warn(f"there are {counts}, but the AUC needs both kinds", stacklevel=2)
                return math.nan
            areas.append(np.sum(positives * (np.cumsum(negatives) - negatives / 2)) / pairs)
        return float(np.mean(areas))

    def average_precision(self) -> float:
        """The mean, over the positive examples, of the precision down to each one's score; 0 if there is none."""
        means = []
        for _, negatives, positives in (table[:, ::-1] for table in self._tables()):
            precisions = np.cumsum(positives) / np.cumsum(positives + negatives)
            means.append(np.sum(positives * precisions) / max(positives.sum(), 1))
        return float(np.mean(means))

    def _tables(self) -> list[Array]:
        if not self._columns:
            raise HetuValueError("there are no examples, but it needs both positive and negative ones")
        return [column.table() for column in self._columns]

    def _add(self, parts: list[Array]) -> "StreamingAUC":
        self._columns = self._columns or [_Column() for _ in parts]
        if parts and len(parts) != len(self._columns):
            raise ShapeError(
                f"there are {len(parts)} columns, but earlier batches had {len(self._columns)}. To rank all entries "
                "together, flatten the labels and the scores"
            )
        for column, part in zip(self._columns, parts, strict=False):
            column.add(part)
        return self


def exact_auc(labels: Any, scores: Any) -> float:
    """The `StreamingAUC` of one batch."""
    return StreamingAUC().update(labels, scores).result()


class _TopK(Guarded):
    def __init__(self, k: int = 10) -> None:
        self.k = integer(k, "k")
        if self.k < 1:
            raise HetuValueError(f"k is {k}, but must be at least 1")
        self.reset()

    def _gains(self, ranks: Array) -> Array:
        raise NotImplementedError

    def reset(self) -> None:
        """Forgets all batches."""
        self.total, self.count = 0.0, 0

    def update(self, scores: Any, targets: Any) -> "_TopK":
        """Adds a batch of (users, candidates) scores and the column of each user's true item, and returns this."""
        table, columns = scores_of(scores, "scores"), numbers_of(targets, "targets").ravel()
        if table.ndim != 2 or len(columns) != len(table):
            shapes = f"scores has the shape {table.shape}, and there are {len(columns)} targets"
            raise ShapeError(f"{shapes}, but they must be (users, candidates) and one for each user")
        if len(wrong := columns[~np.isin(columns, np.arange(table.shape[1]))]):
            raise HetuIndexError(f"the target {wrong[0]} is no column from 0 to {table.shape[1] - 1}")
        own = np.take_along_axis(table, columns.astype(np.int64)[:, None], 1)
        ahead, level = (table > own).sum(1), (table == own).sum(1)
        ranks = np.arange(1, table.shape[1] + 1)
        up_to = np.concatenate([[0], np.cumsum(self._gains(ranks) * (ranks <= self.k))])
        self.total += float(np.sum((up_to[ahead + level] - up_to[ahead]) / level))
        self.count += len(table)
        return self

    def merge(self: _Metric, other: _Metric) -> _Metric:
        """Adds the batches of another of this class and `k`, and returns this object."""
        self._add(instance(other, type(self), "other").k, other.total, other.count)
        return self

    def all_reduced(self: _Metric, group: Group = None) -> _Metric:
        """A new one with the batches of all workers, or of those in `group`. They all call it, and keep their own."""
        merged = copy.copy(self)
        merged.reset()
        for k, total, count in gathered(np.array([self.k, self.total, self.count], np.float64), group):
            merged._add(int(k), float(total), int(count))
        return merged

    def _add(self, k: int, total: float, count: int) -> None:
        if k != self.k:
            raise HetuValueError(f"cannot merge a metric whose k is {k} into one whose k is {self.k}")
        self.total, self.count = self.total + total, self.count + count

    def result(self) -> float:
        """The mean over all users so far."""
        if self.count == 0:
            raise HetuValueError("there are no users yet: call update first")
        return self.total / self.count


class HitRate(_TopK):
    """The share of users whose true item is among their `k` best. Ties count as if they were broken at random."""

    def _gains(self, ranks: Array) -> Array:
        return np.ones(len(ranks))


class NDCG(_TopK):
    """The mean of 1 / log2(1 + the rank of a user's one true item), or 0 beyond `k`. Ties count as in `HitRate`."""

    def _gains(self, ranks: Array) -> Array:
        return np.asarray(1 / np.log2(1 + ranks))


def hit_rate(scores: Any, targets: Any, k: int = 10) -> float:
    """The `HitRate` of one batch."""
    return HitRate(k).update(scores, targets).result()


def ndcg(scores: Any, targets: Any, k: int = 10) -> float:
    """The `NDCG` of one batch."""
    return NDCG(k).update(scores, targets).result()
