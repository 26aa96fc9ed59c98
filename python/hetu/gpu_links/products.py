"""Matrix products, and sums over axes. A `trans` flag swaps the last two axes of its operand."""

import numpy as np

from .. import ops
from .._arguments import Integers, instance, integer, integers
from ..arrays._array import array
from ..arrays._sparse import ND_Sparse_Array
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op
from ._calling import Arr, OnStream, link, shape_of
from ._graphs import Sparse, compute

__all__ = [
    "CuSparse_Csrmm",
    "CuSparse_Csrmv",
    "batch_matrix_multiply",
    "conv2d_reduce_sum",
    "matrix_dot",
    "matrix_multiply",
    "reduce_mean",
    "reduce_sum",
    "reduce_sum_axis_zero",
]


def _sparse(matrix: ND_Sparse_Array) -> Sparse:
    return Sparse(instance(matrix, ND_Sparse_Array, "the sparse matrix"))


def _csrmv(matrix: Op, vector: Op, length: int, trans: bool) -> Op:
    return ops.csrmv_op(matrix, ops.array_reshape_op(vector, [length]), trans)


def _columns(matrix: ND_Sparse_Array, start: int, end: int) -> ND_Sparse_Array:
    values, row_starts, columns = (np.asarray(part) for part in (matrix.data, matrix.row, matrix.col))
    kept = np.flatnonzero((columns >= start) & (columns < end))
    parts = values[kept], np.searchsorted(kept, row_starts), columns[kept] - start
    data, row, col = (array(part, matrix.data.ctx, part.dtype) for part in parts)
    return ND_Sparse_Array(data, row, col, matrix.nrow, end - start)


@link
def matrix_multiply(matA: Arr, transA: bool, matB: Arr, transB: bool, matC: Arr, stream: OnStream = None) -> None:
    """The product of two matrices."""
    compute(ops.matmul_op, [matA, matB], [matC], bool(transA), bool(transB))


@link
def batch_matrix_multiply(matA: Arr, transA: bool, matB: Arr, transB: bool, matC: Arr, stream: OnStream = None) -> None:
    """Products over the last two axes. The axes before those must be equal."""
    compute(ops.batch_matmul_op, [matA, matB], [matC], bool(transA), bool(transB))


@link
def matrix_dot(matA: Arr, matB: Arr, matC: Arr, stream: OnStream = None) -> None:
    """Row i of A times B[i]."""
    compute(ops.matrix_dot_op, [matA, matB], [matC])


@link
def CuSparse_Csrmv(mat: ND_Sparse_Array, trans: bool, in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """A sparse matrix times a vector, of shape (n,) or (n, 1)."""
    compute(_csrmv, [_sparse(mat), in_arr], [out_arr], shape_of(in_arr)[0], bool(trans))


@link
def CuSparse_Csrmm(
    matA: ND_Sparse_Array,
    transA: bool,
    matB: Arr,
    transB: bool,
    matC: Arr,
    stream: OnStream = None,
    start_pos: int = -1,
    end_pos: int = -1,
) -> None:
    """A sparse matrix times a dense one. With a range and no transposes, A[:, start_pos:end_pos] @ B."""
    sparse, start, end = _sparse(matA), integer(start_pos, "start_pos"), integer(end_pos, "end_pos")
    if start == end == -1:
        compute(ops.csrmm_op, [sparse, matB], [matC], bool(transA), bool(transB))
        return
    if transA or transB:
        raise HetuValueError("a range of columns cannot be combined with transA or transB")
    if not 0 <= start <= end <= matA.ncol or shape_of(matB)[0] != end - start:
        raise ShapeError(
            f"the columns {start} to {end} of {matA.shape} must exist and match the rows of {shape_of(matB)}"
        )
    compute(ops.csrmm_op, [_sparse(_columns(matA, start, end)), matB], [matC])


@link
def reduce_sum(in_arr: Arr, out_arr: Arr, axes: Integers, stream: OnStream = None) -> None:
    """The sum over `axes`, which the output may keep or drop."""
    compute(ops.reduce_sum_op, [in_arr], [out_arr], integers(axes, "axes"))


@link
def reduce_mean(in_arr: Arr, out_arr: Arr, axes: Integers, stream: OnStream = None) -> None:
    """The mean over `axes`, which the output may keep or drop."""
    compute(ops.reduce_mean_op, [in_arr], [out_arr], integers(axes, "axes"))


@link
def reduce_sum_axis_zero(in_arr: Arr, out_arr: Arr, workspace_arr: object, stream: OnStream = None) -> None:
    """The sum over axis 0. The workspace is not used."""
    compute(ops.reducesumaxiszero_op, [in_arr], [out_arr])


@link
def conv2d_reduce_sum(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The sum over every axis but the channels, axis 1."""
    compute(ops.conv2d_reducesum_op, [in_arr], [out_arr])
