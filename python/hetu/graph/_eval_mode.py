"""Parts of a graph that stay in inference mode while the rest trains."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .. import _core


class _Block(threading.local):
    enabled = False


_block = _Block()


def in_eval_mode() -> bool:
    return _block.enabled


@contextmanager
def eval_mode(enabled: bool = True) -> Iterator[None]:
    """The dropout, attention and batch norm that are made inside `with` compute as in inference, in every run.

    Nothing is dropped, and running statistics are read and not moved. Gradients flow as ever.
    """
    outer, _block.enabled = _block.enabled, bool(enabled)
    try:
        with module_mode(training=True):
            yield
    finally:
        _block.enabled = outer


@contextmanager
def module_mode(training: bool) -> Iterator[None]:
    """A module's own mode, which replaces that of the module that calls it, but yields to `eval_mode`."""
    outer = _core.set_eval_mode(_block.enabled or not training)
    try:
        yield
    finally:
        _core.set_eval_mode(outer)
