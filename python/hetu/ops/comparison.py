"""Comparisons give 1 or 0 in the operands' floating dtype, or in float32, and have no gradient.

They are exact for integer nodes. Operands broadcast, and one may be a number, which is read as a float64.
"""

from .. import _core
from .._arguments import Number, integer
from ..graph._node import Ctx, Op, Operand, build_binary, handle_of, node_or_number, site_for

__all__ = ["bool_op", "equal_op", "greater_equal_op", "greater_op", "less_equal_op", "less_op", "not_equal_op"]


def equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a == b."""
    return build_binary(_core.equal_op, ctx, a, b)


def not_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a != b."""
    return build_binary(_core.not_equal_op, ctx, a, b)


def greater_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a > b."""
    return build_binary(_core.greater_op, ctx, a, b)


def greater_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a >= b."""
    return build_binary(_core.greater_equal_op, ctx, a, b)


def less_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a < b."""
    return build_binary(_core.less_op, ctx, a, b)


def less_equal_op(a: Operand, b: Operand, ctx: Ctx = None) -> Op:
    """a <= b."""
    return build_binary(_core.less_equal_op, ctx, a, b)


def bool_op(node: Op, input: Op | None = None, val: Number | None = None, cond: int = 0, ctx: Ctx = None) -> Op:
    """Compares with the node `input` or the number `val`: `cond` 0 to 4 is `== < > <= >=`. With neither, x > 0."""
    other = node_or_number(input, "input", val, "val")
    site, group = site_for(ctx)
    handle = _core.bool_op(handle_of(node, "node"), other, integer(cond, "cond"), site)
    return Op(handle, [node] if input is None else [node, input], group)
