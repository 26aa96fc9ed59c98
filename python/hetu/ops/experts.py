"""What a mixture of experts routes its tokens with: sorting, counting, and the moves to and from the experts."""

from collections.abc import Sequence

from .. import _core
from .._arguments import Number, integer, number, whole
from ..graph._node import Ctx, Op, build, handle_of, handles_of, nodes_of, site_for

__all__ = [
    "argsort_op",
    "cumsum_with_bias_op",
    "layout_transform_op",
    "reverse_layout_transform_op",
    "topk_idx_op",
    "topk_val_op",
]


def argsort_op(node: Op, dim: int = 1, descending: bool = False, ctx: Ctx = None) -> Op:
    """The int64 indices that sort `node` along `dim`. Equal elements keep their order, and NaN is the largest."""
    return build(_core.argsort_op, ctx, [node], integer(dim, "dim"), bool(descending))


def topk_idx_op(node: Op, topk: int, ctx: Ctx = None) -> Op:
    """The int64 indices of the `topk` largest elements along the last axis, largest first. A tie goes to the first."""
    return build(_core.topk_idx_op, ctx, [node], integer(topk, "topk"))


def topk_val_op(node: Op, indices: Op, ctx: Ctx = None) -> Op:
    """The elements of `node` at `indices` along the last axis."""
    return build(_core.topk_val_op, ctx, [node, indices])


def cumsum_with_bias_op(node: Op, bias: Number = -1, dim: int = 0, ctx: Ctx = None) -> Op:
    """`bias`, plus the sum of the elements along `dim` up to and including each."""
    return build(_core.cumsum_with_bias_op, ctx, [node], number(bias, "bias"), integer(dim, "dim"))


def layout_transform_op(
    input: Op, indices_s: Sequence[Op], location_s: Sequence[Op], capacity: int, total_experts: int, ctx: Ctx = None
) -> Op:
    """Sends the rows of `input` to their experts: (total_experts * capacity, width), zero where no token arrives.

    For each choice, `indices_s` has each token's expert and `location_s` its place in that expert's queue. A token
    whose place is past the capacity is dropped.
    """
    indices, locations = nodes_of(indices_s, "indices_s"), nodes_of(location_s, "location_s")
    sizes = whole(capacity, "capacity"), integer(total_experts, "total_experts")
    site, group = site_for(ctx)
    handle = _core.layout_transform_op(
        handle_of(input, "input"), handles_of(indices), handles_of(locations), *sizes, site
    )
    return Op(handle, [input, *indices, *locations], group)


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
    indices, locations = nodes_of(indices_s, "indices_s"), nodes_of(location_s, "location_s")
    factors = nodes_of(gates, "gates")
    lists = handles_of(indices), handles_of(locations), handles_of(factors)
    sizes = whole(capacity, "capacity"), integer(num_experts, "num_experts")
    site, group = site_for(ctx)
    handle = _core.reverse_layout_transform_op(handle_of(input, "input"), *lists, *sizes, site)
    return Op(handle, [input, *indices, *locations, *factors], group)
