"""The counters that name variables: "fc_0", "fc_1", and so on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_counts = [Counter[str]()]


class Numbered(str):
    """A name that only the order of their making tells from others of its `stem`."""

    stem = ""

    def __add__(self, suffix: str) -> "Numbered":
        return _numbered(f"{self}{suffix}", self.stem + suffix)


def _numbered(name: str, stem: str) -> Numbered:
    numbered = Numbered(name)
    numbered.stem = stem
    return numbered


def generate(key: str) -> str:
    """`key` and the count of the earlier calls with it."""
    _counts[-1][key] += 1
    return _numbered(f"{key}_{_counts[-1][key] - 1}", key.stem if isinstance(key, Numbered) else key)


@contextmanager
def guard() -> Iterator[None]:
    """Counts from 0 inside `with`, so that a model which is built twice gets the same names, and shares its weights."""
    _counts.append(Counter())
    try:
        yield
    finally:
        _counts.pop()
