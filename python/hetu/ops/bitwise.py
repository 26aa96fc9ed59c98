"""On integers these work bit by bit. On masks they are logical, and give bools.

A mask has bools, or floats of which any but 0 is true. Operands broadcast, and one may be a whole number.
There is no gradient.
"""

from ..graph._node import Ctx, Op, Operand, apply, apply_binary

__all__ = ["bitwise_and_op", "bitwise_not_op", "bitwise_or_op", "bitwise_xor_op"]


def bitwise_and_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a & b. Integers give int64."""
    return apply_binary("bitwise_and", ctx, a, b)


def bitwise_or_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a | b. Integers give int64."""
    return apply_binary("bitwise_or", ctx, a, b)


def bitwise_xor_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a ^ b. Integers give int64."""
    return apply_binary("bitwise_xor", ctx, a, b)


def bitwise_not_op(x: Op, ctx: Ctx = None) -> Op:
    """~x. Integers keep their dtype."""
    return apply("bitwise_not", ctx, [x])
