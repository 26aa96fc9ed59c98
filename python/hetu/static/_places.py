"""Devices, and labels on operators."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from .. import _core
from .._arguments import integer, listed, text
from .._device import DLContext, cpu, gpu
from ..arrays._array import empty
from ..errors import DeviceError, HetuError, HetuValueError
from ..graph._placement import DeviceGroup, _current
from . import unique_name
from ._program import building, current_tags


class NoSuchHardware(HetuError, AssertionError):
    """Hetu has no back end for a vendor's device."""


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Adds a level to the attribute "op_namescope" of new operators. A repeated label gets a number."""
    if not text(prefix, "prefix"):
        raise HetuValueError("the prefix cannot be empty")
    label = unique_name.generate(f"{current_tags()['op_namescope']}{prefix}").removesuffix("_0")
    with building({"op_namescope": f"{label}/"}):
        yield


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Places new nodes on 'cpu' or 'gpu:N'. With 'gpu' or None they run on the executor's own device."""
    if device is not None and not (isinstance(device, str) and re.fullmatch(r"cpu|gpu(:\d+)?", device)):
        raise HetuValueError(f"the device is {device!r}, but must be 'cpu', 'gpu', 'gpu:N' or None")
    token = _current.set(None if device in (None, "gpu") else DeviceGroup(cpu(0) if device == "cpu" else str(device)))
    try:
        yield
    finally:
        _current.reset(token)


def _numbers_in(variable: str) -> list[int]:
    value = os.environ.get(variable, "")
    if not re.fullmatch(r"(\d+(,\d+)*)?", value):
        raise HetuValueError(f"{variable} is {value!r}, but must be whole numbers with commas between them")
    return [int(item) for item in value.split(",") if item]


def cpu_places(device_count: int | None = None) -> list[DLContext]:
    """The CPU, `device_count` times; by default as often as `CPU_NUM` says, or once."""
    return [cpu(0)] * (
        [*_numbers_in("CPU_NUM"), 1][0] if device_count is None else integer(device_count, "device_count")
    )


def gpu_count() -> int:
    # HETU_DEVICE_MAP makes every number a GPU.
    for count in range(1 if os.environ.get("HETU_DEVICE_MAP") else 1024):
        try:
            empty((1,), gpu(count))
        except DeviceError:
            return count
    return count + 1


def cuda_places(device_ids: Sequence[int] | int | None = None) -> list[DLContext]:
    """Those GPUs; by default the ones that `FLAGS_selected_gpus` lists, or all."""
    if not _core.cuda_available():
        raise DeviceError("there is no GPU to use. `python -m hetu info` says why")
    if device_ids is None:
        device_ids = _numbers_in("FLAGS_selected_gpus") or range(gpu_count())
    return [gpu(index) for index in ([device_ids] if isinstance(device_ids, int) else listed(device_ids, "device_ids"))]


def xpu_places(device_ids: Sequence[int] | None = None) -> NoReturn:
    """Raises an AssertionError, as Paddle does without that hardware."""
    raise NoSuchHardware("Hetu has no XPU back end. Use cpu_places or cuda_places")
