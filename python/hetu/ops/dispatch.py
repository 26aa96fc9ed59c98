"""Dividing one tensor among devices."""

from .. import _core
from .._arguments import Integers, integer, integers
from ..graph._node import Ctx, Op, build

__all__ = ["dispatch"]


def dispatch(node: Op, parts: Integers, duplicate: int = 1, ctx: Ctx = None) -> Op:
    """`node`, in the layout that its readers want on their tuple of devices.

    Axis i is cut into `parts[i]` pieces, and the whole repeated `duplicate` times. Devices are ordered by copy, then
    row-major by piece. A dispatched variable lives only as those shards.
    """
    return build(_core.dispatch, ctx, [node], integers(parts, "parts"), integer(duplicate, "duplicate"))
