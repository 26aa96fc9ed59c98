"""Reductions, running folds, orders and products."""

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._frontend.dtypes import BOOL, FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.formulas import ROW_MEAN, recognise
from ..._frontend.functions import first_extreme
from ..._frontend.values import Operand, Size, Value, apply, arange, where
from .table import Call, along_axis, arithmetic_dtype, as_value, densely, rule

Axes = Sequence[int] | int | None

_FOLDS = {"sum": "sum", "mean": "mean", "prod": "mul", "amax": "max", "max": "max", "amin": "min", "min": "min"}


def _listed(axes: Axes) -> list[int]:
    """Empty for all of them."""
    return [axes] if isinstance(axes, int) else list(axes or [])


def _options(axes: Axes, keepdim: bool) -> dict[str, Any]:
    return {"axes": _listed(axes), "keepdims": keepdim, "all": True, "rank_0": True}


def _wide(call: Call, x: Value) -> Value:
    return x.cast(arithmetic_dtype(call.dtype))


@rule("sum.dim_IntList", "mean.dim", "prod.dim_int", "amax", "amin")
@along_axis
def _reduce(call: Call, x: Value, axes: Axes, keepdim: bool, *_: Any) -> Value:
    y = _wide(call, x).reduce(_FOLDS[call.name], _listed(axes), keepdim)
    if call.name == "mean" and keepdim and _listed(axes) in ([-1], [x.rank - 1]):
        recognise(y, ROW_MEAN, [x])
    return y


@rule("sum.default", "mean.default", "prod.default", "max.default", "min.default")
def _reduce_all(call: Call, x: Value, *_: Any) -> Value:
    return _wide(call, x).reduce(_FOLDS[call.name], [])


@rule("any", "all")
@along_axis
def _quantify(call: Call, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    return x.cast(BOOL).reduce("max" if call.name == "any" else "min", _listed(axes), keepdim, noop=axes is not None)


@rule("var.correction", "var_mean.correction")
@along_axis
def _variance(call: Call, x: Value, axes: Axes, correction: float | None, keepdim: bool) -> Any:
    x, correction = _wide(call, x), 1 if correction is None else correction
    variance = apply("var", x.dtype, x, correction=float(max(correction, 0)), **_options(axes, keepdim))
    if correction < 0:
        count = x.shape().product().cast(x.dtype) / variance.shape().product().cast(x.dtype)
        variance = variance * (count / (count - correction))
    return variance if call.name == "var" else [variance, x.reduce("mean", _listed(axes), keepdim)]


@rule("logsumexp")
@along_axis
def _log_sum_exp(call: Call, x: Value, axes: Axes, keepdim: bool) -> Value:
    x = _wide(call, x)
    return apply("logsumexp", x.dtype, x, **_options(axes, keepdim))


@rule("linalg_vector_norm")
@along_axis
def _norm(call: Call, x: Value, order: float, axes: Axes, keepdim: bool, *_: Any) -> Value:
    x = _wide(call, x)
    if order > 0:
        return apply("norm", x.dtype, x, p=float(order), **_options(axes, keepdim))
    if order == -math.inf:
        return abs(x).reduce("min", _listed(axes), keepdim)
    total = (abs(x) ** order if order else (~x.equal(0)).cast(x.dtype)).reduce("sum", _listed(axes), keepdim)
    return total ** (1 / order) if order else total


@rule("argmax", "argmin")
@along_axis
def _find_extreme(call: Call, x: Value, axis: int | None, keepdim: bool) -> Value:
    searched = x.reshape([-1]) if axis is None else x
    return first_extreme(searched, axis or 0, call.name == "argmax").reshape(call.shape)


@rule("max.dim", "min.dim")
@along_axis
def _extreme(call: Call, x: Value, axis: int, keepdim: bool) -> list[Value]:
    places = first_extreme(x, axis, call.name == "max")
    return [result.reshape(call.shape) for result in (densely(x).gather_elements(places, axis), places)]


def _order(x: Value, axis: int, descending: bool) -> Value:
    return Value(ops.argsort_op(x.op, axis, descending), INT64)


@rule("sort.default")
@along_axis
def _sort(call: Call, x: Value, axis: int, descending: bool) -> list[Value]:
    order = _order(x, axis, descending)
    return [densely(x).gather_elements(order, axis), order]


rule("sort.stable")(lambda call, x, stable, axis, descending: _sort(call, x, axis, descending))


@rule("topk")
@along_axis
def _top(call: Call, x: Value, count: Size, axis: int, largest: bool, *_: Any) -> list[Value]:
    if largest:
        order = apply("topk_idx", INT64, x.swap(axis, -1), k=count).swap(axis, -1)
    else:
        order = _order(x, axis, False).slice([0], [count], [axis])
    return [densely(x).gather_elements(order, axis), order]


@rule("kthvalue.default")
@along_axis
def _kth(call: Call, x: Value, k: Size, axis: int, keepdim: bool) -> list[Value]:
    places = _order(x, axis, False).slice([k - 1], [k], [axis])
    return [result.reshape(call.shape) for result in (densely(x).gather_elements(places, axis), places)]


@rule("median.dim", "nanmedian.dim")
@along_axis
def _median(call: Call, x: Value, axis: int, keepdim: bool) -> list[Value]:
    numbers = x.equal(x).cast(INT64).reduce("sum", [axis], 1)
    rank = (numbers - 1).maximum(0) // 2
    if call.name == "median":
        rank = where(numbers < x.dim(axis), numbers, rank)  # NaN is the largest, and wins
    places = _order(x, axis, False).gather_elements(rank, axis)
    return [result.reshape(call.shape) for result in (densely(x).gather_elements(places, axis), places)]


@rule("median.default", "nanmedian.default")
def _median_of_all(call: Call, x: Value) -> Value:
    require(0 not in (x.sizes or []), "an empty input")
    line = x.reshape([-1])
    line.declared = [None]
    middle = _median(call, line, 0, False)[0].map(ops.stop_gradient_op)
    # Equal elements share the gradient.
    is_median = line.equal(middle) | (~line.equal(line) & ~middle.equal(middle))
    count = is_median.cast(INT64).reduce("sum", [])
    return where(is_median, line, 0).reduce("sum", []) / count.cast(x.dtype) if x.floating else middle


@rule("cumsum", "cumprod")
@along_axis
def _cumulate(call: Call, x: Value, axis: int, *_: Any) -> Value:
    x = _wide(call, x.cast(call.dtype))
    fold = "sum" if call.name == "cumsum" else "product"
    return apply("cumulate", x.dtype if x.floating else INT64, x, axis=axis, fold=fold, wraps=True)


@rule("cummax", "cummin")
@along_axis
def _running_extreme(call: Call, x: Value, axis: int) -> list[Value]:
    fold, numbers = "maximum" if call.name == "cummax" else "minimum", x if x.floating else x.cast(INT64)
    best = apply("cumulate", numbers.dtype, numbers, axis=axis, fold=fold)
    own = where(numbers.equal(best) | ~numbers.equal(numbers), arange(0, x.dim(axis)).along(axis % x.rank, x), 0)
    places = apply("cumulate", INT64, own, axis=axis, fold="maximum")
    return [densely(x).gather_elements(places, axis), places]


def _weighs_values(node: Any) -> bool:
    """Whether a product reads it, perhaps by way of casts, views and dropout."""
    readers = list(node.users)
    for _ in range(5):
        if any(str(reader.target) in ("aten.matmul.default", "aten.bmm.default") for reader in readers):
            return True
        readers = [later for reader in readers for later in reader.users]
    return False


@rule("_softmax", "_safe_softmax", "_log_softmax")
@along_axis
def _softmax(call: Call, x: Value, axis: int, *_: Any) -> Value:
    y = _wide(call, x).map(ops.log_softmax_op if call.name == "_log_softmax" else ops.softmax_op, axis=axis)
    is_masked = any(
        str(node.target) == "aten.where.self" for node in [call.sources[0], *call.sources[0].all_input_nodes]
    )
    if call.name == "_safe_softmax" or not is_masked or _weighs_values(call.node):
        return y
    # A mask may hide a whole row. The runtime then gives zeros, which only attention keeps.
    return where(x.reduce("max", [axis], 1).equal(-math.inf), y.like(math.nan), y)


@rule("mm.default", "bmm.default", "matmul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    # An outer product needs no sum. So `amp` does not round it either, which the angles of rotary positions rely on.
    if min(a.rank, b.rank) > 1 and (a.sizes or [])[-1] == 1:
        return a * b
    if a.floating:
        return a @ b
    left, right = a.unsqueeze([-1]), b.unsqueeze([-1]) if b.rank == 1 else b.unsqueeze([-3]) if a.rank > 1 else b
    return (left * right).reduce("sum", [-2]).reshape(call.shape)


@rule("addmm.default", "baddbmm.default")
def _add_product(call: Call, x: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    def times(term: Value, factor: Operand) -> Value:
        return term if not isinstance(factor, Value) and factor == 1 else term * as_value(factor, term.dtype)

    product = times(matmul(call, a, b), alpha)
    return product if not isinstance(beta, Value) and beta == 0 else product + times(x, beta)


@rule("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.floating and x.rank > 1 and weight.rank == 2 and bias and bias.sizes == (weight.sizes or [])[:1]:
        return x.map(ops.linear_op, weight, bias, trans_B=True)
    turned = weight.transpose(None)
    turned.declared = (weight.sizes or [])[::-1]
    y = matmul(call, x, turned)
    return y + bias if bias else y


@rule("searchsorted")
def _search(
    call: Call, ordered: Value, sought: Operand, int32: bool, right: bool, side: str | None, sorter: Any
) -> Value:
    """It counts the elements that come first, in whatever order they are."""
    if not isinstance(sought, Value):
        sought = as_value(sought, ordered.dtype if isinstance(sought, int) else FLOAT64)
    x, bounds = sought.unsqueeze([-1]), ordered.unsqueeze([-2]) if ordered.rank > 1 else ordered
    return (~(bounds > x if right or side == "right" else bounds >= x)).cast(INT64).reduce("sum", [-1])


rule("bucketize")(lambda call, x, bounds, int32, right: _search(call, bounds, x, int32, right, None, None))
