"""Groups by name, as HCCL has them. Wherever one of these takes a name, a communicator will do too."""

from collections.abc import Sequence
from typing import TypeAlias

from .. import _core
from .._arguments import instance, integer, listed, number, refuse, text
from ..errors import HetuValueError
from ._communicator import Communicator, mpi_communicator, rank_number

__all__ = [
    "create_group",
    "destroy_group",
    "get_group_rank_from_world_rank",
    "get_local_rank_id",
    "get_local_rank_size",
    "get_rank_id",
    "get_rank_size",
    "get_world_rank_from_group_rank",
    "set_split_strategy_by_idx",
    "set_split_strategy_by_size",
]

Group: TypeAlias = Communicator | str | None

WORLD = "hccl_world_group"
_MAX_NAME_BYTES = 127

_named: dict[str, Communicator] = {}


def handle_for(group: Group) -> _core.Communicator:
    """The group of a communicator or a name. None is the world."""
    if isinstance(group, Communicator):
        return group.handle
    if group is not None and not isinstance(group, str):
        refuse(group, "the group", "a communicator, such as ht.wrapped_mpi_nccl_init() returns, or a group's name")
    if group is None or group == WORLD:
        return _core.Communicator.world()
    if group not in _named:
        raise HetuValueError(f"there is no group {group!r}. There are {', '.join([WORLD, *_named])}")
    return _named[group].handle


def create_group(group: str, rank_num: int, rank_ids: Sequence[int]) -> None:
    """Names the group of these world ranks, in this order. Its members call it, and it waits for nobody."""
    if not 0 < len(text(group, "the group's name").encode()) <= _MAX_NAME_BYTES:
        raise HetuValueError(f"a group's name must have 1 to {_MAX_NAME_BYTES} bytes")
    if group == WORLD or group in _named:
        raise HetuValueError(f"there is a group {group!r} already")
    ranks = listed(rank_ids, "rank_ids")
    if integer(rank_num, "rank_num") != len(ranks):
        raise HetuValueError(f"rank_num is {rank_num}, but rank_ids has {len(ranks)} entries")
    _named[group] = mpi_communicator().subgroup(ranks)


def destroy_group(group: str) -> None:
    """Frees the name. Nodes that were made with it go on working."""
    if instance(group, str, "the group's name") == WORLD:
        raise HetuValueError("the world cannot be destroyed")
    handle_for(group)
    del _named[group]


def get_rank_size(group: Group = WORLD) -> int:
    """The count of its members."""
    return handle_for(group).size


def get_rank_id(group: Group = WORLD) -> int:
    """This process's rank in it, or -1."""
    return handle_for(group).rank


def get_local_rank_size(group: Group = WORLD) -> int:
    """The count of its members on this host."""
    return handle_for(group).local_size


def get_local_rank_id(group: Group = WORLD) -> int:
    """This process's place among those, or -1."""
    return handle_for(group).local_rank


def get_world_rank_from_group_rank(group: Group, group_rank_id: int) -> int:
    """The rank in the world of one of its members."""
    ranks = handle_for(group).world_ranks
    if not 0 <= rank_number(group_rank_id, "group_rank_id") < len(ranks):
        raise HetuValueError(f"the group {group!r} has no rank {group_rank_id}: it has {len(ranks)}, numbered from 0")
    return ranks[rank_number(group_rank_id, "group_rank_id")]


def get_group_rank_from_world_rank(world_rank_id: int, group: Group) -> int:
    """The inverse of `get_world_rank_from_group_rank`."""
    ranks, rank = handle_for(group).world_ranks, rank_number(world_rank_id, "world_rank_id")
    if rank not in ranks:
        raise HetuValueError(f"rank {rank} is no member of the group {group!r}, which has {ranks}")
    return ranks.index(rank)


def set_split_strategy_by_idx(idxList: Sequence[int], group: Group = WORLD) -> None:
    """The buckets of `fusion=1` end with the allreduces at these ascending positions. There are at most 8."""
    indices = [integer(index, "each of idxList") for index in listed(idxList, "idxList")]
    _core.set_split_strategy_by_index(handle_for(group), indices)


def set_split_strategy_by_size(dataSizeList: Sequence[float], group: Group = WORLD) -> None:
    """The buckets of `fusion=1` hold these percentages of the bytes. It comes before a strategy by index."""
    shares = [number(share, "each of dataSizeList") for share in listed(dataSizeList, "dataSizeList")]
    _core.set_split_strategy_by_size(handle_for(group), shares)
