"""Metrics as graph, with their running sums in the scope."""

from typing import Any

from .. import ops
from .._arguments import choice, integer
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op
from . import unique_name
from ._program import Leaf, Variable, variable_of
from ._variables import create_global_var


def _total(x: Op) -> Op:
    return ops.reduce_sum_op(ops.flatten_op(x), 0)


def _running(name: str, shape: tuple[int, ...], dtype: str) -> Variable:
    return create_global_var(shape, 0, dtype, persistable=True, name=unique_name.generate(name))


def _require_rows(scores: Variable, labels: Variable) -> None:
    if scores.ndim != 2 or labels.shape[1:] not in ((), (1,)):
        raise ShapeError(f"the input is {scores.shape} and the labels {labels.shape}, not [N, C] and [N, 1]")


def _first(weights: Any) -> Op:
    return ops.flatten_op(variable_of(weights, "ins_tag_weight"))[:1]


def accuracy(
    input: Op, label: Op, k: int = 1, correct: Variable | None = None, total: Variable | None = None
) -> Variable:
    """The share of rows whose label is among the `k` highest scores. Of equal scores the first counts as higher.

    A single column is the probability of class 1. The share of no rows is NaN.
    `correct` and `total`, if given, are global variables that each run sets to its counts.
    """
    scores, labels = variable_of(input, "input"), variable_of(label, "label")
    _require_rows(scores, labels)
    if scores.shape[1] == 1:
        probability = ops.stop_gradient_op(scores)
        scores = variable_of(ops.concat_op(1 - probability, probability, 1))
    hits = _total(
        ops.cast_op(ops.equal_op(ops.topk_idx_op(scores, k), ops.array_reshape_op(labels, [-1, 1])), "float64")
    )
    rows = ops.tensor_size_op(scores, [0])
    for counter, count in ((correct, hits), (total, rows)):
        if counter is not None:
            if not isinstance(counter, Leaf) or counter.is_fed:
                raise HetuValueError("correct and total must come from create_global_var")
            ops.assign_op(counter, count)
    return variable_of(ops.cast_op(hits / rows, "float32")[0])


def _area(curve: str, positives: Op, negatives: Op) -> Variable:
    """From two float64 histograms."""

    def from_the_top(counts: Op) -> Op:
        return _total(counts) - ops.cumsum_with_bias_op(counts, 0) + counts

    if curve == "PR":
        precisions = from_the_top(positives) / ops.clamp_op(from_the_top(positives + negatives), min=1)
        return variable_of((_total(positives * precisions) / ops.clamp_op(_total(positives), min=1))[0])
    # A negative counts each positive above it, and half of those in its own bin.
    above = from_the_top(positives) - positives / 2
    return variable_of((_total(negatives * above) / (_total(positives) * _total(negatives)))[0])


def auc(
    input: Op,
    label: Op,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Op | None = None,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the ROC curve over all runs, that over the last `slide_steps` runs (0 is all), and their state.

    It is NaN while one class is absent. 'PR' gives the average precision. Scores in one of the `num_thresholds` bins
    count as equal. The probability is the input's last column, and one outside [0, 1] raises an IndexError.
    The state is `[batch_stat_pos, batch_stat_neg, stat_pos, stat_neg]`, which zeros reset. A first weight of 0 skips
    the batch.
    """
    scores, labels = variable_of(input, "input"), variable_of(label, "label")
    curve = choice(curve, "curve", ["ROC", "PR"])
    if integer(topk, "topk") != 1:
        raise HetuValueError(f"topk is {topk}, but must be 1: the area ranks one probability for each row")
    _require_rows(scores, labels)
    top, window = integer(num_thresholds, "num_thresholds"), integer(slide_steps, "slide_steps")
    if top < 1 or window < 0:
        raise HetuValueError(f"num_thresholds is {top} and slide_steps {window}, but they must be at least 1 and 0")

    probability, signs = ops.stop_gradient_op(scores)[:, -1], ops.flatten_op(labels)
    valid = ops.greater_equal_op(probability, 0) * ops.less_equal_op(probability, 1)
    bins = ops.cast_op(ops.where_const_op(valid, ops.floor_op(probability * top), top + 1), "int64")
    counted = None if ins_tag_weight is None else ops.not_equal_op(_first(ins_tag_weight), 0)

    def advanced(state: Variable, rows: Op) -> Op:
        """The state's new value, summed to one histogram."""
        old = ops.cast_op(state, "float64")
        new = old + rows if state.shape[0] == 1 and (window == 0 or state in totals) else ops.concat_op(old[1:], rows)
        new = new if counted is None else ops.where_op(counted, new, old)
        updates.append((state, new))
        return ops.reduce_sum_op(new, 0)

    recent = [_running(f"auc.batch_stat_{side}", (max(window, 1), top + 1), "int64") for side in ("pos", "neg")]
    totals = [_running(f"auc.stat_{side}", (1, top + 1), "int64") for side in ("pos", "neg")]
    updates: list[tuple[Variable, Op]] = []
    histograms = [
        ops.scatter_add_op(ops.full_op([top + 1], 0, dtype="float64"), 0, bins, ops.cast_op(members, "float64"))[None]
        for members in (ops.greater_op(signs, 0), ops.equal_op(signs, 0))
    ]
    overall, lately = (_area(curve, *map(advanced, states, histograms)) for states in (totals, recent))
    for state, value in updates:
        ops.assign_op(state, value)
    return overall, lately, [*recent, *totals]


def ctr_metric_bundle(input: Op, label: Op, ins_tag_weight: Op | None = None) -> tuple[Variable, ...]:
    """Six running sums: of (p - y) ** 2, abs(p - y), p, w * sigmoid(p) and y, and of w times the count of rows.

    p is the input, y the label, and w the first weight, or 1.
    """
    p, y = variable_of(input, "input"), variable_of(label, "label")
    if p.shape != y.shape:
        raise ShapeError(f"the input is {p.shape} and the labels {y.shape}, but they must have one shape")
    weight = 1 if ins_tag_weight is None else _first(ins_tag_weight)
    terms = {
        "sqrerr": _total(ops.square_op(p - y)),
        "abserr": _total(abs(p - y)),
        "prob": _total(p),
        "q": _total(ops.sigmoid_op(p)) * weight,
        "pos_num": _total(y),
        "ins_num": ops.tensor_size_op(y) * weight,
    }
    sums = tuple(_running(f"ctr.{name}", (1,), "float32") for name in terms)
    for running, term in zip(sums, terms.values(), strict=True):
        ops.assign_op(running, running + term)
    return sums
