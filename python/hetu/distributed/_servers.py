"""The roles of a job with parameter servers, and a worker's direct access to the servers."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._arguments import PathLike, checked_path, instance, integer, listed, number, seed_bits
from .._attributes import Guarded
from ..arrays._array import array_handle
from ..arrays._stream import Event
from ..errors import HetuValueError

__all__ = [
    "get_worker_communicate",
    "scheduler_finish",
    "scheduler_init",
    "server_finish",
    "server_init",
    "worker_finish",
    "worker_init",
]

_T = TypeVar("_T")


def scheduler_init() -> None:
    """Starts the scheduler of the job that the DMLC_* variables describe, and waits for all roles to join."""
    _core.scheduler_init()


def scheduler_finish() -> None:
    """Waits for all roles to finish. Raises if one dies or stays silent for the timeout."""
    _core.scheduler_finish()


def server_init() -> None:
    """Joins the job as a server, which then works on threads of its own. Waits for all roles to join."""
    _core.server_init()


def server_finish() -> None:
    """Serves until all roles have finished. Raises if one dies or stays silent for the timeout."""
    _core.server_finish()


def worker_init() -> None:
    """Joins the job as a worker, unless this process has, and waits for all roles to join."""
    _core.worker_init()


def worker_finish() -> None:
    """Completes this worker's transfers, and waits for all roles to finish. Exiting with status 0 does it too."""
    _core.worker_finish()


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, ctypes._SimpleCData) else value


def _integer(value: Any, name: str = "the tensor's id") -> int:
    return integer(_plain(value), name)


def _code(value: Any, name: str, count: int) -> int:
    code = _integer(value, name)
    if not 0 <= code < count:
        raise HetuValueError(f"{name} is {code}, but must be from 0 to {count - 1}")
    return code


def _items(values: Any, count: Any, name: str, convert: Callable[[Any, str], _T]) -> list[_T]:
    """The first `count` of a sequence, or of what a ctypes pointer points to."""
    wanted = _integer(count, f"the count of {name}")
    if isinstance(values, ctypes._Pointer | ctypes.Array):
        values = values[: max(wanted, 0)] if values else []
    items = listed(values, name)
    if not 0 <= wanted <= len(items):
        raise HetuValueError(f"the count of {name} is {wanted}, but there are {len(items)}")
    return [convert(item, name) for item in items[:wanted]]


def _folder(value: Any) -> PathLike:
    plain = _plain(value)
    return checked_path(os.fsdecode(plain) if isinstance(plain, bytes) else plain)


class WorkerCommunicator(Guarded):
    """Reads and changes tensors on the servers. Transfers are asynchronous until `Wait`, and a push adds.

    Numbers may be ctypes scalars. Arrays are NDArrays on the CPU or their handles, and only their counts of elements
    matter. `evt` is None, or an event to await before the values are read.
    """

    def __init__(self, handle: _core.WorkerCommunicator) -> None:
        self._handle = handle

    def rank(self) -> int:
        """This worker's, from 0."""
        return self._handle.rank()

    def nrank(self) -> int:
        """The count of workers."""
        return self._handle.nrank()

    def BarrierWorker(self) -> None:
        """Waits for all workers, and for the transfers that they have started."""
        self._handle.barrier()

    def InitTensor(
        self,
        id: Any,
        ptype: Any,
        len: Any,
        width: Any,
        init_type: Any,
        a: Any,
        b: Any,
        seed: Any,
        otype: Any,
        lrs: Any,
        nlr: Any,
    ) -> None:
        """Makes a float32 tensor of `len` rows on the servers. All workers call it, and it is a barrier.

        `ptype` is 0 for a dense tensor, 1 for a table and 2 for one with versions. `init_type` is 0 for the constant
        `a`, 1 for uniform(a, b), 2 for normal(a, b) and 3 for that truncated. `otype` is 0 for SGD (lr), 1 for
        momentum and 2 for Nesterov (lr, mu), 3 for AdaGrad (lr, initial, eps) and 4 for Adam (lr, b1, b2, eps), whose
        `nlr` arguments are in `lrs`.
        """
        self._handle.init_tensor(
            _integer(id),
            _code(ptype, "ptype", 3),
            _integer(len, "len"),
            _integer(width, "width"),
            _code(init_type, "init_type", 4),
            number(_plain(a), "a"),
            number(_plain(b), "b"),
            seed_bits(_plain(seed)),
            _code(otype, "otype", 5),
            _items(lrs, nlr, "lrs", number),
        )

    def _transfer(self, id: Any, evt: Any = None, **arrays: Any) -> None:
        handles = {name: array_handle(array, name) for name, array in arrays.items()}
        if evt is not None:
            instance(evt.handle if isinstance(evt, Event) else evt, _core.Event, "evt").synchronize()
        get = handles.get
        self._handle.push_pull(_integer(id), get("val"), get("ids"), get("out"), get("out_ids"))

    def Pull(self, id: Any, out: Any) -> None:
        """Reads the whole tensor, with this worker's earlier pushes."""
        self._transfer(id, out=out)

    def Push(self, id: Any, val: Any, evt: Any = None) -> None:
        """Adds to the whole tensor."""
        self._transfer(id, evt, val=val)

    def DDPushPull(self, id: Any, val: Any, out: Any, evt: Any = None) -> None:
        """Adds to the whole tensor, then reads it."""
        self._transfer(id, evt, val=val, out=out)

    def SparsePull(self, id: Any, ids: Any, out: Any) -> None:
        """Reads a row for each id. From 2^24 on, float32 ids are refused: use integers."""
        self._transfer(id, out=out, out_ids=ids)

    def SparsePush(self, id: Any, ids: Any, val: Any, evt: Any = None) -> None:
        """Adds a row at each id, even if that repeats."""
        self._transfer(id, evt, val=val, ids=ids)

    def SDPushPull(self, id: Any, ids: Any, val: Any, out: Any, evt: Any = None) -> None:
        """Adds rows, then reads the whole tensor."""
        self._transfer(id, evt, val=val, ids=ids, out=out)

    def SSPushPull(self, id: Any, ids: Any, val: Any, out_ids: Any, out: Any, evt: Any = None) -> None:
        """Adds rows, then reads rows."""
        self._transfer(id, evt, val=val, ids=ids, out=out, out_ids=out_ids)

    def Wait(self, id: Any) -> None:
        """Waits for the transfers of a tensor that have been started."""
        self._handle.wait(_integer(id))

    def _use_data(self, pushes: bool, keys: Any, n: Any, array: _core.Tensor, lengths: Any) -> int:
        return self._handle.use_data(
            pushes, _items(keys, n, "keys", integer), array, _items(lengths, n, "lengths", integer)
        )

    def PushData(self, keys: Any, n: Any, val: Any, lengths: Any) -> int:
        """Adds to `n` records, which start as zeros. They lie one after another in `val`. Returns a query."""
        return self._use_data(True, keys, n, array_handle(val, "val"), lengths)

    def PullData(self, keys: Any, n: Any, out: Any, lengths: Any) -> int:
        """Reads `n` records, one after another. Returns a query."""
        return self._use_data(False, keys, n, array_handle(out, "out"), lengths)

    def WaitData(self, query: Any) -> None:
        """Waits for a query."""
        self._handle.wait_data(_integer(query, "the query"))

    def Clear(self, id: Any) -> None:
        """Makes this worker forget a tensor."""
        self._handle.clear(_integer(id))

    def ClearOnServer(self, id: Any) -> None:
        """Deletes a tensor from the servers, if they have it."""
        self._handle.clear_on_servers(_integer(id))

    def SaveParam(self, id: Any, dir: Any) -> None:
        """Writes `<dir>/<id>_<shard>.dat` for each server: the raw floats, in equal runs of rows."""
        self._handle.save_param(_integer(id), _folder(dir))

    def LoadParam(self, id: Any, dir: Any) -> None:
        """Replaces the tensor with what `SaveParam` wrote."""
        self._handle.load_param(_integer(id), _folder(dir))

    def startRecord(self, dir: Any) -> None:
        """Starts the file `<dir>/loads_<rank>.txt`."""
        self._handle.start_record(_folder(dir))

    def getLoads(self) -> None:
        """Adds each tensor's traffic since the last call to that file."""
        self._handle.write_loads()

    def traffic(self) -> _core.Traffic:
        """This worker's `messages`, `bytes_sent`, `bytes_received`, `rows_pushed` and `rows_pulled` so far."""
        return self._handle.traffic()


def get_worker_communicate() -> WorkerCommunicator:
    """This worker's access to the servers. It calls `worker_init` unless the process has joined."""
    return WorkerCommunicator(_core.WorkerCommunicator.get())
