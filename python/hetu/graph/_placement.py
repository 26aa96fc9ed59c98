"""Scopes that place the nodes built within them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TypeAlias

from .. import _core
from .._arguments import refuse
from .._attributes import Guarded
from .._device import DLContext, is_gpu_ctx, on_its_host, rcpu, rgpu
from ..errors import HetuValueError

Member: TypeAlias = DLContext | tuple[DLContext, ...]
Placement: TypeAlias = "DLContext | DeviceGroup | str | Sequence[DLContext | str | tuple[DLContext | str, ...]]"


def _device(item: object) -> DLContext:
    if isinstance(item, DLContext):
        return item
    if not isinstance(item, str):
        refuse(item, "ctx", "a device such as ht.cpu(0), a string such as 'gpu:0', or a list of those")
    match = re.fullmatch(r"(?:(.+):)?(cpu|gpu):(\d+)", item.strip(), re.IGNORECASE)
    if match is None:
        raise HetuValueError(f"{item!r} is no device. Write [host:]cpu:N or [host:]gpu:N")
    return (rgpu if match[2].lower() == "gpu" else rcpu)(match[1] or "localhost", int(match[3]))


class DeviceGroup(Sequence[Member], Guarded):
    """A list of devices. CPUs are servers; a GPU, or a tuple of devices, is one worker."""

    def __init__(self, ctxs: Placement) -> None:
        items: Sequence[object]
        if isinstance(ctxs, str):
            items = re.findall(r"[^,;\s]+", ctxs)
        else:
            items = ctxs if isinstance(ctxs, list | DeviceGroup) else [ctxs]
        self._members = tuple(tuple(map(_device, item)) if isinstance(item, tuple) else _device(item) for item in items)
        if not self._members:
            raise HetuValueError("a group needs at least one device")

    @property
    def workers(self) -> list[Member]:
        return [member for member in self._members if isinstance(member, tuple) or is_gpu_ctx(member)]

    @property
    def servers(self) -> list[Member]:
        return [member for member in self._members if member not in self.workers]

    @property
    def worker_num(self) -> int:
        return len(self.workers)

    @property
    def server_num(self) -> int:
        return len(self.servers)

    @property
    def local_device(self) -> DLContext | None:
        """The only device, if there is just one and it is on this host."""
        first = self._members[0]
        return first if len(self._members) == 1 and isinstance(first, DLContext) and first.local else None

    @cached_property
    def placement(self) -> _core.Placement:
        """As the runtime takes it."""
        members = [member if isinstance(member, tuple) else (member,) for member in self._members]
        return _core.Placement([[(on_its_host(item), item.hostname) for item in member] for member in members])

    def __getitem__(self, index: int) -> Member:  # type: ignore[override]
        return self._members[index]

    def __len__(self) -> int:
        return len(self._members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceGroup) and self._members == other._members

    def __hash__(self) -> int:
        return hash(self._members)

    def __repr__(self) -> str:
        return f"DeviceGroup({', '.join(map(repr, self._members))})"


_current: ContextVar[DeviceGroup | None] = ContextVar("hetu_context", default=None)


def get_current_context() -> DeviceGroup | None:
    """The group of the innermost `context` scope."""
    return _current.get()


@contextmanager
def context(ctx: Placement) -> Iterator[DeviceGroup]:
    """Places the nodes, and the Executor, that are built within it. Scopes nest, and a node's `ctx=` overrides."""
    group = DeviceGroup(ctx)
    token = _current.set(group)
    try:
        yield group
    finally:
        _current.reset(token)


def group_for(ctx: "Placement | None") -> DeviceGroup | None:
    """Where something that was given `ctx` belongs."""
    return _current.get() if ctx is None else DeviceGroup(ctx)
