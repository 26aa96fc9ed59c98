"""What a mixture of experts routes its tokens with: sorting, counting, and the moves to and from the experts."""

from collections.abc import Sequence

from .._arguments import Number, integer, scalar, whole
from ..errors import HetuValueError
from ..graph._node import (
    Ctx,
    Op,
    apply,
    nodes_of,
    size_of,
)

__all__ = [
    "argsort_op",
    "cumsum_op",
    "cumsum_with_bias_op",
    "layout_transform_op",
    "reverse_layout_transform_op",
    "sort_op",
    "topk_idx_op",
    "topk_val_op",
]


def argsort_op(node: Op, dim: int = 1, descending: bool = False, ctx: Ctx = None) -> Op:
    """The int64 indices that sort `node` along `dim`. Equal elements keep their order, and NaN is the largest."""
    return apply("argsort", ctx, [node], axis=integer(dim, "dim"), descending=bool(descending))


def topk_idx_op(node: Op, topk: int | Op, ctx: Ctx = None) -> Op:
    """The int64 indices of the `topk` largest elements along the last axis, largest first. A tie goes to the first."""
    return apply("topk_idx", ctx, [node], k=size_of(topk, "topk"))


def topk_val_op(node: Op, indices: Op, ctx: Ctx = None) -> Op:
    """The elements of `node` at `indices` along the last axis."""
    return apply("topk_val", ctx, [node, indices])


def cumsum_with_bias_op(node: Op, bias: Number = -1, dim: int = 0, ctx: Ctx = None) -> Op:
    """`bias`, plus the sum of the elements along `dim` up to and including each."""
    return apply("cumsum_with_bias", ctx, [node], bias=scalar(bias, "bias"), axis=integer(dim, "dim"))


def _route(operator: str, ctx: Ctx, x: Op, lists: dict[str, Sequence[Op]], capacity: int, experts: int) -> Op:
    routes = [nodes_of(nodes, name) for name, nodes in lists.items()]
    if len({len(nodes) for nodes in routes}) > 1 or not routes[0]:
        counts = " and ".join(f"{len(nodes)} {name}" for name, nodes in zip(lists, routes, strict=True))
        raise HetuValueError(f"there are {counts}, but each needs one node for each choice")
    inputs = [x, *(node for nodes in routes for node in nodes)]
    return apply(operator, ctx, inputs, choices=len(routes[0]), capacity=whole(capacity, "capacity"), experts=experts)


def layout_transform_op(
    input: Op, indices_s: Sequence[Op], location_s: Sequence[Op], capacity: int, total_experts: int, ctx: Ctx = None
) -> Op:
    """Sends the rows of `input` to their experts: (total_experts * capacity, width), zero where no token arrives.

    For each choice, `indices_s` has each token's expert and `location_s` its place in that expert's queue. A token
    whose place is past the capacity is dropped.
    """
    lists = {"indices_s": indices_s, "location_s": location_s}
    return _route("layout_transform", ctx, input, lists, capacity, integer(total_experts, "total_experts"))


def reverse_layout_transform_op(
    input: Op,
    indices_s: Sequence[Op],
    location_s: Sequence[Op],
    gates: Sequence[Op],
    capacity: int,
    num_experts: int,
    ctx: Ctx = None,
) -> Op:
    """Brings the experts' outputs back: for each token, the sum of its rows times its gates. Dropped ones add zero."""
    lists = {"indices_s": indices_s, "location_s": location_s, "gates": gates}
    return _route("reverse_layout_transform", ctx, input, lists, capacity, integer(num_experts, "num_experts"))


def sort_op(x: Op, axis: int = -1, descending: bool = False, ctx: Ctx = None) -> Op:
    """The elements in the order of `argsort_op`."""
    return apply("sort", ctx, [x], axis=integer(axis, "axis"), descending=bool(descending))


def cumsum_op(x: Op, axis: int = -1, exclusive: bool = False, reverse: bool = False, ctx: Ctx = None) -> Op:
    """Running sums along `axis`. With `exclusive` each leaves out its own element. With `reverse` they start last."""
    return apply("cumulate", ctx, [x], axis=integer(axis, "axis"), exclusive=bool(exclusive), reverse=bool(reverse))
