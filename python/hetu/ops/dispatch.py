"""Dividing one tensor among devices."""

from .._arguments import Integers, integer, integers
from ..graph._node import Ctx, Op, apply

__all__ = ["dispatch"]


def dispatch(node: Op, parts: Integers, duplicate: int = 1, ctx: Ctx = None) -> Op:
    """`node`, in the layout that its readers want on their tuple of devices.

    Axis i is cut into `parts[i]` pieces, and the whole repeated `duplicate` times. Devices are ordered by copy, then
    row-major by piece. A dispatched variable lives only as those shards.
    """
    return apply("dispatch", ctx, [node], parts=integers(parts, "parts"), duplicate=integer(duplicate, "duplicate"))
