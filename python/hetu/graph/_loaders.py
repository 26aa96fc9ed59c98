"""Nodes that yield a batch in each run."""

import inspect
import itertools
import mmap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, SupportsInt

import numpy as np

from .. import _core
from .._arguments import function, listed, text, whole
from .._device import is_gpu_ctx
from ..arrays._array import HOST, tensor_of
from ..errors import HetuTypeError, HetuValueError
from ._node import Ctx, Op, site_for
from ._placement import get_current_context

_string_loaders = itertools.count()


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


class Dataloader:
    """Cuts a copy of `raw_data`, or of `func(raw_data)`, into batches of rows, over and over.

    It serves the Executor's group of the same `name`. `drop_last=False` keeps a short last batch. With `shuffle` each
    epoch has an order of its own, which is the same for all loaders of equal length, so inputs keep their labels.
    A memory-mapped array is not copied: its rows are read from the file when they are needed.
    A list of byte strings serves the JPEG operators; its batches hold a key for each string.
    """

    def __init__(
        self,
        raw_data: Any,
        batch_size: SupportsInt,
        name: str = "default",
        func: Callable[[Any], Any] | None = None,
        drop_last: bool = True,
        shuffle: bool = False,
    ) -> None:
        self.name, self.drop_last, self.shuffle = text(name, "a loader's name"), bool(drop_last), bool(shuffle)
        rows = whole(batch_size, "batch_size")
        given = raw_data if func is None else function(func, "func")(raw_data)
        self.strings: list[bytes] = []
        if isinstance(given, list | tuple) and given and all(isinstance(item, bytes | bytearray) for item in given):
            self.strings, self.number = [bytes(item) for item in given], next(_string_loaders)
            given = [(self.number, row) for row in range(len(given))]
        mapped = _mapped(given, self.name)
        data = mapped or tensor_of(given, f'the data of the loader "{name}"').copy_to(_core.cpu(0))
        options = _core.LoaderOptions(self.name, self.drop_last, self.shuffle, mapped is not None)
        self.handle = _core.Dataloader(data, rows, options)

    @property
    def batch_size(self) -> int:
        """As given, but at most all rows."""
        return self.handle.batch_size

    @property
    def batch_num(self) -> int:
        """The batches in an epoch."""
        return self.handle.batch_num

    @property
    def last_batch_size(self) -> int:
        """The rows of the batch that was consumed last."""
        return self.handle.last_batch_size

    def __repr__(self) -> str:
        return f"<Dataloader {self.name!r}: {self.batch_num} batches of {self.batch_size}{', shuffled' * self.shuffle}>"


def _loader(spec: Any) -> Dataloader:
    if isinstance(spec, Dataloader):
        return spec
    args, kwargs = ([], spec) if isinstance(spec, Mapping) else (listed(spec, "a loader that is no Dataloader"), {})
    try:
        inspect.signature(Dataloader).bind(*args, **kwargs)
    except TypeError as error:
        raise HetuTypeError(f"these are not the arguments of a Dataloader: {error}") from None
    return Dataloader(*args, **kwargs)


class DataloaderOp(Op):
    """Yields the next batch of the one of its `dataloaders` that is named like the run's group."""

    def __init__(self, dataloaders: Sequence[Any]) -> None:
        loaders = [_loader(spec) for spec in listed(dataloaders, "dataloaders")]
        site, group = site_for(None)
        super().__init__(_core.dataloader_op([loader.handle for loader in loaders], site), [], group)
        self.dataloaders = {loader.name: loader for loader in loaders}
        self._strings = {loader.number: loader.strings for loader in loaders if loader.strings}
        if 0 < len(self._strings) < len(loaders):
            raise HetuValueError("either all loaders of a dataloader_op hold byte strings, or none does")

    @property
    def holds_bytes(self) -> bool:
        return bool(self._strings)

    def bytes_of(self, key: Any) -> bytes:
        """The string that one row of a batch stands for."""
        return self._strings[int(key[0])][int(key[1])]


def dataloader_op(dataloaders: Sequence[Any]) -> DataloaderOp:
    """A node over some loaders, each a Dataloader, a list of its arguments, or a dict of them."""
    return DataloaderOp(dataloaders)


class GNNDataLoaderOp(Op):
    """Yields `handler(graph)` for the current graph, which all instances share."""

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
