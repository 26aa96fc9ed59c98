"""Norms and GELU that are written out, as in transformers, or by exporters for opsets that have no operator for them.

One operator takes fewer passes over memory than its parts, and is sooner planned. The parts stay for whatever else
reads them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .. import ops
from .values import Operand, Value

# A name, which stands for the same value wherever it recurs; a number; an operator with the patterns of its inputs; or
# a list of alternatives.
_Pattern: TypeAlias = str | float | tuple[Any, ...] | list[Any]
_Names: TypeAlias = dict[str, Any]

ROW_MEAN = "the mean over the last axis, which stays"


def _number(value: Operand) -> float | None:
    if not isinstance(value, Value):
        return value
    return float(value.array) if value.array is not None and value.array.ndim == 0 else None


def _match(pattern: _Pattern, value: Operand, names: _Names) -> _Names | None:
    if isinstance(pattern, str):
        return names | {pattern: value} if names.get(pattern, value) is value else None
    if isinstance(pattern, float):
        held = float(value.dtype.type(pattern)) if isinstance(value, Value) and value.dtype.kind == "f" else pattern
        return names if _number(value) == held else None
    if isinstance(pattern, list):
        return next((first for each in pattern if (first := _match(each, value, names)) is not None), None)
    operator, *operands = pattern
    if not isinstance(value, Value) or value.made_by != operator:
        return None
    for inputs in [value.operands, value.operands[::-1]] if operator in ("Add", "Mul") else [value.operands]:
        found: _Names | None = names
        for operand, given in zip(operands, inputs, strict=False):
            found = None if found is None or given is None else _match(operand, given, found)
        if found is not None:
            return found
    return None


def _normalised(x: _Pattern) -> _Pattern:
    """`x` over its root mean square, times a scale."""
    square = ("Add", (ROW_MEAN, [("Pow", x, 2.0), ("Mul", x, x)]), "eps")
    root = ("Sqrt", square)
    return "Mul", [("Div", x, root), ("Mul", x, [("Div", 1.0, root), ("Reciprocal", root), ("Rsqrt", square)])], "scale"


def _norm(function: Callable[..., Any]) -> Callable[..., Value | None]:
    def make(x: Value, eps: Operand, **factors: Any) -> Value | None:
        width, number = (x.sizes or [None])[-1], _number(eps)
        fit = all(isinstance(f, Value) and f.sizes == [width] and f.dtype == x.dtype for f in factors.values())
        if not width or not number or not 0 < number < math.inf or not fit:
            return None
        return x.map(function, *(factors[name] for name in ("scale", "bias") if name in factors), number)

    return make


def _halved_product(gate: _Pattern) -> _Pattern:
    return [("Mul", ("Mul", "x", gate), 0.5), ("Mul", ("Mul", "x", 0.5), gate), ("Mul", "x", ("Mul", gate, 0.5))]


_ERF_GATE = ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1.0)
_CUBIC = ("Add", "x", ("Mul", ("Pow", "x", 3.0), 0.044715))
_TANH_GATE = ("Add", ("Tanh", ("Mul", _CUBIC, math.sqrt(2 / math.pi))), 1.0)
_FORMULAS: list[tuple[_Pattern, Callable[..., Value | None]]] = [
    (("Add", _normalised(("Sub", "x", (ROW_MEAN, "x"))), "bias"), _norm(ops.layer_normalization_op)),
    (_normalised("x"), _norm(ops.rms_normalization_op)),
    (_halved_product(_ERF_GATE), lambda x: x.map(ops.gelu_op)),
    (_halved_product(_TANH_GATE), lambda x: x.map(ops.gelu_op, approximate=True)),
]


def recognise(value: Value, operator: str, operands: Sequence[Operand | None]) -> None:
    """Notes how `value` was made, by ONNX's name. If that completes a formula, it gets the node of one operator."""
    if value.made_by or value.dtype.kind != "f" or value.dtype.itemsize < 4 or any(value is x for x in operands):
        return
    value.made_by, value.operands = operator, operands
    for pattern, make in _FORMULAS:
        if (names := _match(pattern, value, {})) is not None and (whole := make(**names)) is not None:
            value.op = whole.op
            return
