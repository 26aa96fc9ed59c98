"""Checks of what the metrics are given."""

from typing import Any

import numpy as np

from ..arrays._numbers import numbers_of
from ..arrays._tensors import Array
from ..errors import HetuValueError, ShapeError


def scores_of(value: Any, name: str) -> Array:
    scores = numbers_of(value, name)
    if np.isnan(scores).any():
        raise HetuValueError(f"{name} holds NaN, which has no rank")
    return scores


def binary(labels: Any, scores: Any, name: str) -> tuple[Array, Array]:
    """Which examples are positive, and their scores, both flat."""
    truth, values = numbers_of(labels, "labels"), scores_of(scores, name)
    if truth.squeeze().shape != values.squeeze().shape:
        raise ShapeError(f"labels has the shape {truth.shape} and {name} {values.shape}, but they must be alike")
    if len(wrong := truth[(truth != 0) & (truth != 1)]):
        raise HetuValueError(f"a label is {wrong[0]}, but must be 0 or 1")
    return truth.ravel() == 1, values.ravel()
