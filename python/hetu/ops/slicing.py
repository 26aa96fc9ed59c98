"""Operators that cut and join. They keep every dtype exact, and negative axes count from the end."""

from collections.abc import Sequence

from .. import _core
from .._arguments import Integers, Number, choice, integer, integers, listed, number
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, build, handles_of, nodes_of, site_for

__all__ = [
    "concat_gradient_op",
    "concat_op",
    "concatenate_op",
    "pad_gradient_op",
    "pad_op",
    "slice_gradient_op",
    "slice_op",
    "split_gradient_op",
    "split_op",
]


def concat_op(node_A: Op, node_B: Op, axis: int = 0, ctx: Ctx = None) -> Op:
    """A, then B, along `axis`."""
    return build(_core.concat_op, ctx, [node_A, node_B], integer(axis, "axis"))


def concatenate_op(node_list: Sequence[Op], axis: int = 0, ctx: Ctx = None) -> Op:
    """The nodes, one after another along `axis`."""
    parts = nodes_of(node_list, "node_list")
    site, group = site_for(ctx)
    return Op(_core.concatenate_op(handles_of(parts), integer(axis, "axis"), site), parts, group)


def concat_gradient_op(grad_node: Op, input_node: Op, axis: int, idx: int, ctx: Ctx = None) -> Op:
    """The leading (`idx` 0) or trailing (1) part of the gradient that is shaped as `input_node`."""
    return build(_core.concat_gradient_op, ctx, [grad_node, input_node], integer(axis, "axis"), integer(idx, "idx"))


def slice_op(node: Op, begin: Integers, size: Integers, ctx: Ctx = None) -> Op:
    """`size` elements from `begin` along each axis. A size of -1 runs to the end."""
    return build(_core.slice_op, ctx, [node], integers(begin, "begin"), integers(size, "size"))


def slice_gradient_op(node: Op, begin: Integers, size: Integers | None = None, ctx: Ctx = None) -> Op:
    """The gradient `node`, placed at `begin` in zeros of the full shape `size`."""
    full_shape = () if size is None else integers(size, "size")
    return build(_core.slice_gradient_op, ctx, [node], integers(begin, "begin"), full_shape)


def _pieces(axes: Integers, indices: Integers, splits: Integers) -> list[tuple[int, ...]]:
    return [integers(axes, "axes"), integers(indices, "indices"), integers(splits, "splits")]


def split_op(node: Op, axes: Integers, indices: Integers, splits: Integers, ctx: Ctx = None) -> Op:
    """Piece `indices[i]` of `splits[i]` along each of `axes`. The last piece takes the remainder."""
    return build(_core.split_op, ctx, [node], *_pieces(axes, indices, splits))


def split_gradient_op(
    node: Op, axes: Integers, indices: Integers, splits: Integers, ctx: Ctx = None, *, forward_node: Op | None = None
) -> Op:
    """The gradient `node`, placed in zeros shaped as the input of `forward_node`. Without one, pieces are equal."""
    inputs = [node] if forward_node is None else [node, forward_node]
    return build(_core.split_gradient_op, ctx, inputs, *_pieces(axes, indices, splits))


def _padding(paddings: Sequence[Integers], mode: str) -> tuple[object, ...]:
    pairs = [integers(item, "paddings") for item in listed(paddings, "paddings")]
    if any(len(item) != 2 for item in pairs):
        raise HetuValueError(f"paddings is {pairs}, but must be a list of [before, after] pairs")
    before, after = (integers([item[side] for item in pairs], "paddings") for side in (0, 1))
    return before, after, _core.PadMode[choice(mode, "mode", _core.PadMode.__members__)]


def pad_op(
    node_A: Op, paddings: Sequence[Integers], mode: str = "CONSTANT", constant_values: Number = 0, ctx: Ctx = None
) -> Op:
    """Pads the last axes by their [before, after] pairs. `mode` is CONSTANT, REFLECT or SYMMETRIC."""
    return build(_core.pad_op, ctx, [node_A], *_padding(paddings, mode), number(constant_values, "constant_values"))


def pad_gradient_op(node_A: Op, paddings: Sequence[Integers], mode: str = "CONSTANT", ctx: Ctx = None) -> Op:
    """The gradient of `pad_op` for its input, given the gradient A of its output."""
    return build(_core.pad_gradient_op, ctx, [node_A], *_padding(paddings, mode))
