"""ONNX's types, in the terms of `Value`."""

import numpy as np
from onnx import TensorProto, TypeProto, helper

from ..._frontend.errors import Refusal

_TYPES = [
    "FLOAT",
    "DOUBLE",
    "FLOAT16",
    "BFLOAT16",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "UINT16",
    "UINT32",
    "BOOL",
]
_DTYPES = {code: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in map(TensorProto.DataType.Value, _TYPES)}


def dtype_for(element_type: int) -> np.dtype:
    if element_type not in _DTYPES:
        known = element_type in TensorProto.DataType.values()
        raise Refusal(f"the type {TensorProto.DataType.Name(element_type).lower() if known else element_type}")
    return _DTYPES[element_type]


def sizes_in(declared: TypeProto) -> list[int | None] | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") else None for dim in declared.tensor_type.shape.dim]
