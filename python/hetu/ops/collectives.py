"""Nodes that talk to other processes. `comm` is a communicator or a group's name, and by default the world.

Roots and peers are ranks within the group. All members must evaluate the same collectives in one order. `reduction`
is 'sum', 'mean', 'max', 'min' or 'prod', and the first two have a gradient. Collectives of one kind with `fusion=2` and
one `fusion_id` travel as one, and allreduces with `fusion=1` in a few buckets.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments import Integers, choice, integer, integers, listed
from ..arrays._tensors import to_dtype
from ..distributed._communicator import rank_number
from ..distributed._groups import Group, handle_for
from ..errors import HetuValueError
from ..graph._node import Ctx, Op, build

__all__ = [
    "allgatherCommunicate_op",
    "allreduceCommunicate_op",
    "alltoall_op",
    "alltoallv_op",
    "broadcastCommunicate_op",
    "gatherCommunicate_op",
    "groupallreduceCommunicate_op",
    "halltoall_op",
    "pipeline_receive_op",
    "pipeline_send_op",
    "reduceCommunicate_op",
    "reducescatterCommunicate_op",
    "scatterCommunicate_op",
]


def _reduction(name: str) -> _core.ReduceOp:
    return _core.ReduceOp[choice(name, "reduction", _core.ReduceOp.__members__)]


def _fusion(fusion: int, fusion_id: int) -> _core.FusionOptions:
    return _core.FusionOptions(rank_number(fusion, "fusion"), integer(fusion_id, "fusion_id"))


def allreduceCommunicate_op(
    node: Op, comm: Group = None, ctx: Ctx = None, reduction: str = "sum", fusion: int = 0, fusion_id: int = -1
) -> Op:
    """The members' tensors, reduced element by element."""
    return build(_core.allreduce_op, ctx, [node], handle_for(comm), _reduction(reduction), _fusion(fusion, fusion_id))


def groupallreduceCommunicate_op(
    node: Op, group_comm: Group, ctx: Ctx = None, reduction: str = "sum", fusion: int = 0, fusion_id: int = -1
) -> Op:
    """The same as `allreduceCommunicate_op`."""
    return allreduceCommunicate_op(node, group_comm, ctx, reduction, fusion, fusion_id)


def reduceCommunicate_op(
    node: Op,
    comm: Group = None,
    rank: int = 0,
    ctx: Ctx = None,
    reduction: str = "sum",
    fusion: int = 0,
    fusion_id: int = -1,
) -> Op:
    """The reduction on the member `rank`, and zeros on the others."""
    options = _reduction(reduction), _fusion(fusion, fusion_id)
    return build(_core.reduce_to_root_op, ctx, [node], handle_for(comm), rank_number(rank, "rank"), *options)


def reducescatterCommunicate_op(
    node: Op, comm: Group = None, ctx: Ctx = None, reduction: str = "sum", fusion: int = 0, fusion_id: int = -1
) -> Op:
    """Rank i gets block i of the reduction, along axis 0, which the count of ranks must divide."""
    options = _reduction(reduction), _fusion(fusion, fusion_id)
    return build(_core.reduce_scatter_op, ctx, [node], handle_for(comm), *options)


def broadcastCommunicate_op(
    node: Op, comm: Group = None, root: int = 0, ctx: Ctx = None, fusion: int = 0, fusion_id: int = -1
) -> Op:
    """The root's tensor. The others give one of the same shape."""
    options = rank_number(root, "root"), _fusion(fusion, fusion_id)
    return build(_core.broadcast_from_root_op, ctx, [node], handle_for(comm), *options)


def allgatherCommunicate_op(node: Op, comm: Group = None, ctx: Ctx = None, fusion: int = 0, fusion_id: int = -1) -> Op:
    """The members' tensors, which have one shape, joined along axis 0."""
    return build(_core.allgather_op, ctx, [node], handle_for(comm), _fusion(fusion, fusion_id))


def scatterCommunicate_op(node: Op, comm: Group = None, root: int = 0, axis: int = 0, ctx: Ctx = None) -> Op:
    """Rank i of n gets slice i of the root's tensor, `length // n` long, and the last rank also the rest.

    The others give a tensor of the same shape. One that lacks the axis is broadcast.
    """
    options = rank_number(root, "root"), integer(axis, "axis")
    return build(_core.scatter_from_root_op, ctx, [node], handle_for(comm), *options)


def gatherCommunicate_op(node: Op, comm: Group = None, root: int = 0, axis: int = 0, ctx: Ctx = None) -> Op:
    """The members' tensors joined along `axis`, where their lengths may differ. Off the root it is zeros.

    Tensors that lack the axis are averaged.
    """
    options = rank_number(root, "root"), integer(axis, "axis")
    return build(_core.gather_to_root_op, ctx, [node], handle_for(comm), *options)


def alltoall_op(node: Op, comm: Group = None, ctx: Ctx = None, fusion: int = 0, fusion_id: int = -1) -> Op:
    """Block i of axis 0 goes to rank i, and block i of the result comes from it."""
    return build(_core.alltoall_op, ctx, [node], handle_for(comm), _fusion(fusion, fusion_id))


def halltoall_op(node: Op, num_nodes: int, num_local_gpus: int, comm: Group = None, ctx: Ctx = None) -> Op:
    """`alltoall_op` among `num_nodes` hosts of `num_local_gpus` ranks each. MPI or NCCL chooses the routes."""
    hosts, local, size = (
        integer(num_nodes, "num_nodes"),
        integer(num_local_gpus, "num_local_gpus"),
        handle_for(comm).size,
    )
    if hosts < 1 or hosts * local != size:
        raise HetuValueError(f"halltoall_op: {hosts} hosts of {local} ranks each are not the group's {size} ranks")
    return alltoall_op(node, comm, ctx)


def _counts(values: Any, name: str) -> list[int]:
    return [] if values is None else [integer(value, f"each of {name}") for value in listed(values, name)]


def alltoallv_op(
    node: Op,
    send_counts: Sequence[int] | Sequence[Sequence[int]],
    send_displacements: Sequence[int] | None = None,
    recv_counts: Sequence[int] | None = None,
    recv_displacements: Sequence[int] | None = None,
    comm: Group = None,
    ctx: Ctx = None,
    fusion: int = 0,
    fusion_id: int = -1,
) -> Op:
    """Sends each rank some elements of the flattened tensor, and gives a vector of those that they send.

    Counts and displacements are in elements. Without displacements the blocks lie one after another. Without
    `recv_counts`, `send_counts` is a matrix, the same on all ranks, whose entry [i][j] goes from i to j.
    """
    group = handle_for(comm)
    sent: Any = send_counts
    if recv_counts is None:
        rows = listed(send_counts, "send_counts")
        if len(rows) != group.size or any(np.shape(row) != (group.size,) for row in rows):
            raise HetuValueError(f"without recv_counts, send_counts must be a {group.size} by {group.size} matrix")
        sent, recv_counts = rows[group.rank], [row[group.rank] for row in rows]
    blocks = (
        _core.PeerBlocks(_counts(sent, "send_counts"), _counts(send_displacements, "send_displacements")),
        _core.PeerBlocks(_counts(recv_counts, "recv_counts"), _counts(recv_displacements, "recv_displacements")),
    )
    return build(_core.alltoallv_op, ctx, [node], group, *blocks, _fusion(fusion, fusion_id))


def pipeline_send_op(
    node: Op, destination: int, comm: Group = None, stream: object = None, ctx: Ctx = None, tag: int = 0
) -> Op:
    """Sends the tensor if it is listed for evaluation, and never waits for the receiver. Its value is None.

    Messages of one peer and tag arrive in order. The executor chooses the stream.
    """
    options = rank_number(destination, "destination"), integer(tag, "tag")
    return build(_core.pipeline_send_op, ctx, [node], handle_for(comm), *options)


def pipeline_receive_op(
    source: int,
    comm: Group = None,
    stream: object = None,
    ctx: Ctx = None,
    tag: int = 0,
    shape: Integers | None = None,
    dtype: Any = np.float32,
) -> Op:
    """The next message from `source` with this tag. A gradient with respect to it sends nothing.

    It learns its shape and dtype from each message, unless it is given a `shape`, as it must be in a branch or a loop.
    """
    known = None if shape is None else integers(shape, "shape")
    options = rank_number(source, "source"), integer(tag, "tag"), known, to_dtype(dtype)
    return build(_core.pipeline_receive_op, ctx, [], handle_for(comm), *options)
