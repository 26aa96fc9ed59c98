"""Any elementwise operator, from the primitives that the runtime lowers it to. So a new one needs no rule."""

from collections.abc import Callable, Sequence

from ... import _core
from .._dtypes import BOOL
from .._errors import Refusal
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


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Rsqrt": lambda a: a.op("Sqrt").op("Reciprocal"),
    "Gate": lambda a, b: where(a > 0, b, 0),
    "Select": lambda a, b, c: where(a.cast(BOOL), b, c),
    "Less": lambda a, b: a < b,
    "LessEqual": lambda a, b: a.op("LessOrEqual", b, dtype=BOOL),
    "Equal": Tensor.equal,
    "Fmod": lambda a, b: a.op("Mod", b, fmod=1),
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
        elif formula := (not operands[0].floating and _OF_INTEGERS.get(name)) or _FORMULAS.get(name):
            result = formula(*operands)
        elif name in _OPERATORS:
            result = operands[0].op(_OPERATORS[name], *operands[1:])
        else:
            raise Refusal(f"the function {name}")
        values.append(result.cast(dtype))
    return values[-1]
