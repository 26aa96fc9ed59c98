"""Operators that treat each element alike."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ... import ops
from ..._frontend.dtypes import BOOL, FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.formulas import recognise
from ..._frontend.functions import FUNCTIONS, atan, expm1, in_double
from ..._frontend.values import Operand, Value, where
from ...graph._node import Op
from .table import Call, arithmetic_dtype, as_value, dtype_for, rule

Formula = Callable[..., Value]


def _enter(name: str, formula: Formula, operands: int) -> None:
    """Its first `operands` arguments arrive in the dtype of the arithmetic, and the very first as a tensor."""

    @rule(name)
    def promoting(call: Call, first: Operand, *arguments: Any) -> Value:
        dtype = arithmetic_dtype(call.dtype)
        others = [each.cast(dtype) if isinstance(each, Value) else each for each in arguments[: operands - 1]]
        x = as_value(first, dtype)
        y = formula(x, *others, *arguments[operands - 1 :])
        if name not in ("add", "sub", "div") or arguments[1:] in [(), (1,) if name != "div" else (None,)]:
            recognise(y, name.capitalize(), [x, *others])
        return y


def _of_floats(function: Callable[[Op], Op]) -> Formula:
    """For roundings, which leave integers as they are."""
    return lambda x: x.map(function) if x.floating else x


def _scaled(x: Operand, factor: Operand = 1) -> Operand:
    if isinstance(factor, Value):
        return factor.cast(x.dtype) * x if isinstance(x, Value) else factor * x
    return x if factor == 1 else x * factor


def _truncated(x: Value) -> Value:
    return where(x < 0, x.ceil(), x.floor()) if x.floating else x


def _divide(a: Value, b: Operand, rounding: str | None = None) -> Value:
    return a // b if rounding == "floor" else _truncated(a / b) if rounding else a / b


def _power(x: Value, exponent: Operand) -> Value:
    if x.floating or not isinstance(exponent, Value):
        return x**exponent
    # A negative power of an integer is truncated.
    return where(exponent < 0, where(abs(x).equal(1), x ** (exponent % 2), 0), x ** exponent.maximum(0))


def _clamp(x: Value, low: Operand | None, high: Operand | None) -> Value:
    if not x.floating:
        x = x if low is None else x.maximum(low)
        return x if high is None else x.minimum(high)
    return x.map(ops.clamp_op, **{_bound(name, bound): _node(bound) for name, bound in (("min", low), ("max", high))})


def _bound(name: str, bound: Operand | None) -> str:
    return f"{name}_mat" if isinstance(bound, Value) else name


def _node(operand: Operand | None) -> Any:
    return operand.op if isinstance(operand, Value) else operand


def _round(x: Value, decimals: int = 0) -> Value:
    return (x * 10.0**decimals).map(ops.round_op) / 10.0**decimals if decimals else _of_floats(ops.round_op)(x)


def _has_sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.floating else x < 0


def _copy_sign(x: Value, other: Operand) -> Value:
    return where(_has_sign_bit(x.like(other)), -abs(x), abs(x))


def _angle(y: Value, x: Value) -> Value:
    """The arc tangent of the smaller over the larger, which has a gradient on the axes too."""
    steep = abs(y) > abs(x)
    smaller, larger = where(steep, x, y), where(steep, y, x)
    corner = abs(smaller).equal(math.inf)
    ratio = where(corner, smaller.map(ops.sign_op), smaller) / where(
        corner | larger.equal(0), _copy_sign(x.like(1), larger), larger
    )
    turn = _copy_sign(y.like(math.pi), y)
    return where(steep, turn / 2 - atan(ratio), atan(ratio) + where(_has_sign_bit(x), turn, 0))


def _shift(side: str) -> Formula:
    return lambda a, b: a.combine(f"shift_{side}", b)


def _elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return where(x > 0, x, expm1(x.map(ops.clamp_op, max=0) * input_scale) * alpha) * scale


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    return where(x * beta > threshold, x, FUNCTIONS["softplus"](x * beta) / beta)


_UNARY: dict[str, Formula] = {
    **FUNCTIONS,
    **{
        name: operator.methodcaller("map", getattr(ops, f"{name}_op"))
        for name in ("sigmoid", "silu", "tanh", "erf", "sin", "cos", "exp", "sqrt", "rsqrt", "reciprocal")
    },
    "log": Value.log,
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "exp2": lambda x: x.like(2) ** x,
    "erfc": in_double(lambda x: 1 - x.map(ops.erf_op)),
    "neg": operator.neg,
    "abs": operator.abs,
    "sign": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "floor": _of_floats(ops.floor_op),
    "ceil": lambda x: x.ceil() if x.floating else x,
    "trunc": _truncated,
    "round": _round,
    "bitwise_not": operator.invert,
    "relu": lambda x: x.map(ops.relu_op) if x.floating else x.maximum(0),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "hardtanh": lambda x, low, high: where(x <= low, x.like(low), where(x >= high, x.like(high), x)),
    "gelu": lambda x, approximate: x.map(ops.gelu_op, approximate=approximate == "tanh"),
    "elu": _elu,
    "softplus": _softplus,
}
_BINARY: dict[str, Formula] = {
    "add": lambda a, *term: a + _scaled(*term),
    "sub": lambda a, *term: a - _scaled(*term),
    "mul": operator.mul,
    "div": _divide,
    "pow": _power,
    "remainder": operator.mod,
    "fmod": lambda a, b: a.combine("fmod", b),
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "fmax": lambda a, b: where((a >= b) | ~b.equal(b), a, b),
    "fmin": lambda a, b: where((a <= b) | ~b.equal(b), a, b),
    "atan2": lambda y, x: _angle(y.cast(FLOAT64), x.cast(FLOAT64)),
    "hypot": lambda a, b: (a.cast(FLOAT64) ** 2 + b.cast(FLOAT64) ** 2).sqrt(),
    "copysign": _copy_sign,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": _shift("left"),
    "__lshift__": _shift("left"),
    "bitwise_right_shift": _shift("right"),
    "__rshift__": _shift("right"),
}
for _count, _formulas in enumerate([_UNARY, _BINARY, {"clamp": _clamp}], 1):
    for _name, _formula in _formulas.items():
        _enter(_name, _formula, _count)

_COMPARISONS: dict[str, Formula] = {"eq": Value.equal, "ne": lambda a, b: ~a.equal(b)}
_COMPARISONS |= {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}


def _stand_in(fake: Any) -> Any:
    """What PyTorch's promotion of dtypes looks at."""
    if isinstance(fake, torch.Tensor):
        return torch.empty([1][: fake.ndim], dtype=fake.dtype, device="meta")
    return 1.0 if isinstance(fake, float | torch.SymFloat) else 1


@rule(*_COMPARISONS)
def _compare(call: Call, a: Value, b: Operand) -> Value:
    dtype = dtype_for(torch.result_type(_stand_in(call.fake(0)), _stand_in(call.fake(1))))
    exact = not isinstance(b, Value) and arithmetic_dtype(dtype) == dtype
    return _COMPARISONS[call.name](a.cast(dtype), b if exact else as_value(b, dtype))


@rule("logical_and", "logical_or", "logical_xor")
def _logical(call: Call, a: Value, b: Value) -> Value:
    return _BINARY[call.name.replace("logical", "bitwise")](a.cast(BOOL), b.cast(BOOL))


rule("logical_not")(lambda call, x: x.equal(0))
rule("isnan")(lambda call, x: ~x.equal(x))
rule("isinf")(lambda call, x: abs(x).equal(math.inf) if x.floating else ~x.equal(x))
rule("signbit")(lambda call, x: _has_sign_bit(x))


@rule("where.self")
def _where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    return where(condition, a.cast(call.dtype), b.cast(call.dtype))


@rule("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    if x.floating and value == -math.inf and all("softmax" in str(reader.target) for reader in call.node.users):
        return x + where(mask, x.like(value), 0)  # the form in which attention is recognised
    if x.floating and not isinstance(value, Value):
        return x.map(ops.masked_fill_op, mask, value)
    return where(mask, as_value(value, x.dtype), x)


@rule("_to_copy", "prims.convert_element_type")
def _convert(call: Call, x: Value, *_: Any) -> Value:
    require(call.result.layout == torch.strided, "a sparse result")
    # A float reaches a narrow integer by way of int64, whose high bits are dropped.
    return x.cast(INT64) if x.floating and call.dtype.kind in "iu" else x
