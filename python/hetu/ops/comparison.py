"""Comparisons give bools, which count as 1 or 0 in arithmetic, and have no gradient.

They are exact for integer nodes. Operands broadcast, and one may be a number.
"""

from .._arguments import Number, integer
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, Operand, apply_binary, node_or_number

__all__ = ["bool_op", "equal_op", "greater_equal_op", "greater_op", "less_equal_op", "less_op", "not_equal_op"]


def equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a == b."""
    return apply_binary("equal", ctx, a, b)


def not_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a != b."""
    return apply_binary("not_equal", ctx, a, b)


def greater_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a > b."""
    return apply_binary("greater", ctx, a, b)


def greater_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a >= b."""
    return apply_binary("greater_equal", ctx, a, b)


def less_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a < b."""
    return apply_binary("less", ctx, a, b)


def less_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a <= b."""
    return apply_binary("less_equal", ctx, a, b)


def bool_op(node: Op, input: Op | None = None, val: Number | None = None, cond: int = 0, ctx: Ctx = None) -> Op:
    """Compares with the node `input` or the number `val`: `cond` 0 to 4 is `== < > <= >=`. With neither, x > 0."""
    operators = "equal", "less", "greater", "less_equal", "greater_equal"
    if not 0 <= (which := integer(cond, "cond")) < len(operators):
        raise HetuValueError(f"cond is {which}, but must be from 0 to 4, for ==, <, >, <= or >=")
    other = node_or_number(input, "input", val, "val")
    return greater_op(node, 0, ctx) if other is None else apply_binary(operators[which], ctx, node, other)
