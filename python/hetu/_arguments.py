"""Turns the arguments that users pass into those that the extension takes, or says why it cannot."""

import operator
import os
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

from . import _core
from .errors import HetuTypeError, HetuValueError, ShapeError

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | np.ndarray[Any, Any]
Number: TypeAlias = SupportsFloat
PathLike: TypeAlias = str | os.PathLike[str]

_T = TypeVar("_T")


def refuse(value: object, name: str, expected: str) -> NoReturn:
    raise HetuTypeError(f"{name} must be {expected}, not the {type(value).__name__} {reprlib.repr(value)}")


def instance(value: object, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        refuse(value, name, f"of type {kind.__name__}")
    return value


def is_number(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    return isinstance(value, int | float)


def number(value: Any, name: str) -> float:
    if not is_number(value):
        refuse(value, name, "a number")
    try:
        return float(np.asarray(value, np.float64).item())
    except OverflowError:
        refuse(value, name, "a number that a float can hold")


def scalar(value: Any, name: str) -> int | float:
    """A number that stays an integer if it is one, and int64 holds it."""
    item = value.item() if isinstance(value, np.ndarray | np.generic) and is_number(value) else value
    return int(item) if isinstance(item, int) and -(2**63) <= item < 2**63 else number(value, name)


def integer(value: Any, name: str) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        refuse(value, name, "an integer")
    if not -(2**63) <= result < 2**63:
        raise HetuValueError(f"{name} is {result}, which does not fit in 64 bits")
    return result


def size(value: int, name: str) -> int:
    if (result := integer(value, name)) < 1:
        raise HetuValueError(f"{name} is {result}, but must be at least 1")
    return result


def whole(value: Any, name: str) -> int:
    """What `int` makes of a count that classic programs compute with floats."""
    try:
        return integer(int(value), name)
    except (TypeError, ValueError, OverflowError):
        refuse(value, name, "an integer")


def byte_count(value: Any, name: str) -> int:
    if (count := whole(value, name)) < 0:
        raise HetuValueError(f"{name} is {value}, but is a count of bytes and cannot be negative")
    return count


def function(value: Any, name: str) -> Callable[..., Any]:
    if not callable(value):
        refuse(value, name, "a function")
    return cast(Callable[..., Any], value)


def seed_bits(value: Any) -> int:
    """Any integer, as the 64 bits that key random numbers."""
    return (value if isinstance(value, int) else integer(value, "the seed")) % 2**64


def listed(value: Any, name: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        refuse(value, name, "a list")
    return list(value)


def integers(value: Any, name: str) -> tuple[int, ...]:
    """One integer for each axis. A lone integer is a list of one."""
    items = listed(value, name) if isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0 else [value]
    if len(items) > _core.MAX_RANK:
        raise ShapeError(f"{name} has {len(items)} entries, but a tensor can have at most {_core.MAX_RANK} axes")
    return tuple(integer(item, name) for item in items)


def declared_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(-1 if size is None else integer(size, "a size") for size in listed(shape, "shape"))
    if min(sizes, default=0) < -1 or len(sizes) > _core.MAX_RANK:
        raise ShapeError(f"the shape is {sizes}, but must have at most {_core.MAX_RANK} sizes, with -1 or None for any")
    return sizes


def pair(value: Any, name: str) -> tuple[int, ...]:
    """The vertical and the horizontal value, from one number or two."""
    values = integers(value, name)
    if len(values) not in (1, 2):
        raise HetuValueError(f"{name} is {values}, but must be one integer or a pair")
    return values[0], values[-1]


def text(value: object, name: str) -> str:
    """A string that UTF-8 can hold."""
    return instance(value, str, name).encode(errors="backslashreplace").decode()


def choice(value: object, name: str, options: Iterable[str]) -> str:
    """The one of `options` that `value` spells, in any letter case."""
    by_lower = {option.lower(): option for option in options}
    if not isinstance(value, str) or value.lower() not in by_lower:
        raise HetuValueError(f"{name} is {value!r}, but must be one of {', '.join(by_lower.values())}")
    return by_lower[value.lower()]


def checked_path(value: object) -> PathLike:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        refuse(value, "the path", "a str or a pathlib.Path, without NUL")
    return value
