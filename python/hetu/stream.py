"""Queues of work that run apart from the caller, and points in them."""

from .arrays._stream import Event, Stream, create_event_handle, create_stream_handle

__all__ = ["Event", "Stream", "create_event_handle", "create_stream_handle"]
