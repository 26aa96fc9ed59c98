"""PyTorch's symbolic sizes as values that follow from the feeds' shapes, and what tracing has assumed of them."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch

from .. import ops
from .._frontend.dtypes import BOOL, FLOAT64, INT64
from .._frontend.errors import Refusal
from .._frontend.values import Operand, Value, constant, vector, where

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _chained(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *terms: functools.reduce(function, terms)


# By the names of sympy's and PyTorch's functions.
_OF_INTEGERS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    "Add": _chained(operator.add),
    "Mul": _chained(operator.mul),
    "Max": _chained(Value.maximum),
    "Min": _chained(Value.minimum),
    "And": _chained(operator.and_),
    "Or": _chained(operator.or_),
    "Not": operator.invert,
    "Abs": abs,
    "Identity": lambda x: x,
    "Where": where,
    "Equality": Value.equal,
    "Unequality": lambda a, b: ~a.equal(b),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}
_OF_FLOATS: dict[str, Callable[..., Value]] = {
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    **dict.fromkeys(["FloorToInt", "floor"], lambda x: x.floor().cast(INT64)),
    **dict.fromkeys(["CeilToInt", "ceiling"], lambda x: x.ceil().cast(INT64)),
    "ToFloat": lambda x: x,
    "TruncToInt": lambda x: x.cast(INT64),
    "TruncToFloat": lambda x: x.cast(INT64).cast(FLOAT64),
    "RoundToInt": lambda x: x.map(ops.round_op).cast(INT64),
    "OpaqueUnaryFn_sqrt": Value.sqrt,
    "OpaqueUnaryFn_log": Value.log,
}


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size)


def fixed_sizes(shape: Iterable[Any]) -> list[int | None]:
    """None for a size that is free."""
    return [size if isinstance(size, int) else _whole(size.node.expr) for size in shape]


def _whole(expression: Any) -> int | None:
    return int(expression) if expression.is_Integer else None


class Symbols:
    """The values of one graph's symbols, and of the expressions in them."""

    def __init__(self) -> None:
        self._bound: dict[Any, Value] = {}
        self._made: dict[Any, Value] = {}

    def knows(self, expression: Any) -> bool:
        return expression in self._bound or (not expression.is_Symbol and all(map(self.knows, expression.args)))

    def bind(self, expression: Any, size: Value) -> list[Any]:
        """Learns the one unknown symbol of a linear expression, and returns the symbols that it has learned."""
        unknown = list(expression.free_symbols - self._bound.keys())
        line = expression.as_poly(*unknown) if len(unknown) == 1 else None
        if line is None or line.degree() != 1 or not all(term.is_Integer for term in line.all_coeffs()):
            return []
        slope, offset = map(int, line.all_coeffs())
        self._bound[unknown[0]] = size if (slope, offset) == (1, 0) else (size - offset) // slope
        return unknown

    def assume(self, expression: Any, size: Value) -> None:
        """For an expression that may be all there is to know of its symbols."""
        if not self.bind(expression, size):
            self._bound[expression] = size

    def forget(self, symbols: Sequence[Any]) -> None:
        for symbol in symbols:
            del self._bound[symbol]
        self._made.clear()

    def number(self, size: Any) -> Operand:
        """A plain number where it is fixed."""
        expression = expression_of(size)
        if expression.free_symbols:
            return self.value(expression)
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return bool(expression)
        return int(expression) if expression.is_Integer else float(expression)

    def shape(self, sizes: Sequence[Any]) -> Value | list[int]:
        key = tuple(map(expression_of, sizes))
        if not any(expression.free_symbols for expression in key):
            return list(map(int, key))
        if key not in self._made:
            self._made[key] = vector([self.number(size) for size in sizes])  # type: ignore[misc]
        return self._made[key]

    def value(self, expression: Any) -> Value:
        if expression in self._bound:
            return self._bound[expression]
        if expression not in self._made:
            self._made[expression] = self._evaluate(expression)
        return self._made[expression]

    def _evaluate(self, expression: Any) -> Value:
        if expression.is_Symbol:
            raise Refusal("a size or a number that depends on data")
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return constant(bool(expression), BOOL)
        if expression.is_Number:
            return constant(int(expression)) if expression.is_Integer else constant(float(expression), FLOAT64)
        name, terms = type(expression).__name__, [self.value(term) for term in expression.args]
        if name not in _OF_INTEGERS and name not in _OF_FLOATS:
            raise Refusal(f"the size {expression}")
        is_inverse = name == "Pow" and expression.args[1].is_negative
        if name in _OF_FLOATS or is_inverse or any(term.floating for term in terms):
            terms = [term if term.dtype == BOOL else term.cast(FLOAT64) for term in terms]
        return (_OF_FLOATS | _OF_INTEGERS)[name](*terms)
