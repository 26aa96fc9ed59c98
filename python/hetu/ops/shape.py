"""Operators that rearrange elements. They keep every dtype exact, and negative axes count from the end."""

from .._arguments import Integers, integer, integers
from ..graph._node import Ctx, Op, Sizes, apply
from ..graph._node import sizes as sizes_of

__all__ = [
    "array_reshape_gradient_op",
    "array_reshape_op",
    "broadcast_shape_op",
    "broadcastto_op",
    "conv2d_broadcastto_op",
    "flatten_op",
    "squeeze_op",
    "transpose_op",
    "unflatten_op",
    "unsqueeze_op",
]


def array_reshape_op(node: Op, output_shape: Sizes, ctx: Ctx = None) -> Op:
    """The same elements in another shape, of which one size may be -1."""
    return apply("array_reshape", ctx, [node], shape=sizes_of(output_shape, "output_shape", ctx))


def array_reshape_gradient_op(node_in: Op, node_out: Op, ctx: Ctx = None) -> Op:
    """The gradient `node_out` in the shape of `node_in`."""
    return apply("array_reshape_gradient", ctx, [node_in, node_out])


def flatten_op(x: Op, start_dim: int = 0, end_dim: int = -1, ctx: Ctx = None) -> Op:
    """Merges the axes from `start_dim` to `end_dim`, both included, whatever sizes the feeds give them."""
    return apply("flatten", ctx, [x], start=integer(start_dim, "start_dim"), end=integer(end_dim, "end_dim"))


def unflatten_op(x: Op, dim: int, sizes: Sizes, ctx: Ctx = None) -> Op:
    """Cuts the axis `dim` into several. One of `sizes` may be -1."""
    return apply("unflatten", ctx, [x], axis=integer(dim, "dim"), sizes=sizes_of(sizes, "sizes", ctx))


def transpose_op(node_A: Op, perm: Integers | None = None, ctx: Ctx = None) -> Op:
    """Puts the axes in the order `perm`; by default, reverses them."""
    return apply("transpose", ctx, [node_A], permutation=() if perm is None else integers(perm, "perm"))


def broadcastto_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """A, broadcast to the shape of B. B gets no gradient."""
    return apply("broadcastto", ctx, [node_A, node_B])


def broadcast_shape_op(node_A: Op, shape: Sizes, add_axes: Integers | None = (), ctx: Ctx = None) -> Op:
    """Broadcasts to `shape`, where -1 keeps a size. `add_axes` are the output's new axes; by default the first."""
    added = () if add_axes is None else integers(add_axes, "add_axes")
    return apply("broadcast_shape", ctx, [node_A], shape=sizes_of(shape, "shape", ctx), add_axes=added)


def conv2d_broadcastto_op(node_A: Op, node_B: Op, ctx: Ctx = None) -> Op:
    """One value for each channel, A, broadcast along axis 1 of B."""
    return apply("conv2d_broadcastto", ctx, [node_A, node_B])


def squeeze_op(x: Op, axis: Integers | None = None, ctx: Ctx = None) -> Op:
    """Drops axes of size 1: by default all of them."""
    return apply("squeeze", ctx, [x], axes=() if axis is None else integers(axis, "axis"))


def unsqueeze_op(x: Op, axis: Integers, ctx: Ctx = None) -> Op:
    """Adds axes of size 1, at these places of the result."""
    return apply("unsqueeze", ctx, [x], axes=integers(axis, "axis"))
