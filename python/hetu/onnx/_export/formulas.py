"""Operators as the primitives that the runtime lowers them to. So a new elementwise one needs no rule."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ..._frontend.dtypes import BOOL
from ..._frontend.errors import Refusal
from .builder import Tensor, numpy_dtype, where

_NAMESAKES = (
    "Neg",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Pow",
    "Sqrt",
    "Log",
    "Exp",
    "Sin",
    "Cos",
    "Erf",
    "Abs",
    "Floor",
    "Round",
)
_OPERATORS = {name: name for name in (*_NAMESAKES, "Sigmoid", "Tanh", "Relu")} | {"Maximum": "Max", "Minimum": "Min"}
_OPERATORS |= {name: f"Bitwise{name}" for name in ("And", "Or", "Xor")}


def _divide(a: Tensor, b: Tensor, floored: bool, wants_quotient: bool) -> Tensor:
    """Of integers. By zero it gives zero: in another runtime that, or the lowest integer by -1, may be a crash."""
    is_trivial = b.equal(0).op("Or", b.equal(-1))
    divisor = where(is_trivial, b.like(1), b)
    remainder = a.op("Mod", divisor) if floored else a - a / divisor * divisor
    if not wants_quotient:
        return remainder
    quotient = a / divisor - (remainder.equal(a - a / divisor * divisor).op("Not")).cast(a.dtype)
    return where(is_trivial, a * b, quotient)


def _weighted(weights: Tensor, terms: Tensor) -> Tensor:
    """A weight of zero adds nothing, even for an infinite term."""
    return where(weights.equal(0), terms.like(0), weights * terms)


def _log_probability(p: Tensor) -> Tensor:
    is_zero = p.equal(0)
    return where(is_zero, p.like(-100), where(is_zero, p.like(1), p).op("Log"))


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Rsqrt": lambda a: a.op("Sqrt").op("Reciprocal"),
    "Gate": lambda a, b: where(a > 0, b, 0),
    "Select": lambda a, b, c: where(a.cast(BOOL), b, c),
    "Less": lambda a, b: a < b,
    "LessEqual": lambda a, b: a.op("LessOrEqual", b, dtype=BOOL),
    "Equal": Tensor.equal,
    "Fmod": lambda a, b: a.op("Mod", b, fmod=1),
    "Bce": lambda a, b: -(b * _log_probability(a) + (1 - b) * _log_probability(1 - a)),
    "BceLogit": lambda a, b: _weighted(b, (-a).op("Softplus")) + _weighted(1 - b, a.op("Softplus")),
    **dict.fromkeys(["broadcast", "identity", "stop_gradient"], lambda a: a),
}
_OF_INTEGERS: dict[str, Callable[..., Tensor]] = {
    "Relu": lambda a: where(a > 0, a, 0),
    "Maximum": lambda a, b: where(a > b, a, b),
    "Minimum": lambda a, b: where(a < b, a, b),
    "Div": lambda a, b: _divide(a, b, False, True),
    "Fmod": lambda a, b: _divide(a, b, False, False),
    "FloorDiv": lambda a, b: _divide(a, b, True, True),
    "Mod": lambda a, b: _divide(a, b, True, False),
}


def primitive(name: str, *operands: Tensor) -> Tensor:
    """One that treats each element alike."""
    if formula := (not operands[0].floating and _OF_INTEGERS.get(name)) or _FORMULAS.get(name):
        return formula(*operands)
    if name not in _OPERATORS:
        raise Refusal(f"the function {name}")
    return operands[0].op(_OPERATORS[name], *operands[1:])


def _unit_axes(shape: Any) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 1]


def spelled_out(steps: Sequence[_core.FormulaStep] | None, inputs: Sequence[Tensor]) -> Tensor:
    # An input that is not read might give the result its shape.
    if steps is None or not set(range(len(inputs))) <= {operand for step in steps for operand in step.operands}:
        raise Refusal("these inputs")
    values = list(inputs)
    for step in steps:
        name, dtype, operands = step.primitive, numpy_dtype(step.dtype), [values[i] for i in step.operands]
        if name == "fill":
            result = inputs[0].builder.constant(step.arguments["value"], dtype)
        elif name == "copy":
            result = operands[0].saturated(dtype)
        elif name in ("sum", "max"):
            result = operands[0].reduce(f"Reduce{name.title()}", _unit_axes(step.arguments["to"]), True)
        elif name == "reshape":  # which only drops and adds axes, since it holds for all sizes
            result = operands[0].squeeze(_unit_axes(step.arguments["from"])).unsqueeze(_unit_axes(step.arguments["to"]))
        else:
            result = primitive(name, *operands)
        values.append(result.cast(dtype))
    return values[-1]
