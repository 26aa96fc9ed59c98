"""Operators that run on the host: a function of your own, and the devices' start and stop."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments import function, integer, integers, listed, text
from ..arrays._array import tensor_of
from ..arrays._tensors import to_dtype
from ..errors import HetuTypeError, HetuValueError, ShapeError
from ..graph._node import Ctx, Op, build, handles_of, nodes_of, site_for

__all__ = ["custom_op", "system_init_op", "system_shutdown_op"]

_Shape = tuple[int, ...]
_Types = Sequence[tuple[_Shape, _core.DType]]


class UnknownSize:
    """What a shape function gets for a size that each run decides. All that it computes from one is unknown too."""

    def _absorb(self, _other: object) -> "UnknownSize":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = __mod__ = _absorb
    __eq__ = __ne__ = __bool__ = None  # type: ignore[assignment]
    __hash__ = object.__hash__


def _shape_from(given: Any, name: str) -> _Shape:
    given = [given] if isinstance(given, UnknownSize) else given
    items = given if isinstance(given, list | tuple) else integers(given, name)
    return integers([_core.UNKNOWN_SIZE if isinstance(item, UnknownSize) else item for item in items], name)


def _one_for_each(given: Any, count: int, name: str) -> list[Any]:
    items = [given] if count == 1 else listed(given, name)
    if len(items) != count:
        raise HetuValueError(f"{name} has {len(items)} items, but must have {count}")
    return items


def _wraps_one(returned: Any) -> bool:
    """Whether it is a sequence of one result. A list of one list is the result itself."""
    if not isinstance(returned, tuple | list) or len(returned) != 1:
        return False
    return isinstance(returned, tuple) or not isinstance(returned[0], list)


def _on_arrays(
    user_function: Callable[..., Any], subject: str, may_skip: bool, may_round: bool
) -> Callable[[Sequence[_core.Tensor], _Types], list[_core.Tensor | None]]:
    name = f"the result of {subject}"

    def checked(value: Any, wanted: tuple[_Shape, _core.DType]) -> _core.Tensor | None:
        shape, dtype = wanted
        if value is None and may_skip:
            return None
        tensor = tensor_of(value, name)
        if (tensor.shape or (1,)) != (shape or (1,)):
            raise ShapeError(f"{name} has the shape {tensor.shape}, but must have {shape}")
        if not may_round and tensor.dtype != dtype and "float" not in dtype.name:
            with np.errstate(invalid="ignore"):
                if (tensor.numpy().astype(dtype.name) != tensor.numpy()).any():
                    raise HetuTypeError(
                        f"{name} does not fit {dtype.name}, the dtype of its first input. Give custom_op a dtype"
                    )
        return tensor.reshaped(shape)

    def call(tensors: Sequence[_core.Tensor], types: _Types) -> list[_core.Tensor | None]:
        returned = user_function(*(tensor.numpy() for tensor in tensors))
        if len(types) == 1 and _wraps_one(returned):
            (returned,) = returned
        return list(map(checked, _one_for_each(returned, len(types), name), types))

    return call


def custom_op(
    forward: Callable[..., Any],
    inputs: Op | Sequence[Op],
    backward: Callable[..., Any] | None = None,
    shape: Any = None,
    dtype: Any = None,
    outputs: int = 1,
    name: str | None = None,
    ctx: Ctx = None,
) -> Any:
    """A node whose value is `forward(*inputs)`, called with NumPy arrays in each run that needs it.

    The value is like the first input, unless `dtype` or `shape` is given; `shape` may be a function of the inputs'
    shapes. With several `outputs`, these two are lists, and so is the result. `backward(*inputs, *outputs,
    *output_gradients)` returns a gradient, or None, for each input. Calls keep the order of the fetches. An exception
    reaches the caller of `run` with its traceback, and the run then changes nothing.
    """
    nodes, count = nodes_of(inputs, "inputs"), integer(outputs, "outputs")
    name = text(getattr(function(forward, "forward"), "__name__", "custom") if name is None else name, "name")
    site, group = site_for(ctx)
    subject = f'"{name}" ({site})'
    dtypes = None if dtype is None else [to_dtype(item) for item in _one_for_each(dtype, count, "dtype")]

    def shapes_for(given: list[tuple[Any, ...]]) -> list[_Shape]:
        results = (
            [given[0]] * count
            if shape is None
            else _one_for_each(shape(*given) if callable(shape) else shape, count, "shape")
        )
        return [_shape_from(item, f"the shape of {subject}") for item in results]

    def infer(types: _Types) -> _Types:
        given = [tuple(UnknownSize() if size is None else size for size in sizes) for sizes, _ in types]
        try:
            return list(zip(shapes_for(given), dtypes or [types[0][1]] * count, strict=True))
        except TypeError:
            if callable(shape) and any(None in sizes for sizes, _ in types):
                return []  # The run will ask again.
            raise

    callbacks: tuple[Any, ...] = (
        infer,
        _on_arrays(forward, subject, may_skip=False, may_round=dtype is not None),
        backward
        and _on_arrays(
            function(backward, "backward"), f"the backward function of {subject}", may_skip=True, may_round=True
        ),
    )
    # The nodes own them, and not the runtime, where the garbage collector could not see a cycle through them.
    weak_infer, weak_forward, weak_backward = (item and weakref.proxy(item) for item in callbacks)
    handles = _core.custom(handles_of(nodes), name, max(count, 0), weak_infer, weak_forward, weak_backward, site)
    results = [Op(handle, nodes, group) for handle in handles]
    for result in results:
        vars(result)["_callbacks"] = callbacks
    return results[0] if count == 1 else results


def system_init_op(ctx: Ctx = None) -> Op:
    """Makes sure that the device has started. It is never needed, can be repeated, and its value is a zero."""
    return build(_core.system_init_op, ctx, [])


def system_shutdown_op(ctx: Ctx = None) -> Op:
    """Returns the memory that the device's pool has cached. The device stays usable, and the value is a zero."""
    return build(_core.system_shutdown_op, ctx, [])
