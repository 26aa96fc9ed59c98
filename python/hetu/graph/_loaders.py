"""Nodes that yield a batch in each run."""

import hashlib
import inspect
import mmap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, SupportsInt

import numpy as np

from .. import _core
from .._arguments import function, listed, text, whole
from .._attributes import Guarded
from .._device import is_gpu_ctx
from ..arrays._array import HOST, tensor_of
from ..errors import HetuTypeError, HetuValueError
from ._node import Ctx, Op, site_for
from ._placement import get_current_context


def _digest(strings: Sequence[bytes]) -> int:
    """Equal for equal strings in every process, so that replicas and checkpoints can compare loaders by their keys."""
    digest = hashlib.sha256(np.array([len(string) for string in strings], "<i8").tobytes())
    for string in strings:
        digest.update(string)
    return int.from_bytes(digest.digest()[:6], "little")


def _mapped(data: Any, name: str) -> _core.Tensor | None:
    """A tensor over the very memory of an array that lies in a memory map."""
    owner = data
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not isinstance(data, np.ndarray) or not isinstance(owner, mmap.mmap):
        return None
    tensor = _core.Tensor.borrow(data)
    if tensor is None:
        warnings.warn(
            f'the loader "{name}" copies its memory-mapped {data.dtype} array, since only a row-major one of '
            "float16/32/64, int32/64, uint8 or bool can be read in place. ht.iterable_op can read any in batches",
            stacklevel=3,
        )
    return tensor


class Dataloader(Guarded):
    """Cuts a copy of `raw_data`, or of `func(raw_data)`, into batches of rows, over and over.

    It serves the Executor's group of the same `name`. By default a group that trains drops a short last batch, and any
    other keeps it unless its graph fixes the batch size; `drop_last` decides for both. With `shuffle` each epoch has an
    order of its own, which is the same for all loaders of a group, so inputs keep their labels.
    A memory-mapped array is not copied: its rows are read from the file when they are needed.
    A list of byte strings serves the JPEG operators; its batches hold a key for each string.
    """

    _equal_batches = False

    def __init__(
        self,
        raw_data: Any,
        batch_size: SupportsInt,
        name: str = "default",
        func: Callable[[Any], Any] | None = None,
        drop_last: bool | None = None,
        shuffle: bool = False,
    ) -> None:
        self._name, self._shuffle = text(name, "a loader's name"), bool(shuffle)
        self._drop_last = None if drop_last is None else bool(drop_last)
        rows = whole(batch_size, "batch_size")
        given = raw_data if func is None else function(func, "func")(raw_data)
        self._strings: list[bytes] = []
        if isinstance(given, list | tuple) and given and all(isinstance(item, bytes | bytearray) for item in given):
            self._strings = [bytes(item) for item in given]
            self._key = _digest(self._strings)
            given = [(self._key, row) for row in range(len(given))]
        mapped = _mapped(given, self.name)
        data = mapped or tensor_of(given, f'the data of the loader "{name}"').copy_to(_core.cpu(0))
        options = _core.LoaderOptions(self.name, self.drop_last, self.shuffle, mapped is not None, self._equal_batches)
        self._handle = _core.Dataloader(data, rows, options)

    @property
    def name(self) -> str:
        """Of the group that it serves."""
        return self._name

    @property
    def drop_last(self) -> bool | None:
        """As given. None leaves it to the group."""
        return self._drop_last

    @property
    def shuffle(self) -> bool:
        """Whether each epoch has an order of its own."""
        return self._shuffle

    @property
    def batch_size(self) -> int:
        """As given, but at most all rows."""
        return self._handle.batch_size

    @property
    def batch_num(self) -> int:
        """The batches in an epoch of the Executor that was given it last, whose `get_batch_num` is exact.

        Before that, `drop_last` says whether a short last batch counts. By default it does only if the loader does not
        shuffle, and a word of its name begins with "val", "eval", "test", "dev", "pred" or "infer".
        """
        return self._handle.batch_num

    @property
    def last_batch_size(self) -> int:
        """The rows of the batch that was consumed last."""
        return self._handle.last_batch_size

    def __repr__(self) -> str:
        return f"<Dataloader {self.name!r}: {self.batch_num} batches of {self.batch_size}{', shuffled' * self.shuffle}>"


class _ListedLoader(Dataloader):
    """The classic `[data, batch_size, name]`, whose programs count on equal batches."""

    _equal_batches = True


def _loader(spec: Any) -> Dataloader:
    if isinstance(spec, Dataloader):
        return spec
    args, kwargs = ([], spec) if isinstance(spec, Mapping) else (listed(spec, "a loader that is no Dataloader"), {})
    try:
        inspect.signature(Dataloader).bind(*args, **kwargs)
    except TypeError as error:
        raise HetuTypeError(f"these are not the arguments of a Dataloader: {error}") from None
    return _ListedLoader(*args) if args else Dataloader(**kwargs)


class DataloaderOp(Op):
    """Yields the next batch of the one of its `dataloaders` that is named like the run's group."""

    def __init__(self, dataloaders: Sequence[Any]) -> None:
        loaders = [_loader(spec) for spec in listed(dataloaders, "dataloaders")]
        site, group = site_for(None)
        super().__init__(_core.dataloader_op([loader._handle for loader in loaders], site), [], group)
        self._loaders = {loader.name: loader for loader in loaders}
        self._strings = {loader._key: loader._strings for loader in loaders if loader._strings}
        if self._strings and not all(loader._strings for loader in loaders):
            raise HetuValueError("either all loaders of a dataloader_op hold byte strings, or none does")

    @property
    def dataloaders(self) -> dict[str, Dataloader]:
        """By name."""
        return dict(self._loaders)

    @property
    def holds_bytes(self) -> bool:
        return bool(self._strings)

    def bytes_of(self, key: Any) -> bytes:
        """The string that one row of a batch stands for."""
        return self._strings[int(key[0])][int(key[1])]


def dataloader_op(dataloaders: Sequence[Any]) -> DataloaderOp:
    """A node over some loaders, each a Dataloader, a list of its arguments, or a dict of them.

    A list without `drop_last` drops a short last batch in every group, as in classic Hetu.
    """
    return DataloaderOp(dataloaders)


class GNNDataLoaderOp(Op):
    """Yields `handler(graph)` for the current graph, which all instances share."""

    _assignable = ("handler",)

    graph: ClassVar[Any] = None
    nxt_graph: ClassVar[Any] = None

    def __init__(self, handler: Callable[[Any], Any], ctx: Ctx = HOST) -> None:
        # Within a scope, the default must not be taken for the first of its CPU workers.
        scope = get_current_context()
        among_cpus = scope is not None and not any(
            is_gpu_ctx(device) for member in scope for device in (member if isinstance(member, tuple) else [member])
        )
        site, group = site_for(None if ctx is HOST and among_cpus else ctx)
        super().__init__(_core.placeholder("GNNDataLoaderOp", None, None, site), [], group)
        self.handler = function(handler, "handler")

    @classmethod
    def step(cls, graph: Any) -> None:
        """Makes the queued graph current, and queues `graph`. Call it twice before the first run."""
        GNNDataLoaderOp.graph, GNNDataLoaderOp.nxt_graph = GNNDataLoaderOp.nxt_graph, graph

    def current(self) -> Any:
        if GNNDataLoaderOp.graph is None:
            raise HetuValueError(f"{self!r} has no graph: call GNNDataLoaderOp.step twice before the first run")
        return self.handler(GNNDataLoaderOp.graph)
