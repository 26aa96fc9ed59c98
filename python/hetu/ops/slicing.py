"""Operators that cut and join. They keep every dtype exact, and negative axes count from the end."""

from collections.abc import Sequence

from .._arguments import Integers, Number, choice, integer, integers, listed, scalar
from ..errors import HetuValueError
from ..graph._node import (
    Attribute,
    Ctx,
    Op,
    Sizes,
    apply,
    handle_of,
    nodes_of,
    sizes,
)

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
    "stack_op",
]


def concat_op(node_A: Op, node_B: Op, axis: int = 0, ctx: Ctx = None) -> Op:
    """A, then B, along `axis`."""
    return apply("concat", ctx, [node_A, node_B], axis=integer(axis, "axis"))


def concatenate_op(node_list: Sequence[Op], axis: int = 0, ctx: Ctx = None) -> Op:
    """The nodes, one after another along `axis`."""
    return apply("concat", ctx, nodes_of(node_list, "node_list"), axis=integer(axis, "axis"))


def concat_gradient_op(grad_node: Op, input_node: Op, axis: int, idx: int, ctx: Ctx = None) -> Op:
    """The leading (`idx` 0) or trailing (1) part of the gradient that is shaped as `input_node`."""
    return apply("concat_gradient", ctx, [grad_node, input_node], axis=integer(axis, "axis"), index=integer(idx, "idx"))


def slice_op(node: Op, begin: Sizes, size: Sizes, ctx: Ctx = None) -> Op:
    """`size` elements from `begin` along each axis. A size of -1 runs to the end."""
    return apply("slice", ctx, [node], begin=sizes(begin, "begin", ctx), size=sizes(size, "size", ctx))


def slice_gradient_op(node: Op, begin: Integers, size: Integers | None = None, ctx: Ctx = None) -> Op:
    """The gradient `node`, placed at `begin` in zeros of the full shape `size`."""
    full_shape = () if size is None else integers(size, "size")
    return apply("slice_gradient", ctx, [node], begin=integers(begin, "begin"), shape=full_shape)


def _pieces(**lists: Integers) -> dict[str, Attribute]:
    return {name: integers(value, name) for name, value in lists.items()}


def split_op(node: Op, axes: Integers, indices: Integers, splits: Integers, ctx: Ctx = None) -> Op:
    """Piece `indices[i]` of `splits[i]` along each of `axes`. The last piece takes the remainder."""
    return apply("split", ctx, [node], **_pieces(axes=axes, indices=indices, splits=splits))


def split_gradient_op(
    node: Op, axes: Integers, indices: Integers, splits: Integers, ctx: Ctx = None, *, forward_node: Op | None = None
) -> Op:
    """The gradient `node`, placed in zeros shaped as the input of `forward_node`. Without one, pieces are equal."""
    if forward_node is not None and handle_of(forward_node, "forward_node").operator_name != "split":
        raise HetuValueError(f"{forward_node!r} is no split_op")
    inputs = [node] if forward_node is None else [node, forward_node.inputs[0]]
    return apply("split_gradient", ctx, inputs, **_pieces(axes=axes, indices=indices, splits=splits))


def _padding(paddings: Sequence[Sizes], mode: str, ctx: Ctx) -> dict[str, Attribute]:
    pairs = [
        item if isinstance(item, list | tuple) else integers(item, "paddings") for item in listed(paddings, "paddings")
    ]
    if any(len(item) != 2 for item in pairs):
        raise HetuValueError(f"paddings is {pairs}, but must be a list of [before, after] pairs")
    before, after = (sizes([item[side] for item in pairs], "paddings", ctx) for side in (0, 1))
    name = choice(mode, "mode", ("CONSTANT", "REFLECT", "SYMMETRIC", "EDGE", "WRAP"))
    return {"before": before, "after": after, "mode": name.lower()}


def pad_op(
    node_A: Op, paddings: Sequence[Sizes], mode: str = "CONSTANT", constant_values: Number = 0, ctx: Ctx = None
) -> Op:
    """Pads the last axes by their [before, after] pairs. `mode` is CONSTANT, REFLECT, SYMMETRIC, EDGE or WRAP.

    Integers and bools keep their dtype if it holds the constant.
    """
    return apply(
        "pad", ctx, [node_A], constant=scalar(constant_values, "constant_values"), **_padding(paddings, mode, ctx)
    )


def pad_gradient_op(node_A: Op, paddings: Sequence[Sizes], mode: str = "CONSTANT", ctx: Ctx = None) -> Op:
    """The gradient of `pad_op` for its input, given the gradient A of its output."""
    return apply("pad_gradient", ctx, [node_A], **_padding(paddings, mode, ctx))


def stack_op(node_list: Sequence[Op], axis: int = 0, ctx: Ctx = None) -> Op:
    """Joins nodes of one shape along a new axis."""
    axes = (integer(axis, "axis"),)
    return concatenate_op(
        [apply("unsqueeze", ctx, [node], axes=axes) for node in nodes_of(node_list, "node_list")], axis, ctx
    )
