"""A graph convolution whose graph is divided among the ranks."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._arguments import integer, listed
from ..distributed._communicator import rank_number
from ..distributed._groups import Group, handle_for
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, build

__all__ = ["distgcn_15d_op"]


def distgcn_15d_op(
    node_A: Op,
    node_B: Op,
    node_C: Op | None,
    node_Count_Self: int,
    node_Count_All: int,
    size: int,
    replication: int,
    device_id: int = 0,
    comm: Group = None,
    comm_groups: Sequence[Any] = (None, None),
    need_W: bool = True,
    ctx: Ctx = None,
) -> Op:
    """This rank's rows of `A @ H @ W`, or of `A @ H` without `need_W`, by the 1.5D method.

    The nodes are its part of the sparse A, its rows of H, and all of W. The gradient of W is summed over the ranks.
    The groups of rows and columns follow from `comm`; `comm_groups[2]`, if given, has those that sum it.
    """
    group, copies = handle_for(comm), rank_number(replication, "replication")
    if integer(size, "size") != group.size:
        raise HetuValueError(f"distgcn_15d_op: size is {size}, but comm has {group.size} rank(s)")
    partition = _core.GraphPartition(group, integer(node_Count_All, "node_Count_All"), copies)
    rows = partition.own_rows()
    if integer(node_Count_Self, "node_Count_Self") != rows:
        raise HetuValueError(f"distgcn_15d_op: node_Count_Self is {node_Count_Self}, but this rank has {rows} rows")
    summing = [*listed(comm_groups, "comm_groups"), None, None, None][2]
    if summing is not None:
        if len(listed(summing, "comm_groups[2]")) < copies:
            raise HetuValueError(f"distgcn_15d_op: comm_groups[2] must have a group for each of {copies} columns")
        partition.weight_group = handle_for(summing[group.rank % copies])
    if not need_W:
        return build(_core.distgcn_15d_op, ctx, [node_A, node_B], partition)
    if node_C is None:
        raise HetuValueError("distgcn_15d_op: need_W is set, but node_C is None")
    return build(_core.distgcn_15d_op, ctx, [node_A, node_B, node_C], partition)
