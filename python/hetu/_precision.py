"""The Executor's options for arithmetic."""

from . import _core


def precision_of(amp: object, numerics: object, check_nan: object) -> _core.Precision:
    return _core.Precision()
