"""Norms and GELU that are written out, as exporters do for opsets that have no operator for them.

One operator takes fewer passes over memory than its parts, and is sooner planned. The parts stay for whatever else
reads them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ... import ops
from .rules import Node
from .values import Value

# A name, which stands for the same value wherever it recurs; a number; an operator with the patterns of its inputs; or
# a list of alternatives.
_Pattern: TypeAlias = str | float | tuple[Any, ...] | list[Any]
_Names: TypeAlias = dict[str, Value]

_ROW_MEAN = "the mean over the last axis, which stays"


def _number(value: Value) -> float | None:
    return float(value.array) if value.array is not None and value.array.ndim == 0 else None


def _match(pattern: _Pattern, value: Value, names: _Names) -> _Names | None:
    if isinstance(pattern, str):
        return names | {pattern: value} if names.get(pattern, value) is value else None
    if isinstance(pattern, float):
        held = float(value.dtype.type(pattern)) if value.floating else pattern
        return names if _number(value) == held else None
    if isinstance(pattern, list):
        return next((first for each in pattern if (first := _match(each, value, names)) is not None), None)
    operator, *operands = pattern
    if value.made_by != operator:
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
    root = ("Sqrt", ("Add", (_ROW_MEAN, [("Pow", x, 2.0), ("Mul", x, x)]), "eps"))
    return "Mul", [("Div", x, root), ("Mul", x, [("Div", 1.0, root), ("Reciprocal", root)])], "scale"


def _norm(function: Callable[..., Any]) -> Callable[..., Value | None]:
    def make(x: Value, eps: Value, **factors: Value) -> Value | None:
        width, number = (x.sizes or [None])[-1], _number(eps)
        if not width or not number or not 0 < number < math.inf or any(f.sizes != [width] for f in factors.values()):
            return None
        return x.map(function, *(factors[name] for name in ("scale", "bias") if name in factors), number)

    return make


_GATE = ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1.0)
_GELU = [("Mul", ("Mul", "x", _GATE), 0.5), ("Mul", ("Mul", "x", 0.5), _GATE), ("Mul", "x", ("Mul", _GATE, 0.5))]
_FORMULAS: list[tuple[_Pattern, Callable[..., Value | None]]] = [
    (("Add", _normalised(("Sub", "x", (_ROW_MEAN, "x"))), "bias"), _norm(ops.layer_normalization_op)),
    (_normalised("x"), _norm(ops.rms_normalization_op)),
    (_GELU, lambda x: x.map(ops.gelu_op)),
]


def _is_row_mean(node: Node, operands: Sequence[Value | None]) -> bool:
    if node.operator != "ReduceMean" or not node["keepdims"]:
        return False
    x, given = [*operands, None][:2]
    axes = node.get("axes") if given is None else None if given.array is None else given.array.tolist()
    return axes == [-1] or (x is not None and x.sizes is not None and axes == [x.rank - 1])


def recognise(value: Value, node: Node, operands: Sequence[Value | None]) -> None:
    """Notes how `value` was made. If that completes a formula, it gets the node of one operator instead."""
    if value.made_by or value.dtype.kind != "f" or value.dtype.itemsize < 4 or any(value is x for x in operands):
        return
    value.made_by, value.operands = _ROW_MEAN if _is_row_mean(node, operands) else node.operator, operands
    for pattern, make in _FORMULAS:
        if (names := _match(pattern, value, {})) is not None and (whole := make(**names)) is not None:
            value.op = whole.op
            return
