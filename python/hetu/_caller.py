"""Finds the user's line."""

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

# Our context managers, copies and cached properties are called through the standard library.
_OURS = (os.path.dirname(__file__) + os.sep, contextlib.__file__, copy.__file__, functools.__file__)

_source_line: ContextVar[tuple[str, int] | None] = ContextVar("source_line", default=None)


@contextlib.contextmanager
def at_line(line: tuple[str, int] | None) -> Iterator[None]:
    """For an importer: the nodes that it makes come from this line of the imported code."""
    token = _source_line.set(line)
    try:
        yield
    finally:
        _source_line.reset(token)


def is_ours(frame: FrameType) -> bool:
    """Whether it runs this package's code."""
    return frame.f_code.co_filename.startswith(_OURS)


def user_line() -> tuple[str, int]:
    """The file and line of the innermost call from outside this package."""
    if (line := _source_line.get()) is not None:
        return line
    frame = sys._getframe(1)
    while is_ours(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def user_location() -> str:
    """That line as errors name it, such as "train.py:41"."""
    file, line = user_line()
    return f"{os.path.basename(file)}:{line}"
