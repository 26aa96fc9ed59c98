"""Operators that treat each element alike. Operands broadcast as NumPy's do."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._arguments import Number, number
from ..arrays._tensors import to_dtype
from ..graph._node import (
    Ctx,
    Op,
    Operand,
    build,
    build_binary,
    handle_of,
    handles_of,
    node_or_number,
    nodes_of,
    site_for,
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


def add_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A + B."""
    return build_binary(_core.add_op, ctx, node_A, node_B)


def minus_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a - b."""
    return build_binary(_core.minus_op, ctx, a, b)


def mul_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A * B."""
    return build_binary(_core.mul_op, ctx, node_A, node_B)


def div_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A / B."""
    return build_binary(_core.div_op, ctx, node_A, node_B)


def floor_div_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a // b, rounded down as in NumPy. Integers stay exact integers. Its gradient is zero."""
    return build_binary(_core.floor_div_op, ctx, a, b)


def mod_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a % b, with the sign of b as in NumPy. Integers stay exact integers."""
    return build_binary(_core.mod_op, ctx, a, b)


def pow_elementwise_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a ** b."""
    return build_binary(_core.pow_elementwise_op, ctx, a, b)


def sum_op(node_list: Sequence[Op], ctx: Ctx = None) -> Op:
    """The elementwise sum of the nodes."""
    nodes = nodes_of(node_list, "node_list")
    site, group = site_for(ctx)
    return Op(_core.sum_op(handles_of(nodes), site), nodes, group)


def addbyconst_op(node: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x + c."""
    return build_binary(_core.add_op, ctx, node, number(const_val, "const_val"))


def minus_byconst_op(node: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """c - x."""
    return build_binary(_core.minus_op, ctx, number(const_val, "const_val"), node)


def mul_byconst_op(node_A: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x * c."""
    return build_binary(_core.mul_op, ctx, node_A, number(const_val, "const_val"))


def div_const_op(const_val: Number, node_A: Op, ctx: Ctx = None) -> Op:
    """c / x."""
    return build_binary(_core.div_op, ctx, number(const_val, "const_val"), node_A)


def pow_op(x: Op, eps: Number, ctx: Ctx = None) -> Op:
    """x ** eps."""
    return build_binary(_core.pow_elementwise_op, ctx, x, number(eps, "eps"))


def power_op(x: Op, p: Number, ctx: Ctx = None) -> Op:
    """x ** p."""
    return build_binary(_core.pow_elementwise_op, ctx, x, number(p, "p"))


def const_pow_op(x: Op, val: Number, ctx: Ctx = None) -> Op:
    """val ** x."""
    return build_binary(_core.pow_elementwise_op, ctx, number(val, "val"), x)


def clamp_op(
    x: Op,
    min_mat: Op | None = None,
    max_mat: Op | None = None,
    min: Number | None = None,
    max: Number | None = None,
    ctx: Ctx = None,
) -> Op:
    """x, kept within bounds. Each is a node or a number, and one may be absent. On a bound, x gets the gradient."""
    low, high = node_or_number(min_mat, "min_mat", min, "min"), node_or_number(max_mat, "max_mat", max, "max")
    site, group = site_for(ctx)
    inputs = [node for node in (x, min_mat, max_mat) if node is not None]
    return Op(_core.clamp_op(handle_of(x, "x"), low, high, site), inputs, group)


def opposite_op(node: Op, ctx: Ctx = None) -> Op:
    """-x."""
    return build(_core.opposite_op, ctx, [node])


def abs_op(node: Op, ctx: Ctx = None) -> Op:
    """|x|. Its gradient at 0 is 0."""
    return build(_core.abs_op, ctx, [node])


def sign_op(node: Op, ctx: Ctx = None) -> Op:
    """-1, 0 or 1. It has no gradient."""
    return build(_core.sign_op, ctx, [node])


def floor_op(node: Op, ctx: Ctx = None) -> Op:
    """x, rounded down. Its gradient is zero."""
    return build(_core.floor_op, ctx, [node])


def round_op(node: Op, ctx: Ctx = None) -> Op:
    """The nearest integer, and in a tie the even one. Its gradient is zero."""
    return build(_core.round_op, ctx, [node])


def square_op(node: Op, ctx: Ctx = None) -> Op:
    """x * x."""
    return build(_core.square_op, ctx, [node])


def reciprocal_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / x."""
    return build(_core.reciprocal_op, ctx, [node])


def sqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """The square root."""
    return build(_core.sqrt_op, ctx, [node])


def rsqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / sqrt(x)."""
    return build(_core.rsqrt_op, ctx, [node])


def exp_op(node: Op, ctx: Ctx = None) -> Op:
    """e ** x."""
    return build(_core.exp_op, ctx, [node])


def log_op(x: Op, eps: Number = 1e-7, ctx: Ctx = None) -> Op:
    """ln max(x, eps). Below eps its gradient is zero."""
    return build(_core.log_op, ctx, [x], number(eps, "eps"))


def sin_op(node: Op, ctx: Ctx = None) -> Op:
    """The sine."""
    return build(_core.sin_op, ctx, [node])


def cos_op(node: Op, ctx: Ctx = None) -> Op:
    """The cosine."""
    return build(_core.cos_op, ctx, [node])


def erf_op(node: Op, ctx: Ctx = None) -> Op:
    """The error function."""
    return build(_core.erf_op, ctx, [node])


def sigmoid_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / (1 + exp(-x))."""
    return build(_core.sigmoid_op, ctx, [node])


def tanh_op(node: Op, ctx: Ctx = None) -> Op:
    """The hyperbolic tangent."""
    return build(_core.tanh_op, ctx, [node])


def oneslike_op(node: Op, ctx: Ctx = None) -> Op:
    """Ones in the shape of `node`, which gets no gradient."""
    return build(_core.oneslike_op, ctx, [node])


def zeroslike_op(node: Op, ctx: Ctx = None) -> Op:
    """Zeros in the shape of `node`, whose gradient is zero."""
    return build(_core.zeroslike_op, ctx, [node])


def relu_op(node: Op, ctx: Ctx = None) -> Op:
    """max(x, 0). Its gradient at 0 is 0."""
    return build(_core.relu_op, ctx, [node])


def relu_gradient_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """The gradient B where the input A is positive, else 0."""
    return build(_core.relu_gradient_op, ctx, [node_A, node_B])


def leaky_relu_op(node: Op, alpha: Number, ctx: Ctx = None) -> Op:
    """alpha * x where x is negative, else x."""
    return build(_core.leaky_relu_op, ctx, [node], number(alpha, "alpha"))


def leaky_relu_gradient_op(node_A: Op, node_B: Op, alpha: Number, ctx: Ctx = None) -> Op:
    """alpha times the gradient B where the input A is negative, else B."""
    return build(_core.leaky_relu_gradient_op, ctx, [node_A, node_B], number(alpha, "alpha"))


def silu_op(node: Op, ctx: Ctx = None) -> Op:
    """x * sigmoid(x)."""
    return build(_core.silu_op, ctx, [node])


def gelu_op(node: Op, ctx: Ctx = None, approximate: bool = False) -> Op:
    """x times the normal distribution function, or with `approximate`, times that function's tanh form."""
    return build(_core.gelu_op, ctx, [node], bool(approximate))


def gelu_gradient_op(x: Op, g: Op, ctx: Ctx = None, approximate: bool = False) -> Op:
    """The gradient g times the slope of `gelu_op` at x."""
    return build(_core.gelu_gradient_op, ctx, [x, g], bool(approximate))


def fast_gelu_op(node: Op, ctx: Ctx = None) -> Op:
    """x * sigmoid(1.702 * x)."""
    return build(_core.fast_gelu_op, ctx, [node])


def fast_gelu_gradient_op(x: Op, g: Op, ctx: Ctx = None) -> Op:
    """The gradient g times the slope of `fast_gelu_op` at x."""
    return build(_core.fast_gelu_gradient_op, ctx, [x, g])


def where_op(cond: Op, node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A where `cond` is not zero, else B. `cond` gets no gradient."""
    return build(_core.where_op, ctx, [cond, node_A, node_B])


def cast_op(node: Op, dtype: Any, ctx: Ctx = None) -> Op:
    """x in another dtype. On their way to integers, floats truncate and saturate, and the gradient ends."""
    return build(_core.cast_op, ctx, [node], to_dtype(dtype))


def stop_gradient_op(node: Op, ctx: Ctx = None) -> Op:
    """x, through which no gradient passes."""
    return build(_core.stop_gradient_op, ctx, [node])
