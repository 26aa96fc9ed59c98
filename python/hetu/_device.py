"""Names of devices. Users' pickles of them name this module, so it keeps its path."""

import os
from dataclasses import dataclass

from . import _core
from ._arguments import instance, integer
from .errors import DeviceError, HetuValueError

_CPU, _GPU = 1, 2


@dataclass(frozen=True)
class DLContext:
    """The name of a device. Naming one that is absent is harmless; using it is an error that says why."""

    device_id: int
    device_type: int
    hostname: str = "localhost"

    def __post_init__(self) -> None:
        object.__setattr__(self, "device_id", integer(self.device_id, "a device's id"))
        if not 0 <= self.device_id < 2**31:
            raise HetuValueError(f"there can be no device {self.device_id}")
        if instance(self.hostname, str, "hostname") == os.uname().nodename:
            object.__setattr__(self, "hostname", "localhost")

    @property
    def local(self) -> bool:
        return self.hostname == "localhost"

    def __repr__(self) -> str:
        name = f"{'gpu' if self.device_type == _GPU else 'cpu'}({self.device_id})"
        return name if self.local else f"{self.hostname}:{name}"


def cpu(dev_id: int = 0) -> DLContext:
    """This host's memory and processors."""
    return DLContext(dev_id, _CPU)


def gpu(dev_id: int = 0) -> DLContext:
    """A GPU of this host."""
    return DLContext(dev_id, _GPU)


def rcpu(hostname: str, dev_id: int = 0) -> DLContext:
    """The CPU of any host."""
    return DLContext(dev_id, _CPU, hostname)


def rgpu(hostname: str, dev_id: int = 0) -> DLContext:
    """A GPU of any host."""
    return DLContext(dev_id, _GPU, hostname)


def is_gpu_ctx(ctx: object) -> bool:
    """Whether `ctx` names a GPU."""
    return isinstance(ctx, DLContext) and ctx.device_type == _GPU


def to_device(ctx: object) -> _core.Device:
    context = instance(ctx, DLContext, "ctx")
    if not context.local:
        raise DeviceError(f"{context} is on another host. Only nodes can be placed there, in a job that heturun starts")
    return on_its_host(context)


def on_its_host(context: DLContext) -> _core.Device:
    return (_core.gpu if is_gpu_ctx(context) else _core.cpu)(context.device_id)


def to_context(device: _core.Device) -> DLContext:
    return (cpu if device.is_cpu else gpu)(device.index)
