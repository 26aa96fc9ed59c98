"""Sparse matrices, and the sparse gradients of embeddings."""

from typing import Any, TypeAlias

from .. import _core
from .._arguments import Integers, integers, listed
from .._attributes import Guarded
from .._device import DLContext, to_device
from ..errors import HetuValueError, ShapeError
from ._array import HOST, NDArray, tensor_of
from ._tensors import Array

Fed: TypeAlias = _core.Tensor | _core.CsrMatrix


class ND_Sparse_Array(Guarded):
    """A CSR matrix: `data` holds the values, `col` their columns, and `row` where each row starts."""

    _assignable = ("data", "row", "col", "nrow", "ncol")

    def __init__(self, data: NDArray, row: NDArray, col: NDArray, nrow: int, ncol: int) -> None:
        self.data, self.row, self.col, self.nrow, self.ncol = data, row, col, nrow, ncol

    @property
    def shape(self) -> tuple[int, int]:
        return self.nrow, self.ncol

    def __repr__(self) -> str:
        return f"ND_Sparse_Array(shape={self.shape}, entries={self.data.shape[0]}, ctx={self.data.ctx})"


def sparse_array(values: Any, indices: tuple[Any, Any], shape: Integers, ctx: DLContext = HOST) -> ND_Sparse_Array:
    """A float32 matrix from its values and their (rows, columns). Repeated entries add."""
    coordinates, size = listed(indices, "indices"), integers(shape, "the shape")
    if len(coordinates) != 2 or len(size) != 2:
        raise ShapeError("a sparse matrix needs the indices (rows, columns), and a shape of two sizes")
    rows, columns = (tensor_of(axis, "indices") for axis in coordinates)
    entries = tensor_of(values, "values").to_dtype(_core.DType.float32)
    matrix = _core.CsrMatrix.from_coordinates(entries, rows, columns, *size).to(to_device(ctx))
    return ND_Sparse_Array(NDArray(matrix.values), NDArray(matrix.row_starts), NDArray(matrix.column_indices), *size)


def csr_of(value: Any, name: str) -> _core.CsrMatrix | None:
    """A view of one of our sparse matrices or of SciPy's; None for anything else."""
    if isinstance(value, ND_Sparse_Array):
        arrays = value.row, value.col, value.data
    elif hasattr(value, "tocsr"):
        value = value.tocsr()
        arrays = value.indptr, value.indices, value.data
    else:
        return None
    if len(value.shape) != 2:
        raise ShapeError(f"{name} has the shape {value.shape}, but a sparse matrix needs two axes")
    starts, columns, entries = (tensor_of(array, name) for array in arrays)
    if entries.dtype != _core.DType.float64:
        entries = entries.to_dtype(_core.DType.float32)
    rows, width = integers(value.shape, name)
    return _core.CsrMatrix(
        rows, width, starts.to_dtype(_core.DType.int32), columns.to_dtype(_core.DType.int32), entries
    )


def fed_of(value: Any, name: str) -> Fed:
    """A sparse matrix or any array, as the runtime takes a feed."""
    return csr_of(value, name) or tensor_of(value, name)


class IndexedSlices(Guarded):
    """The rows `values` at `indices` of an array of `dense_shape` that is otherwise zero. Repeated indices add.

    The index -1 marks padding, whose row counts for nothing. `deduplicate` drops it.
    """

    _assignable = ("indices", "values", "dense_shape")

    def __init__(
        self, indices: NDArray | None = None, values: NDArray | None = None, dense_shape: tuple[int, ...] | None = None
    ) -> None:
        self.update(indices, values, dense_shape)

    def update(self, indices: NDArray | None, values: NDArray | None, dense_shape: tuple[int, ...] | None) -> None:
        self.indices, self.values, self.dense_shape = indices, values, dense_shape

    def get_dense_shape(self) -> tuple[int, ...]:
        if self.dense_shape is None:
            raise HetuValueError("these IndexedSlices have no dense_shape")
        return self.dense_shape

    def get_sparse_shape(self) -> tuple[int, ...]:
        return self._slices().values.shape

    def deduplicate(self, stream: object = None) -> None:
        """Sorts the indices, and sums the rows of those that repeat."""
        merged = self._slices().deduplicated()
        self.indices, self.values = NDArray(merged.indices), NDArray(merged.values)

    def cpu_deduplicate(self) -> None:
        """The same as `deduplicate`."""
        self.deduplicate()

    def to_dense(self) -> Array:
        self.get_dense_shape()
        return self._slices().to_dense().numpy()

    def _slices(self) -> _core.IndexedSlices:
        shape = () if self.dense_shape is None else integers(self.dense_shape, "dense_shape")
        return _core.IndexedSlices(tensor_of(self.indices, "indices"), tensor_of(self.values, "values"), shape)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"
