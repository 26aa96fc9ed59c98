"""Operators that rearrange elements. They keep every dtype exact, and negative axes count from the end."""

from .. import _core
from .._arguments import Integers, integer, integers
from ..graph._node import Ctx, Op, build

__all__ = [
    "array_reshape_gradient_op",
    "array_reshape_op",
    "broadcast_shape_op",
    "broadcastto_op",
    "conv2d_broadcastto_op",
    "flatten_op",
    "transpose_op",
    "unflatten_op",
]


def array_reshape_op(node: Op, output_shape: Integers, ctx: Ctx = None) -> Op:
    """The same elements in another shape, of which one size may be -1."""
    return build(_core.array_reshape_op, ctx, [node], integers(output_shape, "output_shape"))


def array_reshape_gradient_op(node_in: Op, node_out: Op, ctx: Ctx = None) -> Op:
    """The gradient `node_out` in the shape of `node_in`."""
    return build(_core.array_reshape_gradient_op, ctx, [node_in, node_out])


def flatten_op(x: Op, start_dim: int = 0, end_dim: int = -1, ctx: Ctx = None) -> Op:
    """Merges the axes from `start_dim` to `end_dim`, both included, whatever sizes the feeds give them."""
    return build(_core.flatten_op, ctx, [x], integer(start_dim, "start_dim"), integer(end_dim, "end_dim"))


def unflatten_op(x: Op, dim: int, sizes: Integers, ctx: Ctx = None) -> Op:
    """Cuts the axis `dim` into several. One of `sizes` may be -1."""
    return build(_core.unflatten_op, ctx, [x], integer(dim, "dim"), integers(sizes, "sizes"))


def transpose_op(node_A: Op, perm: Integers | None = None, ctx: Ctx = None) -> Op:
    """Puts the axes in the order `perm`; by default, reverses them."""
    return build(_core.transpose_op, ctx, [node_A], () if perm is None else integers(perm, "perm"))


def broadcastto_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A, broadcast to the shape of B. B gets no gradient."""
    return build(_core.broadcastto_op, ctx, [node_A, node_B])


def broadcast_shape_op(node_A: Op, shape: Integers, add_axes: Integers | None = (), ctx: Ctx = None) -> Op:
    """Broadcasts to `shape`, where -1 keeps a size. `add_axes` are the output's new axes; by default the first."""
    added = () if add_axes is None else integers(add_axes, "add_axes")
    return build(_core.broadcast_shape_op, ctx, [node_A], integers(shape, "shape"), added)


def conv2d_broadcastto_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """One value for each channel, A, broadcast along axis 1 of B."""
    return build(_core.conv2d_broadcastto_op, ctx, [node_A, node_B])
