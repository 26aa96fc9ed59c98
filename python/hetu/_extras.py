"""Imports of the packages that only some features need."""

import contextlib
from collections.abc import Iterator

from .errors import HetuError


class MissingExtraError(HetuError, ImportError):
    """A package that this feature needs is not installed."""


@contextlib.contextmanager
def needing(extra: str, packages: str) -> Iterator[None]:
    """Makes an import that fails within it name the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the package {error.name}, of Hetu's extra [{extra}]. Run: pip install {packages}"
        ) from None
