"""Reads pickles of arrays and plain containers, and runs nothing that they name.

Not even NumPy's own constructors run, since those can make arrays of pointers from a file's bytes. Stand-ins only
collect the state, which `array_of` and `dense_of` then check.
"""

import contextlib
import pickle
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ..arrays._tensors import Array
from ..errors import HetuError
from ._files import damaged


class _StandIn:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _from_buffer(data: Any, dtype: Any, shape: Any, order: str) -> _StandIn:
    array = _StandIn()
    array.state = (1, shape, dtype, order == "F", data)
    return array


def _number(dtype: Any, data: Any) -> Any:
    return array_of(_from_buffer(data, dtype, (), "C")).item()


# By the top-level package, since NumPy and SciPy have moved these between their modules.
_ALLOWED: dict[str, Any] = {
    **dict.fromkeys(["numpy._reconstruct", "numpy.ndarray", "numpy.dtype", "scipy.csr_matrix"], _StandIn),
    **dict.fromkeys(["copy_reg._reconstructor", "copyreg._reconstructor"], _StandIn),
    **dict.fromkeys(["__builtin__.object", "builtins.object", "__builtin__.list", "builtins.list"]),
    **dict.fromkeys(["__builtin__.bytes", "builtins.bytes"], lambda: b""),
    "numpy._frombuffer": _from_buffer,
    "numpy.scalar": _number,
    "collections.defaultdict": lambda *factory: {},
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := f"{module.partition('.')[0]}.{name}") not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, but may only hold arrays and plain containers")
        return _ALLOWED[key]


@contextlib.contextmanager
def unpickled(file: IO[bytes], path: object, expected: str) -> Iterator[Any]:
    """The file's content. Whatever goes wrong while it is taken apart is the file's fault."""
    try:
        yield _Unpickler(file, encoding="latin1").load()
    except HetuError:
        raise
    except Exception as error:
        raise damaged(path, f"it is no pickle of {expected} ({type(error).__name__}: {error})") from None


def array_of(item: Any) -> Array:
    """The numbers of a pickled array or list."""
    if isinstance(item, list):
        array = np.array(item)
    else:
        _, shape, element, fortran, data = item.state
        dtype = np.dtype(str(element.arguments[0])).newbyteorder(element.state[1])
        content = data.encode("latin1") if isinstance(data, str) else data
        array = np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"an array holds {array.dtype}, and not numbers")
    return array.astype(array.dtype.newbyteorder("="), order="C")


def dense_of(matrix: Any) -> Array:
    """A pickled CSR matrix, as a float32 array."""
    values, columns, starts = (array_of(matrix.state[name]) for name in ("data", "indices", "indptr"))
    dense = np.zeros(matrix.state["_shape"], np.float32)
    np.add.at(dense, (np.repeat(np.arange(len(dense)), np.diff(starts)), columns), values)
    return dense
