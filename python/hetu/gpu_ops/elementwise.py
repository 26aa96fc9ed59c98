"""Operators that treat each element alike. Operands broadcast as NumPy's do."""

from .. import _core
from .._arguments import Number, number
from .._node import Ctx, Op, build, build_binary

__all__ = [
    "add_op",
    "addbyconst_op",
    "div_const_op",
    "div_op",
    "leaky_relu_gradient_op",
    "leaky_relu_op",
    "mul_byconst_op",
    "mul_op",
    "oneslike_op",
    "opposite_op",
    "relu_gradient_op",
    "relu_op",
    "rsqrt_op",
    "sigmoid_op",
    "sqrt_op",
    "tanh_op",
    "where_op",
    "zeroslike_op",
]


def add_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A + B."""
    return build_binary(_core.add_op, ctx, node_A, node_B)


def mul_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A * B."""
    return build_binary(_core.mul_op, ctx, node_A, node_B)


def div_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A / B."""
    return build_binary(_core.div_op, ctx, node_A, node_B)


def addbyconst_op(node: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x + c."""
    return build_binary(_core.add_op, ctx, node, number(const_val, "const_val"))


def mul_byconst_op(node_A: Op, const_val: Number, ctx: Ctx = None) -> Op:
    """x * c."""
    return build_binary(_core.mul_op, ctx, node_A, number(const_val, "const_val"))


def div_const_op(const_val: Number, node_A: Op, ctx: Ctx = None) -> Op:
    """c / x."""
    return build_binary(_core.div_op, ctx, number(const_val, "const_val"), node_A)


def opposite_op(node: Op, ctx: Ctx = None) -> Op:
    """-x."""
    return build(_core.opposite_op, ctx, [node])


def sqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """The square root."""
    return build(_core.sqrt_op, ctx, [node])


def rsqrt_op(node: Op, ctx: Ctx = None) -> Op:
    """1 / sqrt(x)."""
    return build(_core.rsqrt_op, ctx, [node])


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


def where_op(cond: Op, node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A where `cond` is not zero, else B. `cond` gets no gradient."""
    return build(_core.where_op, ctx, [cond, node_A, node_B])
