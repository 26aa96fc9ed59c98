"""Reading and writing ONNX files. Nothing that a file says about sizes or places is trusted."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from .. import _core
from ..arrays._tensors import Array
from ..errors import HetuOSError, HetuValueError

_LARGEST_PROTOBUF = 2**31 - 1
_NEWEST_IR_VERSION = min(14, onnx.IR_VERSION)
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 4096  # so that a runtime can map each tensor


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, DecodeError) as error:
        raise HetuOSError(f"cannot {action}: {getattr(error, 'strerror', None) or error}") from None


# The key, in an initializer's metadata, that marks a variable which is not trainable.
FROZEN = "hetu.frozen"


def _size_of(path: Path) -> int:
    size = path.stat().st_size
    if not path.is_file():  # opening a pipe would wait for ever
        raise ValueError("it is no regular file")
    return size


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    _core.read_together(path.parent, lambda: None)  # finishes an export that a kill cut short
    with _reporting(f"read {path} as an ONNX model"):
        if _size_of(path) > _LARGEST_PROTOBUF:
            raise ValueError("it is larger than 2 GiB, which no ONNX file is")
        try:
            model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
        except DecodeError:
            raise ValueError("it is truncated, corrupt, or of another format") from None
        if fault := header_fault(model):
            raise ValueError(fault)
        return model


def header_fault(model: onnx.ModelProto) -> str | None:
    """Why this is no model that Hetu can read, if it is not."""
    if model.ir_version > _NEWEST_IR_VERSION and model.HasField("graph"):
        return f"its IR version is {model.ir_version}, but the newest that can be read is {_NEWEST_IR_VERSION}"
    if model.ir_version < 1 or not model.graph.output or not model.opset_import:
        return "it lacks a version, a graph or an operator set, so it is truncated, corrupt, or of another format"
    return None


def _read_external(tensor: TensorProto, size: int, model_path: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location: str = entries.get("location", "")
    if model_path is None:
        raise ValueError(f"its data is in the file {location!r}. Give the model's path instead of a ModelProto")
    path = (model_path.parent / location).resolve()
    # A download cache keeps the model and its data as two links into one folder of blobs.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if Path(location).is_absolute() or ".." in Path(location).parts or not any(map(path.is_relative_to, folders)):
        raise ValueError(f"its data, {location!r}, lies outside the model's folder")
    with _reporting(f"read {location!r}"):
        offset, length, available = int(entries.get("offset", 0)), int(entries.get("length", size)), _size_of(path)
        if length != size or not 0 <= offset <= available - size:
            raise ValueError(f"it has {available} bytes, but a tensor of {size} points to {length} from {offset} on")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)


def read_tensor(tensor: TensorProto, dtype: np.dtype, model_path: Path | None) -> Array:
    """The elements of a tensor, which are of `dtype`."""
    with _reporting(f"read the tensor {tensor.name!r}" + (f" of {model_path}" if model_path else "")):
        if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 64 or tensor.HasField("segment"):
            raise ValueError(f"its shape is {tensor.dims[:64]}")
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        data = _read_external(tensor, math.prod(tensor.dims) * dtype.itemsize, model_path)
        return np.frombuffer(data, dtype).reshape(tensor.dims)


def write_model(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path, external: bool | None) -> None:
    """Gives the initializers named in `weights` their data, there or in a second file, and writes the model."""
    too_large = model.ByteSize() + sum(weight.nbytes + 16 for weight in weights.values()) > _LARGEST_PROTOBUF
    if too_large and external is False:
        raise HetuValueError(
            "the weights exceed the 2 GiB that one ONNX file can hold, so external_data cannot be False"
        )
    data_path, separate = Path(f"{path}.data"), external or too_large
    pieces: list[Array] = []
    end = 0
    with _reporting(f"write {path}"):
        if path.is_dir():
            raise ValueError("it is a folder; give the name of a file")
        for tensor in model.graph.initializer:
            if (weight := weights.get(tensor.name)) is None:
                continue
            if not separate or weight.nbytes < _LEAST_EXTERNAL_BYTES:
                tensor.raw_data = weight.tobytes()
                continue
            offset = end + -end % _ALIGNMENT
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": data_path.name, "offset": offset, "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            pieces += [np.zeros(offset - end, np.uint8), weight.ravel().view(np.uint8)]
            end = offset + weight.nbytes
        files = [(path, [np.frombuffer(model.SerializeToString(), np.uint8)])]
    _core.replace_files([(data_path, pieces), *files] if separate else files)


def element_type(dtype: np.dtype) -> int:
    """ONNX's number for a dtype."""
    return int(helper.np_dtype_to_tensor_dtype(dtype))
