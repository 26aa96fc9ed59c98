"""Elementwise operators, reductions and products."""

import functools
import math
import operator
from collections.abc import Callable

from ... import ops
from ..._frontend.dtypes import FARTHEST, FLOAT32, FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.functions import FUNCTIONS, expm1, first_extreme, log1p
from ..._frontend.values import Sizes, Value, apply, arange, constant, where
from ...graph._node import Op
from .rules import Node, Rule, rule
from .types import dtype_for

_REDUCTIONS = {"ReduceSum": "sum", "ReduceProd": "mul", "ReduceMax": "max", "ReduceMin": "min", "ReduceMean": "mean"}


def _formula(*operators: str) -> Callable[[Rule], None]:
    """Enters a rule that sees half-width floats as float32."""

    def enter(function: Rule) -> None:
        @rule(*operators)
        def widening(node: Node, *inputs: Value | None) -> list[Value]:
            dtype = next((x.dtype for x in inputs if x and x.floating), FLOAT32)
            outputs = function(node, *(x and x.widened() for x in inputs))
            return [y.narrowed(dtype) for y in ([outputs] if isinstance(outputs, Value) else outputs)]

    return enter


def _plain(function: Callable[..., Value]) -> Rule:
    return lambda node, *inputs: function(*inputs)


def _classic(function: Callable[[Op], Op]) -> Callable[[Value], Value]:
    return lambda x: x.map(function) if x.floating else x.cast(FLOAT64).map(function).cast(x.dtype)


def _chained(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *inputs: functools.reduce(function, inputs)


def _exp(x: Value) -> Value:
    y = x.exp()
    y.exponent = x
    return y


_SIMPLE: dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Abs": operator.abs,
    "MatMul": operator.matmul,
    **dict.fromkeys(["And", "BitwiseAnd"], operator.and_),
    **dict.fromkeys(["Or", "BitwiseOr"], operator.or_),
    **dict.fromkeys(["Xor", "BitwiseXor"], operator.xor),
    **dict.fromkeys(["Not", "BitwiseNot"], operator.invert),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Equal": Value.equal,
    "Where": where,
    "Sum": _chained(operator.add),
    "Max": _chained(Value.maximum),
    "Min": _chained(Value.minimum),
    "Mean": lambda *inputs: _chained(operator.add)(*inputs) / len(inputs),
    "Exp": _exp,
    "Log": lambda x: x.logarithm() if x.logarithm else x.log(),
    "Sqrt": Value.sqrt,
    "Floor": Value.floor,
    "Ceil": Value.ceil,
    "Relu": lambda x: x.map(ops.relu_op) if x.floating else x.maximum(0),
    **{
        name: _classic(getattr(ops, f"{name.lower()}_op"))
        for name in ("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Round", "Sign", "Reciprocal")
    },
    "IsNaN": lambda x: ~x.equal(x),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Softsign": lambda x: x / (abs(x) + 1),
    **{name.capitalize(): function for name, function in FUNCTIONS.items()},
}
for _operator, _function in _SIMPLE.items():
    _formula(_operator)(_plain(_function))
rule("Identity")(_plain(lambda x: x))


@rule("Cast", "CastLike")
def _cast(node: Node, x: Value, like: Value | None = None) -> Value:
    node.ignore("saturate", "round_mode")  # of 8-bit floats
    return x.cast(like.dtype if like else dtype_for(node["to"]))


@_formula("Pow")
def _power(node: Node, x: Value, exponent: Value) -> Value:
    if x.floating and exponent.array is not None and exponent.array.ndim == 0:
        return x ** float(exponent.array)
    if not x.floating and not exponent.floating:
        return x**exponent
    return x**exponent if x.dtype == exponent.dtype else (x.cast(FLOAT64) ** exponent.cast(FLOAT64)).cast(x.dtype)


@_formula("Mod")
def _modulo(node: Node, a: Value, b: Value) -> Value:
    return a.combine("fmod" if node.choice("fmod", [0, 1]) else "mod", b)


@_formula("BitShift")
def _shift(node: Node, x: Value, count: Value) -> Value:
    left = node.choice("direction", ["LEFT", "RIGHT"]) == "LEFT"
    return x.combine("shift_left" if left else "shift_right", count)


@_formula("IsInf")
def _is_infinite(node: Node, x: Value) -> Value:
    above = x.equal(math.inf if node["detect_positive"] else math.nan)
    return above | x.equal(-math.inf if node["detect_negative"] else math.nan)


@_formula("Clip")
def _clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if node.version < 11:
        low, high = x.like(node["min"]), x.like(node["max"])
    if low:
        x = x.map(ops.clamp_op, low) if x.floating else x.maximum(low)
    if high:
        x = x.map(ops.clamp_op, None, high) if x.floating else x.minimum(high)
    return x


@_formula("LeakyRelu")
def _leaky_relu(node: Node, x: Value) -> Value:
    return x.map(ops.leaky_relu_op, node["alpha"])


@_formula("Elu", "Selu", "Celu")
def _elu(node: Node, x: Value) -> Value:
    alpha, negative = node["alpha"], x.map(ops.clamp_op, max=0)
    y = where(x > 0, x, expm1(negative / alpha if node.operator == "Celu" else negative) * alpha)
    return y * node.number("gamma", 1)


@_formula("HardSigmoid")
def _hard_sigmoid(node: Node, x: Value) -> Value:
    return (x * node.number("alpha") + node.number("beta")).map(ops.clamp_op, min=0, max=1)


@_formula("Gelu")
def _gelu(node: Node, x: Value) -> Value:
    return x.map(ops.gelu_op, approximate=node.choice("approximate", ["none", "tanh"]) == "tanh")


@_formula("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Value) -> Value:
    axis, last = node["axis"], node["select_last_index"]
    searched = x.slice([-1], [-FARTHEST], [axis], [-1]) if last else x
    places = first_extreme(searched, axis, node.operator == "ArgMax")
    places = x.dim(axis) - 1 - places if last else places
    return places if node["keepdims"] else places.squeeze([axis])


@_formula("TopK")
def _top(node: Node, x: Value, count: Value | None = None) -> list[Value]:
    node.ignore("sorted")
    axis, count = node["axis"], count or constant([node["k"]])
    order = Value(ops.argsort_op(x.op, axis, bool(node.get("largest", 1))), INT64).slice([0], count, [axis])
    # A slice would quietly give fewer, where the axis is too short.
    order = order.swap(axis, -1)
    order = order.reshape([order.shape(0, -1), count]).swap(axis, -1)
    return [x.gather_elements(order, axis), order]


def _log_sum_exp(x: Value, axes: Sizes, noop: int = 0) -> tuple[Value, Value]:
    """As two terms, which keep the axes: the maximum, and a rest that keeps its digits even near 0."""
    peak = x.reduce("max", axes, 1, noop).map(ops.stop_gradient_op)
    shift = where(abs(peak) < math.inf, peak, 0)
    # The largest term, which is 1, stays out of the sum.
    ones = x.equal(shift).cast(x.dtype)
    others = ((x - shift).exp() - ones).reduce("sum", axes, 1, noop)
    return shift, log1p(others + (ones.reduce("sum", axes, 1, noop) - 1))


def _log_softmax(rows: Value) -> Value:
    # A row that is all -inf has the softmax zero.
    masked = rows.reduce("max", [-1], 1).equal(-math.inf)
    shown = where(masked, rows.like(0), rows)
    shift, rest = _log_sum_exp(shown, [-1])
    return where(masked, rows.like(-math.inf), shown - shift - rest)


@_formula("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node, x: Value) -> Value:
    def along_rows(rows: Value) -> Value:
        if node.operator != "Hardmax":
            return rows.map(ops.softmax_op) if node.operator == "Softmax" else _log_softmax(rows)
        return first_extreme(rows, -1, True).equal(arange(0, rows.dim(-1))).cast(x.dtype)

    axis = -1 if x.sizes is not None and node["axis"] == x.rank - 1 else node["axis"]
    if node.version < 13 and axis != -1:
        return along_rows(x.flatten(axis)).reshape(x.shape())
    return along_rows(x.swap(axis, -1)).swap(axis, -1)


@_formula(*_REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def _reduce(node: Node, x: Value, given_axes: Value | None = None) -> Value:
    axes, keepdims, noop = node.listed(given_axes, "axes"), node["keepdims"], node.get("noop_with_empty_axes", 0)

    def total(terms: Value) -> Value:
        return terms.reduce("sum", axes, keepdims, noop)

    def log_total(exponents: Value) -> Value:
        return total(operator.add(*_log_sum_exp(exponents, axes, noop)))

    if node.operator in _REDUCTIONS:
        y = x.reduce(_REDUCTIONS[node.operator], axes, keepdims, noop)
        if node.operator == "ReduceSum" and x.exponent:
            y.logarithm = functools.partial(log_total, x.exponent)
        return y
    if node.operator in ("ReduceL1", "ReduceSumSquare"):
        return total(abs(x) if node.operator == "ReduceL1" else x * x)
    real = x if x.floating else x.cast(FLOAT64)
    if node.operator == "ReduceL2":
        squares = total(real * real)
        zero = squares.equal(0)  # The root's gradient is infinite there, so it must not see those.
        return where(zero, squares.like(0), where(zero, squares.like(1), squares).sqrt()).cast(x.dtype)
    return (total(real).log() if node.operator == "ReduceLogSum" else log_total(real)).cast(x.dtype)


@_formula("CumSum", "CumProd")
def _scan(node: Node, x: Value, axis: Value) -> Value:
    wide = x if x.floating else x.cast(INT64)
    options = {"fold": "sum" if node.operator == "CumSum" else "product", "wraps": True}
    y = apply(
        "cumulate",
        wide.dtype,
        wide,
        axis=axis.reshape([]),
        exclusive=node["exclusive"],
        reverse=node["reverse"],
        **options,
    )
    return y.cast(x.dtype)


@_formula("Gemm")
def _gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    a = a.swap(-1, -2) if node["transA"] and (a.sizes is None or a.rank > 1) else a
    y, beta = a @ (b.swap(0, 1) if node["transB"] else b) * node.number("alpha"), node.number("beta")
    return y + c * beta if c and beta else y


@_formula("Einsum")
def _einsum(node: Node, first: Value, *others: Value) -> Value:
    require(first.floating or not others, "a product of integer matrices")
    y = ops.einsum_op(node["equation"], *(x.op for x in (first, *others)))
    return Value(y, first.dtype if first.floating else INT64).cast(first.dtype)
