"""Serves a picture of an executor's graph."""

from typing import Any

import hetu as ht
from hetu.drawing import DrawingServer

_serving: list[DrawingServer] = []


def show(executor: ht.Executor, port: int = 9997, **options: Any) -> str:
    """Serves the picture to this host alone, in place of any earlier one, until `close` or the program's end.

    It prints and returns the address. Port 0 takes a free one. The options are those of `hetu.draw`.
    """
    drawing = ht.draw(executor, **options)
    close()
    _serving.append(drawing.serve(port))
    print(f"The graph is at {_serving[0].url}")
    return _serving[0].url


def close() -> None:
    """Stops serving."""
    while _serving:
        _serving.pop().close()
