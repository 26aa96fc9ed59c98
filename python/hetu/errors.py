"""Hetu's errors. Each also derives from the built-in that fits, and the call that raised one has changed nothing."""

from ._caller import user_location


class HetuError(Exception):
    """The base of all errors. `location` is the file and line of the user's call that failed."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.location = user_location()

    def __str__(self) -> str:
        message = str(self.args[0])
        return message if f"({self.location})" in message else f"{message} (called at {self.location})"


class HetuValueError(HetuError, ValueError):
    """An argument or a feed is missing or out of its domain."""


class ShapeError(HetuValueError):
    """Operands do not fit each other."""


class HetuTypeError(HetuValueError, TypeError):
    """The wrong kind of object, such as a string for a tensor."""


class HetuAttributeError(HetuValueError, AttributeError):
    """An assignment to an attribute would have no effect."""


class HetuIndexError(HetuError, IndexError):
    """An id or position is out of range."""


class HetuMemoryError(HetuError, MemoryError):
    """An allocation cannot be met."""


class HetuOSError(HetuError, OSError):
    """A file cannot be read or written, or is damaged."""


class DeviceError(HetuError, RuntimeError):
    """A device is absent or failed."""


class HetuTimeoutError(HetuError, TimeoutError):
    """Another process did not answer in time."""


class CommunicationError(HetuError, RuntimeError):
    """Another process died, refused a request, or disagrees with this one."""


class EndOfData(HetuError, EOFError):
    """An iterator that feeds a graph has no more batches."""
