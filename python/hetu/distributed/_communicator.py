"""The communicator object, and the classic ways to get one."""

import atexit
import ctypes
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NoReturn, overload

import numpy as np

from .. import _core
from .._arguments import instance, integer, listed, text
from .._attributes import Guarded
from .._device import DLContext, cpu, gpu, is_gpu_ctx
from ..arrays._array import NDArray
from ..arrays._stream import Stream
from ..arrays._tensors import to_tensor
from ..errors import DeviceError, HetuTypeError, HetuValueError
from ..graph._placement import DeviceGroup

__all__ = [
    "Communicator",
    "mpi_communicator",
    "mpi_nccl_finish",
    "mpi_nccl_init",
    "ncclDataType_t",
    "ncclRedOp_t",
    "new_group_comm",
    "wrapped_mpi_nccl_init",
]


class ncclDataType_t(IntEnum):
    """Element types, as NCCL numbers them."""

    ncclInt8 = ncclChar = 0
    ncclUint8 = 1
    ncclInt32 = ncclInt = 2
    ncclUint32 = 3
    ncclInt64 = 4
    ncclUint64 = 5
    ncclFloat16 = ncclHalf = 6
    ncclFloat32 = ncclFloat = 7
    ncclFloat64 = ncclDouble = 8
    ncclBfloat16 = 9


class ncclRedOp_t(IntEnum):
    """Reductions, as NCCL numbers them."""

    ncclSum = 0
    ncclProd = 1
    ncclMax = 2
    ncclMin = 3
    ncclAvg = 4


# An array holds the bits of uint32 as int32.
_DTYPES = {1: "uint8", 2: "int32", 3: "int32", 4: "int64", 6: "float16", 7: "float32", 8: "float64", 9: "bfloat16"}
_REDUCTIONS = dict(enumerate(_core.ReduceOp[name] for name in ("sum", "prod", "max", "min", "mean")))


def rank_number(value: Any, name: str) -> int:
    """An integer, or a ctypes scalar, that the extension can take for a rank."""
    result = integer(getattr(value, "value", value), name)
    if not -(2**31) <= result < 2**31:
        raise HetuValueError(f"{name} is {result}, which is no rank")
    return result


def _tensor(array: object, datatype: Any, name: str) -> _core.Tensor:
    tensor = instance(array, NDArray, name).handle
    if datatype is not None and _DTYPES.get(rank_number(datatype, "datatype")) != tensor.dtype.name:
        raise HetuTypeError(f"{name} holds {tensor.dtype.name}, but datatype is {datatype!r}")
    return tensor


class Communicator(Guarded):
    """Some ranks of the job, in an order. Get one from `wrapped_mpi_nccl_init` or `new_group_comm`.

    Peers and roots are ranks within it. Its calls take arrays on any device. They follow the work of `stream`, or of
    `executor_stream`, and their results are there when they return.
    """

    def __init__(self, handle: _core.Communicator, device_ids: Sequence[int]) -> None:
        self.handle = handle
        self._device_ids = device_ids  # By world rank.

    @property
    def rank(self) -> int:
        """-1 if this process is no member."""
        return self.handle.rank

    @property
    def nrank(self) -> int:
        return self.handle.size

    @property
    def local_rank(self) -> int:
        """Among all the job's processes on this host."""
        return _core.Communicator.world().local_rank

    @property
    def dev_id(self) -> int:
        """The GPU that this process should use."""
        return self._device_ids[_core.Communicator.world().rank]

    myRank = property(lambda self: ctypes.c_int(self.rank))
    nRanks = property(lambda self: ctypes.c_int(self.nrank))
    localRank = property(lambda self: ctypes.c_int(self.local_rank))
    device_id = property(lambda self: ctypes.c_int(self.dev_id))

    @cached_property
    def stream(self) -> Stream:
        """On this process's GPU, or on the CPU if that is absent."""
        try:
            return Stream(gpu(self.dev_id))
        except DeviceError:
            return Stream(cpu())

    def ncclInit(self, stream: Stream | None = None) -> "Communicator":
        """Another object for the same ranks, with a stream of its own."""
        result = Communicator(self.handle, self._device_ids)
        if stream is not None:
            result.stream = instance(stream, Stream, "stream")
        return result

    def subgroup(self, world_ranks: Sequence[int]) -> "Communicator":
        """The group of these ranks of the world, in this order. Making it waits for nobody."""
        ranks = [rank_number(rank, "each rank") for rank in listed(world_ranks, "the ranks")]
        return Communicator(_core.Communicator.group(ranks), self._device_ids)

    def getRankFromDevice(self, hostname: str, device_id: int) -> int:
        """The world rank of the process that uses a GPU."""
        return self.rank_of(DLContext(rank_number(device_id, "device_id"), gpu().device_type, hostname))

    def rank_of(self, device: DLContext) -> int:
        """The world rank of the process that uses a GPU. `cpu(i)` stands for the i-th process of its host."""
        world = _core.Communicator.world()
        hosts = [world.host(rank) for rank in range(world.size)]
        host = hosts[world.rank] if device.local else device.hostname
        ranks = [rank for rank, name in enumerate(hosts) if name == host]
        ranks = ranks or [rank for rank, name in enumerate(hosts) if host == name.partition(".")[0]]
        ids = [self._device_ids[rank] for rank in ranks] if is_gpu_ctx(device) else list(range(len(ranks)))
        if device.device_id not in ids:
            known = f"those on {host} use {ids}" if ranks else f"its hosts are {', '.join(dict.fromkeys(hosts))}"
            raise HetuValueError(f"no process of the job uses {device}: {known}")
        return ranks[ids.index(device.device_id)]

    def barrier(self) -> None:
        """Waits for all members."""
        self.handle.barrier()

    def abort(self, reason: str, status: int = 1) -> NoReturn:
        """Prints `reason` and ends the whole job. This process exits with `status`."""
        sys.stdout.flush()
        _core.abort_job(text(reason, "reason"), rank_number(status, "status"))
        raise AssertionError

    def dlarrayNcclAllReduce(
        self,
        input_arr: NDArray,
        output_arr: NDArray,
        datatype: ncclDataType_t | None = None,
        reduceop: ncclRedOp_t = ncclRedOp_t.ncclSum,
        executor_stream: Stream | None = None,
    ) -> None:
        """The two arrays may be the same."""
        reduction = _REDUCTIONS.get(rank_number(reduceop, "reduceop"))
        if reduction is None:
            raise HetuValueError(f"reduceop is {reduceop!r}, but must be a member of ncclRedOp_t")
        self.handle.all_reduce(*self._ready(input_arr, output_arr, datatype, executor_stream), reduction)

    def dlarrayBroadcast(
        self,
        input_arr: NDArray,
        output_arr: NDArray,
        datatype: ncclDataType_t | None = None,
        root: int = 0,
        executor_stream: Stream | None = None,
    ) -> None:
        """Every member's `output_arr` gets the root's `input_arr`."""
        source, target = self._ready(input_arr, output_arr, datatype, executor_stream)
        if rank_number(root, "root") == self.rank:
            target.copy_from(source)
        self.handle.broadcast(target, rank_number(root, "root"))

    def dlarrayAllGather(
        self,
        input_arr: NDArray,
        output_arr: NDArray,
        datatype: ncclDataType_t | None = None,
        executor_stream: Stream | None = None,
    ) -> None:
        """`output_arr`, of any shape, gets the members' elements in rank order."""
        self.handle.all_gather(*self._ready(input_arr, output_arr, datatype, executor_stream))

    def dlarraySend(
        self, arr: NDArray, datatype: ncclDataType_t | None, target: int, executor_stream: Stream | None = None
    ) -> None:
        """It never waits for the receiver, and the array may be changed at once."""
        self._follow(executor_stream)
        self.handle.send(_tensor(arr, datatype, "arr"), rank_number(target, "target"), 0)

    def dlarrayRecv(
        self, arr: NDArray, datatype: ncclDataType_t | None, src: int, executor_stream: Stream | None = None
    ) -> None:
        """Fills `arr` with the next message from `src`, which must have as many elements."""
        self._follow(executor_stream)
        self.handle.receive_into(_tensor(arr, datatype, "arr"), rank_number(src, "src"), 0)

    def _follow(self, stream: Stream | None) -> None:
        stream = vars(self).get("stream") if stream is None else instance(stream, Stream, "executor_stream")
        if stream is not None:
            stream.sync()

    def _ready(
        self, source: NDArray, target: NDArray, datatype: Any, stream: Stream | None
    ) -> tuple[_core.Tensor, _core.Tensor]:
        self._follow(stream)
        return _tensor(source, datatype, "input_arr"), _tensor(target, datatype, "output_arr")

    def __repr__(self) -> str:
        return f"<Communicator of ranks {self.handle.world_ranks}, as rank {self.rank}>"


_world: Communicator | None = None


@atexit.register
def _report_uncaught_exception() -> None:
    """mpi4py finishes MPI before the process has an exit status, so the other ranks would take this one for done."""
    if "mpi4py.MPI" in sys.modules and hasattr(sys, "last_value"):
        _core.fail_job(repr(sys.last_value))


def _device_ids(world: _core.Communicator, devices: Sequence[int] | None) -> list[int]:
    if devices is None:
        hosts = [world.host(rank) for rank in range(world.size)]
        return [hosts[:rank].count(host) for rank, host in enumerate(hosts)]
    ids = [rank_number(each, "each of devices") for each in listed(devices, "devices")]
    if len(ids) < world.local_size:
        raise HetuValueError(f"devices is {ids}, but needs an id for each of this host's {world.local_size} processes")
    own = to_tensor(np.array([ids[world.local_rank]], np.int64), "devices")
    return [int(each.numpy()[0]) for each in world.all_gather_each(own)]


def mpi_communicator(devices: Sequence[int] | None = None) -> Communicator:
    """Joins the job, and returns its world. Local rank k takes the GPU `devices[k]`. Later calls return the same."""
    global _world
    if _world is None:
        world = _core.Communicator.world()
        _world = Communicator(world, _device_ids(world, devices))
    return _world


@overload
def wrapped_mpi_nccl_init(init_nccl: Literal[True] = True, devices: Sequence[int] | None = None) -> Communicator: ...
@overload
def wrapped_mpi_nccl_init(init_nccl: bool, devices: Sequence[int] | None = None) -> Communicator | None: ...
def wrapped_mpi_nccl_init(init_nccl: bool = True, devices: Sequence[int] | None = None) -> Communicator | None:
    """What `mpi_communicator` returns; or None, having joined the job, without `init_nccl`."""
    world = mpi_communicator(devices)
    return world if init_nccl else None


def mpi_nccl_init() -> tuple[Communicator, int]:
    """The world, and the id of this process's GPU."""
    world = mpi_communicator()
    return world, world.dev_id


def mpi_nccl_finish(comm: Communicator | None = None) -> None:
    """Waits until all that this process has sent is received. It leaves the job when it exits."""
    _core.flush_messages()


def new_group_comm(devices_context: Any = None) -> Communicator:
    """The processes of a DeviceGroup's workers, or a list of world ranks, ranked in that order. By default, all.

    It waits for nobody. A process that is no member gets rank -1.
    """
    world = mpi_communicator()
    if devices_context is None:
        return world.ncclInit()
    if not isinstance(devices_context, str | DLContext | DeviceGroup):
        items = listed(devices_context, "devices_context")
        if not any(isinstance(item, str | DLContext | tuple) for item in items):
            return world.subgroup(items)
        devices_context = items
    members = DeviceGroup(devices_context)
    devices = [device for member in members for device in (member if isinstance(member, tuple) else [member])]
    # Beside GPUs a CPU is a server.
    return world.subgroup([world.rank_of(device) for device in [*filter(is_gpu_ctx, devices)] or devices])
