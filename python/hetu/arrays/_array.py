"""Dense arrays on a device."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._arguments import Integers, instance, integers, number, refuse
from .._attributes import Guarded
from .._device import DLContext, cpu, to_context, to_device
from ..errors import HetuIndexError, HetuValueError
from ._tensors import Array, as_result, to_dtype, to_tensor

if TYPE_CHECKING:
    from ._stream import Event, Stream

HOST = cpu()
_MOST_TO_DOWNLOAD = 1 << 20  # elements, for a repr


class NDArray(Guarded):
    """A row-major array on one device. NumPy and DLPack can share the memory of one on the CPU."""

    handle: _core.Tensor
    _assignable = ("handle",)

    def __init__(self, handle: _core.Tensor) -> None:
        self.__dict__["handle"] = handle  # Each run makes some, so they skip the guard.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.handle.shape

    @property
    def stride(self) -> tuple[int, ...]:
        """In elements."""
        return self.handle.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of `asnumpy()`, which for bfloat16 is float32."""
        return np.dtype(self.handle.dtype.name.replace("bfloat16", "float32"))

    @property
    def ctx(self) -> DLContext:
        return to_context(self.handle.device)

    def asnumpy(self) -> Array:
        """A copy."""
        return as_result(self.handle.copy_to(_core.cpu(0)).numpy())

    def copyto(self, target: "NDArray | DLContext") -> "NDArray":
        """Copies into an array of the same shape, or into a new one on a device, and returns that array."""
        if isinstance(target, DLContext):
            return NDArray(self.handle.copy_to(to_device(target)))
        instance(target, NDArray, "the target").handle.copy_from(self.handle)
        return target

    def __setitem__(self, index: slice, value: Any) -> None:
        if not isinstance(index, slice) or index != slice(None):
            raise HetuIndexError("an NDArray can only be assigned whole, as in a[:] = x")
        self.handle.copy_from(tensor_of(value, "the value"))

    def async_h2d(self, source_array: Any, stream_handle: "Stream", event_handle: "Event | None" = None) -> None:
        """Queues a copy of `source_array` into this array, and records the event after it."""
        from ._stream import Stream

        source = tensor_of(source_array, "source_array").to_dtype(self.handle.dtype)
        instance(stream_handle, Stream, "stream_handle").copy(self.handle, source, event_handle)

    async_d2h = async_h2d

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        view = self.handle.numpy()
        shares = self.handle.device.is_cpu and self.handle.dtype != _core.DType.bfloat16
        if copy is False and not (shares and dtype in (None, view.dtype)):
            raise HetuValueError(
                f"NumPy cannot read an NDArray of {self.handle.dtype.name} on {self.ctx} without a copy"
            )
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        return (self.handle.copy_to(self.handle.device) if copy else self.handle).dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.ctx.device_type, self.ctx.device_id

    def __float__(self) -> float:
        return number(self.handle.numpy(), "an array that is converted to a float")

    def __format__(self, spec: str) -> str:
        return format(as_result(self.handle.numpy()), spec) if spec else str(self)

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self.handle.dtype.name}, ctx={self.ctx}"
        if not self.handle.device.is_cpu and math.prod(self.shape) > _MOST_TO_DOWNLOAD:
            return f"NDArray({facts})"
        return f"NDArray({np.array2string(self.handle.numpy(), separator=', ', prefix='NDArray(')}, {facts})"


def array_handle(array: object, name: str) -> _core.Tensor:
    """For an argument that may be written to, so that a converted copy would not do."""
    if isinstance(array, NDArray):
        return array.handle
    if not isinstance(array, _core.Tensor):
        refuse(array, name, "an NDArray or its handle (see ht.array and ht.numpyasdlarrayhandle)")
    return array


def tensor_of(value: Any, name: str) -> _core.Tensor:
    return value.handle if isinstance(value, NDArray) else to_tensor(value, name)


def array(arr: Any, ctx: DLContext = HOST, data_type: Any = np.float32) -> NDArray:
    """A copy of `arr` on a device. The bits of uint32 are stored as int32."""
    source, dtype = tensor_of(arr, "arr"), to_dtype(data_type)
    if dtype == _core.DType.int64 and np.dtype(data_type) == np.uint32:
        source, dtype = to_tensor(source.numpy().astype(np.uint32).view(np.int32), "arr"), _core.DType.int32
    result = _core.Tensor.empty(source.shape, dtype, to_device(ctx))
    result.copy_from(source)
    return NDArray(result)


def empty(shape: Integers, ctx: DLContext = HOST, data_type: Any = np.float32) -> NDArray:
    """An array that is not initialised."""
    return NDArray(_core.Tensor.empty(integers(shape, "the shape"), to_dtype(data_type), to_device(ctx)))


def from_dlpack(source: Any) -> NDArray:
    """An array over the memory of any DLPack tensor, or over a copy if that is read-only or not row-major."""
    if not hasattr(source, "__dlpack__"):
        refuse(source, "the source", "an array that supports DLPack")
    shared = _core.Tensor.borrow_writable(source)
    if shared is None:
        tensor = to_tensor(source, "the source")
        shared = tensor.copy_to(tensor.device)
    return NDArray(shared)


def numpyasdlarrayhandle(data: Array) -> _core.Tensor:
    """A handle, as `NDArray.handle` is one, for the memory of a NumPy array."""
    shared = _core.Tensor.borrow_writable(instance(data, np.ndarray, "data"))
    if shared is None:
        raise HetuValueError("only a writable, contiguous array of a supported dtype can be wrapped without a copy")
    return shared
