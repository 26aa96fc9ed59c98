"""What a row of the sweep is: the same work in Hetu and in PyTorch, and its inputs at two sizes."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Size = tuple[int, ...]
Tensor = Any  # a node of Hetu's, or a tensor of PyTorch's
Function = Callable[..., Any]


class LazyModule:
    """Imports on first use, so that each process holds only its own framework."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self._module), name)
        setattr(self, name, value)
        return value


ht, torch, F = LazyModule("hetu"), LazyModule("torch"), LazyModule("torch.nn.functional")


@dataclass
class Input:
    shape: Size
    role: str  # "data" and "weight" have gradients; "fixed" is fed without one; "state" stays in the executor
    draw: Callable[[np.random.Generator, Size], np.ndarray]
    image: bool = False  # lies in memory as (batch, height, width, channels)


def normal(rng: np.random.Generator, shape: Size) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def X(*shape: int) -> Input:
    return Input(shape, "data", normal)


def W(*shape: int) -> Input:
    return Input(shape, "weight", normal)


def State(*shape: int) -> Input:
    return Input(shape, "state", normal)


def Fixed(*shape: int) -> Input:
    return Input(shape, "fixed", normal)


def Positive(*shape: int) -> Input:
    return Input(shape, "data", lambda rng, s: rng.random(s, np.float32) + 0.5)


def Contracting(rows: int, columns: int) -> Input:
    """A weight under which a recurrence forgets its rounding errors."""
    return Input((rows, columns), "weight", lambda rng, s: normal(rng, s) * (0.5 / math.sqrt(columns)))


def Image(batch: int, channels: int, height: int, width: int) -> Input:
    return Input((batch, height, width, channels), "data", normal, image=True)


def Ids(limit: Tensor, *shape: int) -> Input:
    return Input(shape, "fixed", lambda rng, s: rng.integers(limit, size=s))


def PaddingMask(batch: int, length: int) -> Input:
    def draw(rng: np.random.Generator, _: Size) -> np.ndarray:
        hidden = np.arange(length) >= rng.integers(length // 2, length, (batch, 1, 1, 1))
        return np.where(hidden, -np.inf, 0).astype(np.float32)

    return Input((batch, 1, 1, length), "fixed", draw)


@dataclass
class Row:
    name: str
    hetu: Function
    torch: Function
    inputs: Callable[..., list[Any]]  # from a size; what is no Input passes as it is
    small: Size
    large: Size
    modes: str = "f fb"
    dtype: str = "float32"  # "bf16" is amp="bf16" beside torch.autocast
    random: bool = False  # only the mean and the deviation can agree
    tolerance: float = 1e-3  # as a share of the largest value


ROWS: dict[str, Row] = {}


def row(name: str, *rest: Any, **options: Any) -> None:
    ROWS[name] = Row(name, *rest, **options)
