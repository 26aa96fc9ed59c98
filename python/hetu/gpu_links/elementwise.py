"""Links that treat each element alike. Operands broadcast as NumPy's do."""

import math

from .. import ops
from .._arguments import Number, instance, number
from ..arrays._array import NDArray
from ..arrays._sparse import IndexedSlices
from ..errors import ShapeError
from ..graph._node import Op
from ._calling import Arr, OnStream, Shape, buffer_lists, handle, link, shape_of
from ._graphs import compute, scalar

__all__ = [
    "array_set",
    "leaky_relu",
    "leaky_relu_gradient",
    "matrix_elementwise_add",
    "matrix_elementwise_add_by_const",
    "matrix_elementwise_add_lazy",
    "matrix_elementwise_add_simple",
    "matrix_elementwise_divide",
    "matrix_elementwise_divide_const",
    "matrix_elementwise_multiply",
    "matrix_elementwise_multiply_by_const",
    "matrix_opposite",
    "matrix_rsqrt",
    "matrix_sqrt",
    "relu",
    "relu_gradient",
    "sigmoid",
    "tanh",
    "where",
]


def _unbroadcast_shape(array: Arr, strides: Shape, shape: Shape) -> Shape:
    """The shape, at the rank of `shape`, of an array that is read with `strides`."""
    own = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    row_major = all(size <= 1 or strides[axis] == math.prod(own[axis + 1 :]) for axis, size in enumerate(own))
    if not row_major or math.prod(own) != math.prod(shape_of(array)):
        raise ShapeError(f"the strides {strides} do not broadcast a row-major {shape_of(array)} to {shape}")
    return own


def _add_strided(a: Op, b: Op, a_shape: Shape, b_shape: Shape, shape: Shape) -> Op:
    return ops.broadcast_shape_op(ops.array_reshape_op(a, a_shape) + ops.array_reshape_op(b, b_shape), shape)


@link
def array_set(arr: Arr, value: Number, stream: OnStream = None) -> None:
    """Fills `arr` with `value`."""
    compute(ops.broadcast_shape_op, [scalar(value, "value", arr)], [arr], shape_of(arr))


@link
def matrix_elementwise_add_by_const(in_mat: Arr, val: Number, out_mat: Arr, stream: OnStream = None) -> None:
    """x + val."""
    compute(ops.add_op, [in_mat, scalar(val, "val", in_mat)], [out_mat])


@link
def matrix_elementwise_multiply_by_const(
    in_mat: Arr | IndexedSlices, val: Number, out_mat: Arr | IndexedSlices, stream: OnStream = None
) -> None:
    """x * val. Both may be IndexedSlices: `out_mat` then gets a copy of the indices too."""
    if not isinstance(in_mat, IndexedSlices):
        compute(ops.mul_op, [in_mat, scalar(val, "val", in_mat)], [handle(out_mat)])
        return
    result, indices, values = instance(out_mat, IndexedSlices, "out_mat"), handle(in_mat.indices), handle(in_mat.values)
    matrix_elementwise_multiply_by_const(values, val, handle(result.values))
    if result.indices is not in_mat.indices:
        result.indices = NDArray(indices.copy_to(indices.device))
    result.dense_shape = in_mat.dense_shape


@link
def matrix_elementwise_divide_const(val: Number, in_mat: Arr, out_mat: Arr, stream: OnStream = None) -> None:
    """val / x."""
    compute(ops.div_op, [scalar(val, "val", in_mat), in_mat], [out_mat])


@link
def matrix_elementwise_add(matA: Arr, matB: Arr, matC: Arr, lazy_input: bool = False, stream: OnStream = None) -> None:
    """A + B. Arrays are always row-major, so `lazy_input` changes nothing."""
    compute(ops.add_op, [matA, matB], [matC])


@link
def matrix_elementwise_add_simple(matA: Arr, matB: Arr, matC: Arr, stream: OnStream = None) -> None:
    """A + B."""
    compute(ops.add_op, [matA, matB], [matC])


@link
def matrix_elementwise_add_lazy(matA: Arr, matB: Arr, matC: Arr, gpu_buf: Arr, stream: OnStream = None) -> None:
    """A + B. `gpu_buf` holds the strides of A, B and C: row-major ones, with 0 where an axis is broadcast."""
    shape = shape_of(matC)
    a_strides, b_strides, _ = buffer_lists(gpu_buf, "gpu_buf", 3, len(shape))
    shapes = _unbroadcast_shape(matA, a_strides, shape), _unbroadcast_shape(matB, b_strides, shape)
    compute(_add_strided, [matA, matB], [matC], *shapes, shape)


@link
def matrix_elementwise_multiply(matA: Arr, matB: Arr, matC: Arr, stream: OnStream = None) -> None:
    """A * B."""
    compute(ops.mul_op, [matA, matB], [matC])


@link
def matrix_elementwise_divide(matA: Arr, matB: Arr, matC: Arr, stream: OnStream = None) -> None:
    """A / B."""
    compute(ops.div_op, [matA, matB], [matC])


@link
def matrix_opposite(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """-x."""
    compute(ops.opposite_op, [in_arr], [out_arr])


@link
def matrix_sqrt(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The square root."""
    compute(ops.sqrt_op, [in_arr], [out_arr])


@link
def matrix_rsqrt(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """1 / sqrt(x)."""
    compute(ops.rsqrt_op, [in_arr], [out_arr])


@link
def sigmoid(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """1 / (1 + exp(-x))."""
    compute(ops.sigmoid_op, [in_arr], [out_arr])


@link
def tanh(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The hyperbolic tangent."""
    compute(ops.tanh_op, [in_arr], [out_arr])


@link
def relu(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """max(x, 0)."""
    compute(ops.relu_op, [in_arr], [out_arr])


@link
def relu_gradient(in_arr: Arr, in_grad_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """The gradient where the input is positive, else 0."""
    compute(ops.relu_gradient_op, [in_arr, in_grad_arr], [out_arr])


@link
def leaky_relu(in_arr: Arr, alpha: Number, out_arr: Arr, stream: OnStream = None) -> None:
    """alpha * x where x is negative, else x."""
    compute(ops.leaky_relu_op, [in_arr], [out_arr], number(alpha, "alpha"))


@link
def leaky_relu_gradient(in_arr: Arr, in_grad_arr: Arr, alpha: Number, out_arr: Arr, stream: OnStream = None) -> None:
    """alpha times the gradient where the input is negative, else the gradient."""
    compute(ops.leaky_relu_gradient_op, [in_arr, in_grad_arr], [out_arr], number(alpha, "alpha"))


@link
def where(cond: Arr, arr1: Arr, arr2: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """`arr1` where `cond` is not zero, else `arr2`."""
    compute(ops.where_op, [cond, arr1, arr2], [out_arr])
