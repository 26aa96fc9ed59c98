"""What makes a function a link, and the arguments that links take."""

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

from .. import _core
from .._arguments import Number, instance, integer, number
from ..arrays._array import NDArray, array_handle
from ..arrays._stream import Stream
from ..errors import HetuError, HetuValueError, ShapeError

Arr: TypeAlias = NDArray | _core.Tensor
OnStream: TypeAlias = Stream | None
Shape: TypeAlias = tuple[int, ...]

_P = ParamSpec("_P")

# A message's subject: an inner link, or a node of a cached graph, whose line is that of some earlier call.
_SUBJECT = re.compile(r'^\w+( "\w*")?( \(.*?:\d+\))?: ')


def link(function: Callable[_P, None]) -> Callable[_P, None]:
    """Waits for any `stream` argument before `function` runs, and puts its name into its errors."""
    names = function.__code__.co_varnames
    position = names.index("stream") if "stream" in names else sys.maxsize

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            stream = args[position] if len(args) > position else kwargs.get("stream")
            if stream is not None:
                instance(stream, Stream, "stream").sync()
            function(*args, **kwargs)
        except HetuError as error:
            raise type(error)(f"{function.__name__}: {_SUBJECT.sub('', error.args[0])}") from None

    return call


def handle(array: object) -> _core.Tensor:
    return array_handle(array, "each array")


def shape_of(array: Arr) -> Shape:
    """The shape that a graph sees, where there is no rank 0."""
    return handle(array).shape or (1,)


def image_shape(array: Arr) -> Shape:
    shape = shape_of(array)
    if len(shape) != 4:
        raise ShapeError(f"the shape {shape} must have the axes batch, channels, height and width")
    return shape


def common_shape(first: Arr, second: Arr) -> Shape:
    if shape_of(first) != shape_of(second):
        raise ShapeError(f"the shapes {shape_of(first)} and {shape_of(second)} must be equal")
    return shape_of(first)


def bounded(value: Number, name: str, *, below: float = math.inf, at_most: float = math.inf) -> float:
    """A finite number that is not negative."""
    result = number(value, name)
    if not (0 <= result < below and result <= at_most):
        limit = f"below {below}" if at_most == math.inf else f"at most {at_most}"
        raise HetuValueError(f"{name} is {result}, but must be at least 0 and {limit}")
    return result


def buffer_lists(buffer: Arr, name: str, count: int, rank: int) -> list[Shape]:
    """The `count` lists of `rank` integers that lie end to end in an array."""
    entries: list[Any] = handle(buffer).numpy().ravel().tolist()
    if len(entries) != count * rank:
        raise ShapeError(f"{name} has {len(entries)} entries, but needs {count * rank} for arrays of {rank} axes")
    values = tuple(integer(entry, f"each entry of {name}") for entry in entries)
    return [values[index * rank : (index + 1) * rank] for index in range(count)]
