"""Converts between the user's arrays and the runtime's tensors."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arguments import refuse
from ..errors import HetuMemoryError

Array: TypeAlias = NDArray[Any]

# What holds each NumPy type that the runtime lacks.
_WIDENED = {"int16": "int32", "uint16": "int32", "uint32": "int64", "float128": "float64"}


class OneElement(np.ndarray[Any, Any]):
    """An array of one element. Unlike NumPy's own, it converts to a number whatever its shape."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and self.size == 1 else super().__format__(spec)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else as_result(plain)


def as_result(array: Array) -> Array:
    return array.view(OneElement) if array.size == 1 else array


def to_dtype(dtype: Any) -> _core.DType:
    try:
        name = dtype if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name
        return _core.DType[_WIDENED.get(name, name)]
    except (TypeError, ValueError, KeyError):
        refuse(dtype, "the dtype", f"one of {', '.join(_core.DType.__members__)}")


def from_dtype(dtype: _core.DType) -> Any:
    """A NumPy dtype, or "bfloat16", which NumPy lacks."""
    return dtype.name if dtype == _core.DType.bfloat16 else np.dtype(dtype.name)


def to_tensor(value: Any, name: str) -> _core.Tensor:
    """A tensor to read `value` through: its own memory where possible, and otherwise a copy."""
    if isinstance(value, bytes | bytearray):
        value = np.frombuffer(value, np.uint8)
    tensor = _core.Tensor.borrow(value) if hasattr(value, "__dlpack__") else None
    if tensor is not None:
        return tensor
    try:
        return _copy_through_numpy(value, name)
    except MemoryError as error:
        raise HetuMemoryError(f"out of memory: cannot copy {name}: {error}") from None


def _copy_through_numpy(value: Any, name: str) -> _core.Tensor:
    foreign = hasattr(value, "__dlpack__")
    try:
        array = np.from_dlpack(value) if foreign and not isinstance(value, np.ndarray) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        refuse(value, name, f"an array of numbers ({error})")
    if array.dtype.kind == "f" and isinstance(value, list | tuple) and array.max(initial=0) >= 2**63:
        # NumPy rounds a list that has integers on both sides of 2 ** 63.
        items = np.array(value, object)
        if all(isinstance(item, int | np.integer) and 0 <= item < 2**64 for item in items.flat):
            array = items.astype(np.uint64)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        hint = " (ht.encode_strings makes one of strings)" * (array.dtype.kind in "UST")
        refuse(value, name, f"an array of real numbers{hint}")
    tensor = _core.Tensor.borrow(np.array(array, to_dtype(array.dtype).name, order="C"))
    assert tensor is not None
    return tensor
