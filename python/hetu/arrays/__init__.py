"""Dense and sparse arrays, and the devices that hold them."""

from .._device import DLContext, cpu, gpu, is_gpu_ctx, rcpu, rgpu
from ._array import NDArray, array, empty, from_dlpack, numpyasdlarrayhandle
from ._sparse import IndexedSlices, ND_Sparse_Array, sparse_array
from ._strings import encode_strings

__all__ = [
    "DLContext",
    "IndexedSlices",
    "NDArray",
    "ND_Sparse_Array",
    "array",
    "cpu",
    "empty",
    "encode_strings",
    "from_dlpack",
    "gpu",
    "is_gpu_ctx",
    "numpyasdlarrayhandle",
    "rcpu",
    "rgpu",
    "sparse_array",
]
