"""Queues of work that run apart from the caller, and points in them."""

from collections import deque

from .. import _core
from .._arguments import instance
from .._attributes import Guarded
from .._device import DLContext, to_device


class Stream(Guarded):
    """Runs its copies in order. On the CPU it is a worker thread."""

    def __init__(self, ctx: DLContext) -> None:
        self._in_flight: deque[tuple[_core.Event, _core.Tensor, _core.Tensor]] = deque()
        self.ctx = ctx
        self.handle = _core.create_stream(to_device(ctx))

    def sync(self) -> None:
        """Waits for all the work so far."""
        self.handle.synchronize()
        self._release_finished()

    def copy(self, target: _core.Tensor, source: _core.Tensor, event: "Event | None") -> None:
        """Queues a copy between two handles, and keeps both alive until it is done."""
        events = [_core.create_event(to_device(self.ctx))]
        if event is not None:
            events.append(instance(event, Event, "event_handle").handle)
        self._release_finished()
        target.copy_on(source, self.handle)
        for each in events:
            self.handle.record(each)
        self._in_flight.append((events[0], target, source))

    def _release_finished(self) -> None:
        while self._in_flight and self._in_flight[0][0].reached():
            self._in_flight.popleft()

    def __del__(self) -> None:
        if self._in_flight:
            self.sync()


class Event(Guarded):
    """Marks a point in a stream."""

    def __init__(self, ctx: DLContext) -> None:
        self.ctx = ctx
        self.handle = _core.create_event(to_device(ctx))

    def record(self, stream_handle: Stream) -> None:
        """Moves the mark to the end of the stream's work so far."""
        instance(stream_handle, Stream, "stream_handle").handle.record(self.handle)

    def sync(self) -> None:
        """Waits for the work before the mark."""
        self.handle.synchronize()


def create_stream_handle(ctx: DLContext) -> Stream:
    """A new stream on a device."""
    return Stream(ctx)


def create_event_handle(ctx: DLContext) -> Event:
    """A new event for the streams of a device."""
    return Event(ctx)
