"""Finds the user's line."""

import contextlib
import copy
import functools
import os
import sys
from types import FrameType

# Our context managers, copies and cached properties are called through the standard library.
_OURS = (os.path.dirname(__file__) + os.sep, contextlib.__file__, copy.__file__, functools.__file__)


def is_ours(frame: FrameType) -> bool:
    """Whether it runs this package's code."""
    return frame.f_code.co_filename.startswith(_OURS)


def user_line() -> tuple[str, int]:
    """The file and line of the innermost call from outside this package."""
    frame = sys._getframe(1)
    while is_ours(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def user_location() -> str:
    """That line as errors name it, such as "train.py:41"."""
    file, line = user_line()
    return f"{os.path.basename(file)}:{line}"
