"""Operators that treat each element alike. Operands broadcast as NumPy's do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments import Number, is_number, number, scalar
from ..arrays._tensors import to_dtype
from ..graph._node import (
    Ctx,
    Op,
    Operand,
    apply,
    apply_binary,
    beside,
    constant,
    node_or_number,
    nodes_of,
)

__all__ = [
    "abs_op",
    "add_op",
    "addbyconst_op",
    "cast_op",
    "clamp_op",
    "const_pow_op",
    "cos_op",
    "div_const_op",
    "div_op",
    "erf_op",
    "exp_op",
    "fast_gelu_gradient_op",
    "fast_gelu_op",
    "floor_div_op",
    "floor_op",
    "gelu_gradient_op",
    "gelu_op",
    "leaky_relu_gradient_op",
    "leaky_relu_op",
    "log_op",
    "minus_byconst_op",
    "minus_op",
    "mod_op",
    "mul_byconst_op",
    "mul_op",
    "oneslike_op",
    "opposite_op",
    "pow_elementwise_op",
    "pow_op",
    "power_op",
    "reciprocal_op",
    "relu_gradient_op",
    "relu_op",
    "round_op",
    "rsqrt_op",
    "sigmoid_op",
    "sign_op",
    "silu_op",
    "sin_op",
    "sqrt_op",
    "square_op",
    "stop_gradient_op",
    "sum_op",
    "tanh_op",
    "where_op",
    "zeroslike_op",
]


def add_op(node_A: Operand, node_B: Operand, ctx: Ctx = None) -> Op:
    """A + B."""
    return apply_binary("add", ctx, node_A, node_B)


def minus_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a - b."""
    return apply_binary("sub", ctx, a, b)


def mul_op(node_A: Operand, node_B: Operand, ctx: Ctx = None) -> Op:
    """A * B."""
    return apply_binary("mul", ctx, node_A, node_B)


def div_op(node_A: Operand, node_B: Operand, ctx: Ctx = None) -> Op:
    """A / B."""
    return apply_binary("div", ctx, node_A, node_B)


def floor_div_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a // b, rounded down as in NumPy. Integers stay exact integers. Its gradient is zero."""
    return apply_binary("floor_div", ctx, a, b)


def mod_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a % b, with the sign of b as in NumPy. Integers stay exact integers."""
    return apply_binary("mod", ctx, a, b)


def pow_elementwise_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a ** b."""
    return apply_binary("pow", ctx, a, b)


def sum_op(node_list: Sequence[Op], ctx: Ctx = None) -> Op:
    """The elementwise sum of the nodes."""
    return apply("sum", ctx, nodes_of(node_list, "node_list"))


def addbyconst_op(node: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x + c."""
    return apply_binary("add", ctx, node, scalar(const_val, "const_val"))


def minus_byconst_op(node: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """c - x."""
    return apply_binary("sub", ctx, scalar(const_val, "const_val"), node)


def mul_byconst_op(node_A: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x * c."""
    return apply_binary("mul", ctx, node_A, scalar(const_val, "const_val"))


def div_const_op(const_val: Number, node_A: Op, ctx: Ctx = None) -> Op:
    """c / x."""
    return apply_binary("div", ctx, scalar(const_val, "const_val"), node_A)


def pow_op(x: Op, eps: Number, ctx: Ctx = None) -> Op:
    """x ** eps."""
    return apply_binary("pow", ctx, x, scalar(eps, "eps"))


def power_op(x: Op, p: Number, ctx: Ctx = None) -> Op:
    """x ** p."""
    return apply_binary("pow", ctx, x, scalar(p, "p"))


def const_pow_op(x: Op, val: Number, ctx: Ctx = None) -> Op:
    """val ** x."""
    return apply_binary("pow", ctx, scalar(val, "val"), x)


def clamp_op(
    x: Op,
    min_mat: Op | None = None,
    max_mat: Op | None = None,
    min: Number | None = None,
    max: Number | None = None,
    ctx: Ctx = None,
) -> Op:
    """x, kept within bounds. Each is a node or a number, and one may be absent. On a bound, x gets the gradient."""
    bounds = {
        "low": node_or_number(min_mat, "min_mat", min, "min"),
        "high": node_or_number(max_mat, "max_mat", max, "max"),
    }
    nodes = {name: bound for name, bound in bounds.items() if isinstance(bound, Op)}
    attributes = {name: bound for name, bound in bounds.items() if name not in nodes}
    return apply("clamp", ctx, [x, *nodes.values()], **attributes, **{f"{name}_is_node": True for name in nodes})


def opposite_op(node: Op, ctx: Ctx = None) -> Op:
    """-x."""
    return apply("opposite", ctx, [node])


def abs_op(node: Op, ctx: Ctx = None) -> Op:
    """|x|. Its gradient at 0 is 0."""
    return apply("abs", ctx, [node])


def sign_op(node: Op, ctx: Ctx = None) -> Op:
    """-1, 0 or 1. It has no gradient."""
    return apply("sign", ctx, [node])


def floor_op(node: Op, ctx: Ctx = None) -> Op:
    """x, rounded down. Its gradient is zero."""
    return apply("floor", ctx, [node])


def round_op(node: Op, ctx: Ctx = None) -> Op:
    """The nearest integer, and in a tie the even one. Its gradient is zero."""
    return apply("round", ctx, [node])


def square_op(node: Op, ctx: Ctx = None) -> Op:
    """x * x."""
    return apply("square", ctx, [node])


def reciprocal_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / x."""
    return apply("reciprocal", ctx, [node])


def sqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """The square root."""
    return apply("sqrt", ctx, [node])


def rsqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / sqrt(x)."""
    return apply("rsqrt", ctx, [node])


def exp_op(node: Op, ctx: Ctx = None) -> Op:
    """e ** x."""
    return apply("exp", ctx, [node])


def log_op(x: Op, eps: Number = 0, ctx: Ctx = None) -> Op:
    """The logarithm. That of a softmax, a sigmoid or 1 minus a sigmoid is computed from the logits.

    With an `eps` above 0 it is ln max(x, eps), whose gradient is zero below eps.
    """
    return apply("log", ctx, [x], eps=number(eps, "eps"))


def sin_op(node: Op, ctx: Ctx = None) -> Op:
    """The sine."""
    return apply("sin", ctx, [node])


def cos_op(node: Op, ctx: Ctx = None) -> Op:
    """The cosine."""
    return apply("cos", ctx, [node])


def erf_op(node: Op, ctx: Ctx = None) -> Op:
    """The error function."""
    return apply("erf", ctx, [node])


def sigmoid_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / (1 + exp(-x))."""
    return apply("sigmoid", ctx, [node])


def tanh_op(node: Op, ctx: Ctx = None) -> Op:
    """The hyperbolic tangent."""
    return apply("tanh", ctx, [node])


def oneslike_op(node: Op, ctx: Ctx = None) -> Op:
    """Ones in the shape of `node`, which gets no gradient."""
    return apply("oneslike", ctx, [node])


def zeroslike_op(node: Op, ctx: Ctx = None) -> Op:
    """Zeros in the shape of `node`, whose gradient is zero."""
    return apply("zeroslike", ctx, [node])


def relu_op(node: Op, ctx: Ctx = None) -> Op:
    """max(x, 0). Its gradient at 0 is 0."""
    return apply("relu", ctx, [node])


def relu_gradient_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """The gradient B where the input A is positive, else 0."""
    return apply("relu_gradient", ctx, [node_A, node_B])


def leaky_relu_op(node: Op, alpha: Number, ctx: Ctx = None) -> Op:
    """alpha * x where x is negative, else x."""
    return apply("leaky_relu", ctx, [node], alpha=number(alpha, "alpha"))


def leaky_relu_gradient_op(node_A: Op, node_B: Op, alpha: Number, ctx: Ctx = None) -> Op:
    """alpha times the gradient B where the input A is negative, else B."""
    return apply("leaky_relu_gradient", ctx, [node_A, node_B], alpha=number(alpha, "alpha"))


def silu_op(node: Op, ctx: Ctx = None) -> Op:
    """x * sigmoid(x)."""
    return apply("silu", ctx, [node])


def gelu_op(node: Op, ctx: Ctx = None, approximate: bool = False) -> Op:
    """x times the normal distribution function, or with `approximate`, times that function's tanh form."""
    return apply("gelu", ctx, [node], approximate=bool(approximate))


def gelu_gradient_op(x: Op, g: Op, ctx: Ctx = None, approximate: bool = False) -> Op:
    """The gradient g times the slope of `gelu_op` at x."""
    return apply("gelu_gradient", ctx, [x, g], approximate=bool(approximate))


def fast_gelu_op(node: Op, ctx: Ctx = None) -> Op:
    """x * sigmoid(1.702 * x)."""
    return apply("fast_gelu", ctx, [node])


def fast_gelu_gradient_op(x: Op, g: Op, ctx: Ctx = None) -> Op:
    """The gradient g times the slope of `fast_gelu_op` at x."""
    return apply("fast_gelu_gradient", ctx, [x, g])


def where_op(cond: Op, node_A: Operand, node_B: Operand, ctx: Ctx = None) -> Op:
    """A where `cond` is not zero, else B. Each may be a number or an array. `cond` gets no gradient."""
    if not isinstance(node_A, Op) and not isinstance(node_B, Op):
        first = np.asarray(node_A)
        node_A = constant(first.astype(np.float32) if first.dtype.kind == "f" else first, ctx)
    if isinstance(node_A, Op) and is_number(node_B):
        return apply("where_const", ctx, [cond, node_A], value=scalar(node_B, "node_B"))
    if isinstance(node_B, Op) and is_number(node_A):
        return apply("where_const", ctx, [apply_binary("equal", ctx, cond, 0), node_B], value=scalar(node_A, "node_A"))
    return apply("where", ctx, [cond, beside(node_A, node_B, ctx), beside(node_B, node_A, ctx)])


def cast_op(node: Op, dtype: Any, ctx: Ctx = None) -> Op:
    """x in another dtype. On their way to integers, floats truncate and saturate, and the gradient ends."""
    return apply("cast", ctx, [node], dtype=to_dtype(dtype))


def stop_gradient_op(node: Op, ctx: Ctx = None) -> Op:
    """x, through which no gradient passes."""
    return apply("stop_gradient", ctx, [node])
