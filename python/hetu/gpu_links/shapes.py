"""Links that move elements. What their arguments leave open follows from the shape of the output."""

from collections.abc import Sequence

from .. import ops
from .._arguments import Integers, Number, integer, integers, listed, number
from ..graph._node import Op
from ._calling import Arr, OnStream, Shape, buffer_lists, link, shape_of
from ._graphs import compute

__all__ = [
    "array_reshape",
    "broadcast_shape",
    "broadcast_shape_simple",
    "broadcast_to",
    "concat",
    "concat_gradient",
    "conv2d_broadcast_to",
    "embedding_lookup",
    "embedding_lookup_gradient",
    "matrix_slice",
    "matrix_slice_gradient",
    "matrix_slice_gradient_simple",
    "matrix_slice_simple",
    "matrix_transpose",
    "matrix_transpose_simple",
    "one_hot",
    "pad",
    "pad_gradient",
]


def _broadcast_from(x: Op, own_shape: Shape, shape: Shape) -> Op:
    return ops.broadcast_shape_op(ops.array_reshape_op(x, own_shape), shape)


def _list_in(gpu_buf: Arr, index: int, array: Arr) -> Shape:
    return buffer_lists(gpu_buf, "gpu_buf", 3, len(shape_of(array)))[index]


def _pairs(paddings: Sequence[Integers]) -> list[Shape]:
    return [integers(item, "paddings") for item in listed(paddings, "paddings")]


@link
def array_reshape(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """Copies the elements, in order."""
    compute(ops.array_reshape_op, [in_arr], [out_arr], shape_of(out_arr))


@link
def broadcast_to(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """Repeats the input along a new axis 0."""
    broadcast_shape(in_arr, out_arr)


@link
def broadcast_shape(in_arr: Arr, out_arr: Arr, add_axes: Integers | None = None, stream: OnStream = None) -> None:
    """Broadcasts. `add_axes` are the output's new axes; by default they come first."""
    added = () if add_axes is None else integers(add_axes, "add_axes")
    compute(ops.broadcast_shape_op, [in_arr], [out_arr], shape_of(out_arr), added)


@link
def broadcast_shape_simple(in_arr: Arr, out_arr: Arr, out_strides: Arr, in_dims: Arr, stream: OnStream = None) -> None:
    """Broadcasts. `in_dims` is the input's shape with 1 at the new axes; `out_strides` is not read."""
    shape = shape_of(out_arr)
    compute(_broadcast_from, [in_arr], [out_arr], *buffer_lists(in_dims, "in_dims", 1, len(shape)), shape)


@link
def conv2d_broadcast_to(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """Broadcasts one value for each channel along axis 1."""
    compute(ops.conv2d_broadcastto_op, [in_arr, out_arr], [out_arr])


@link
def matrix_transpose(in_mat: Arr, out_mat: Arr, perm: Integers, stream: OnStream = None) -> None:
    """Puts the axes in the order `perm`."""
    compute(ops.transpose_op, [in_mat], [out_mat], integers(perm, "perm"))


@link
def matrix_transpose_simple(in_mat: Arr, out_mat: Arr, gpu_buf: Arr, stream: OnStream = None) -> None:
    """`matrix_transpose`. `gpu_buf` holds the input's strides, the output's, then the permutation."""
    matrix_transpose(in_mat, out_mat, _list_in(gpu_buf, 2, in_mat))


@link
def concat(in_arr1: Arr, in_arr2: Arr, out_arr: Arr, axis: int = 0, stream: OnStream = None) -> None:
    """Joins two arrays along `axis`."""
    compute(ops.concat_op, [in_arr1, in_arr2], [out_arr], integer(axis, "axis"))


@link
def concat_gradient(out_grad_arr: Arr, in_arr: Arr, axis: int = 0, idx: int = 0, stream: OnStream = None) -> None:
    """Writes the leading (`idx` 0) or trailing (1) part of the gradient to `in_arr`."""
    compute(ops.concat_gradient_op, [out_grad_arr, in_arr], [in_arr], integer(axis, "axis"), integer(idx, "idx"))


@link
def matrix_slice(in_arr: Arr, out_arr: Arr, begin_pos: Integers, stream: OnStream = None) -> None:
    """The part of the input that starts at `begin_pos`."""
    compute(ops.slice_op, [in_arr], [out_arr], integers(begin_pos, "begin_pos"), shape_of(out_arr))


@link
def matrix_slice_gradient(in_arr: Arr, out_arr: Arr, begin_pos: Integers, stream: OnStream = None) -> None:
    """The input at `begin_pos`, and zeros around it."""
    compute(ops.slice_gradient_op, [in_arr], [out_arr], integers(begin_pos, "begin_pos"), shape_of(out_arr))


@link
def matrix_slice_simple(in_arr: Arr, out_arr: Arr, gpu_buf: Arr, stream: OnStream = None) -> None:
    """`matrix_slice`. `gpu_buf` holds the start, then the shapes of the input and the output."""
    matrix_slice(in_arr, out_arr, _list_in(gpu_buf, 0, in_arr))


@link
def matrix_slice_gradient_simple(in_arr: Arr, out_arr: Arr, gpu_buf: Arr, stream: OnStream = None) -> None:
    """`matrix_slice_gradient`. `gpu_buf` holds the start, then the shapes of the input and the output."""
    matrix_slice_gradient(in_arr, out_arr, _list_in(gpu_buf, 0, in_arr))


@link
def pad(
    in_arr: Arr,
    out_arr: Arr,
    paddings: Sequence[Integers],
    mode: str = "CONSTANT",
    constant_values: Number = 0,
    stream: OnStream = None,
) -> None:
    """Pads the last axes by their [before, after] pairs. `mode` is CONSTANT, REFLECT, SYMMETRIC, EDGE or WRAP."""
    compute(ops.pad_op, [in_arr], [out_arr], _pairs(paddings), mode, number(constant_values, "constant_values"))


@link
def pad_gradient(
    out_grad_arr: Arr, in_grad_arr: Arr, paddings: Sequence[Integers], mode: str = "CONSTANT", stream: OnStream = None
) -> None:
    """Writes the gradient of `pad` for its input to `in_grad_arr`."""
    compute(ops.pad_gradient_op, [out_grad_arr], [in_grad_arr], _pairs(paddings), mode)


@link
def one_hot(in_arr: Arr, out_arr: Arr, stream: OnStream = None) -> None:
    """1 at each id along the output's last axis. The id -1 gives zeros, and any other out of range raises."""
    compute(ops.one_hot_op, [in_arr], [out_arr], shape_of(out_arr)[-1])


@link
def embedding_lookup(in_mat: Arr, ids: Arr, out_mat: Arr, stream: OnStream = None) -> None:
    """The rows of a table at `ids`."""
    compute(ops.embedding_lookup_op, [in_mat, ids], [out_mat])


@link
def embedding_lookup_gradient(grad_out: Arr, ids: Arr, grad_in: Arr, stream: OnStream = None) -> None:
    """The dense gradient of a table: zeros, plus each row of `grad_out` at its id."""
    compute(ops.embedding_lookup_gradient_op, [grad_out, ids], [grad_in], shape_of(grad_in))
