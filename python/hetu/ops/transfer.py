"""Explicit copies between devices. An Executor inserts those that a graph needs, so these only place a value."""

from .. import _core
from .._device import DLContext, cpu, to_device
from ..graph._node import Op, build

__all__ = ["datad2h_op", "datah2d_op"]


def datah2d_op(node: Op, ctx: DLContext) -> Op:
    """The value of `node`, on the device `ctx`."""
    return build(_core.datah2d_op, ctx, [node], to_device(ctx))


def datad2h_op(node: Op) -> Op:
    """The value of `node`, in the host's memory."""
    return build(_core.datad2h_op, cpu(0), [node])
