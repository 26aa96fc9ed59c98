"""The functions that the runtime has no operator for, from those that it has."""

import math
from collections.abc import Callable

import numpy as np

from .. import ops
from .dtypes import FLOAT64, INT64
from .values import Value, apply, where


def in_double(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x.cast(FLOAT64)).cast(x.dtype)


def log1p(x: Value) -> Value:
    # The second term gives back what rounding the sum has lost.
    total = x + 1
    return where(abs(x) < 0.5, total.log() + (x - (total - 1)) / total, total.log())


def expm1(x: Value) -> Value:
    half = (x.minimum(1) / 2).map(ops.tanh_op)
    return where(x < 0.5, half * 2 / (1 - half), x.exp() - 1)


def atan(x: Value) -> Value:
    """Newton's method for sin(y) = t cos(y), which converges cubically for t, the tangent of half the angle."""
    x = x.maximum(-1e150).minimum(1e150)
    angle = tangent = x / (1 + (1 + x * x).sqrt())
    for _ in range(4):
        sine, cosine = angle.map(ops.sin_op), angle.map(ops.cos_op)
        angle = angle - (sine - tangent * cosine) / (cosine + tangent * sine)
    return angle * 2


def _asinh(x: Value) -> Value:
    sign = where(x < 0, x.like(-1), 1)
    size = x * sign
    small = size.minimum(1e150)
    near = log1p(small + small * small / (1 + (1 + small * small).sqrt()))
    return where(size < 1e9, near, size.maximum(1).log() + math.log(2)) * sign


def softplus(x: Value) -> Value:
    return where(x > 40, x, log1p(x.minimum(50).exp()))


def first_extreme(x: Value, axis: int, largest: bool) -> Value:
    """Its place along `axis`, which stays."""
    return apply("argmax" if largest else "argmin", np.dtype("int32"), x, axes=[axis], keepdims=True).cast(INT64)


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "log1p": in_double(log1p),
    "expm1": in_double(expm1),
    "softplus": in_double(softplus),
    "tan": in_double(lambda x: x.map(ops.sin_op) / x.map(ops.cos_op)),
    "atan": in_double(atan),
    "asin": in_double(lambda x: atan(x / ((1 - x) * (1 + x)).sqrt())),
    "acos": in_double(lambda x: atan(((1 - x) / (1 + x)).sqrt()) * 2),
    "sinh": in_double(lambda x: (expm1(x) - expm1(-x)) / 2),
    "cosh": in_double(lambda x: (x.exp() + (-x).exp()) / 2),
    "asinh": in_double(_asinh),
    "acosh": in_double(lambda x: _asinh((x - 1).sqrt() * (x + 1).sqrt())),
    "atanh": in_double(lambda x: (log1p(x) - log1p(-x)) / 2),
}
