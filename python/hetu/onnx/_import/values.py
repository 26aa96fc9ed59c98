"""Tensors with ONNX's semantics, over Hetu's nodes. The rules are written in these terms."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, TypeProto, helper

from ... import _core, ops
from ...arrays._tensors import Array, to_dtype
from ...graph._node import Op, handles_of, site_for
from ...ops._integer import Integer
from .._codes import PAD_MODES, Fold
from .._dtypes import BOOL, FARTHEST, FLOAT32, FLOAT64, INT64, is_floating
from .._errors import Refusal

Operand: TypeAlias = "Value | int | float"
Size: TypeAlias = "Value | int"
Sizes: TypeAlias = "Value | Sequence[Size]"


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


def holder(dtype: np.dtype) -> _core.DType:
    """The runtime's dtype that holds it, which for some integers is wider."""
    return to_dtype(dtype.name)


def apply(name: str, dtype: np.dtype, /, *inputs: "Value", **arguments: Any) -> "Value":
    """One of the runtime's ONNX operators."""
    site, group = site_for(None)
    nodes = [value.op for value in inputs]
    return Value(Op(_core.onnx_op(name, handles_of(nodes), arguments, site), nodes, group), dtype)


def constant(data: Any, dtype: np.dtype = INT64) -> "Value":
    """A tensor whose elements are part of the graph, so that shapes can be worked out from them."""
    with np.errstate(all="ignore"):
        array = np.asarray(data).astype(dtype)
        bits = array.astype(FLOAT64).view(INT64) if is_floating(dtype) else array.astype(INT64)
    values, most = bits.ravel().tolist(), _core.MAX_RANK
    if len(values) <= most and array.ndim <= most:
        value = apply("constant", dtype, values=values, shape=array.shape, dtype=holder(dtype).value)
    else:
        parts = [constant(array.flat[first : first + most], dtype) for first in range(0, len(values), most)]
        value = concat(parts).reshape(array.shape)
    value.array = array
    return value


def vector(items: Sizes) -> "Value":
    """A list of int64, from integers and tensors of rank 0 or 1."""
    if isinstance(items, Value):
        return items
    if not any(isinstance(item, Value) for item in items):
        return constant(items)
    return concat([item.cast(INT64).reshape([-1]) if isinstance(item, Value) else constant([item]) for item in items])


def scalar(number: Size) -> "Value":
    return number if isinstance(number, Value) else constant(number)


def concat(parts: Sequence["Value"], axis: int = 0) -> "Value":
    return Value(ops.concatenate_op([part.op for part in parts], axis), parts[0].dtype)


def arange(start: Size, limit: Size, step: Size = 1) -> "Value":
    return apply("range", scalar(start).dtype, scalar(start), scalar(limit), scalar(step))


def where(condition: "Value", a: "Value", b: Operand) -> "Value":
    return apply("where", a.dtype, a, a.like(b), condition)


def choose(condition: "Value", a: "Value", b: "Value") -> "Value":
    """One of two, by a condition that follows from shapes. The other is never computed."""
    return apply("choose", a.dtype, a, b, condition)


class Value:
    """A node, its ONNX dtype, and what is known of it at import. Integers wrap, and `/` truncates them."""

    def __init__(self, op: Op, dtype: np.dtype) -> None:
        self.op = op
        self.dtype = dtype
        self.array: Array | None = None  # of a constant
        self.unrounded: Value | None = None  # the float32 that a half-width float was rounded from
        self.exponent: Value | None = None  # of an exponential
        self.logarithm: Callable[[], Value] | None = None  # where there is a stabler way to it than `log`
        self.type: TypeProto | None = None  # as ONNX infers it, if that includes the rank

    @property
    def floating(self) -> bool:
        return is_floating(self.dtype)

    @property
    def sizes(self) -> list[int | None] | None:
        """Its shape, as far as that is known at import."""
        if self.type is None:
            return None if self.op.shape is None else list(self.op.shape)
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in self.type.tensor_type.shape.dim]

    @property
    def rank(self) -> int:
        if self.sizes is None:
            raise Refusal("an input of unknown rank")
        return len(self.sizes)

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else constant(other, self.dtype)

    def map(self, function: Callable[..., Op], *arguments: Any, **keywords: Any) -> "Value":
        """A classic operator that keeps the dtype."""
        operands = [item.op if isinstance(item, Value) else item for item in arguments]
        return Value(function(self.op, *operands, **keywords), self.dtype)

    def cast(self, dtype: np.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        x = self
        if dtype.kind in "iu" and dtype != INT64 and not np.can_cast(self.dtype, dtype):
            # ONNX drops the high bits, where the runtime would saturate.
            limits = np.iinfo(dtype)
            x = ((self.cast(INT64) - limits.min) & (limits.max - limits.min)) + limits.min
        return Value(ops.cast_op(x.op, holder(dtype).name), dtype)

    def widened(self) -> "Value":
        """Half-width floats as float32, so that a formula of several steps rounds once."""
        if not self.floating or self.dtype.itemsize >= 4:
            return self
        wide = self.unrounded or (self.cast(FLOAT32) if self.array is None else constant(self.array, FLOAT32))
        wide.type = self.type  # of which only the shape is read
        return wide

    def narrowed(self, dtype: np.dtype) -> "Value":
        """The inverse. Arithmetic that follows still reads the float32."""
        if self.dtype != FLOAT32 or dtype.itemsize >= 4:
            return self
        narrow = self.cast(dtype)
        narrow.unrounded = self
        return narrow

    def integer(self, function: Integer, other: Operand) -> "Value":
        return apply("integer", INT64, self, self.like(other), function=int(function)).cast(self.dtype)

    def _binary(self, of_floats: Callable[..., Op], of_integers: Integer, other: Operand) -> "Value":
        return self.map(of_floats, other) if self.floating else self.integer(of_integers, other)

    def _compare(self, function: Callable[..., Op], other: Operand) -> "Value":
        return Value(ops.cast_op(self.map(function, other).op, "bool"), BOOL)

    def __add__(self, other: Operand) -> "Value":
        return self._binary(ops.add_op, Integer.ADD, other)

    def __sub__(self, other: Operand) -> "Value":
        return self._binary(ops.minus_op, Integer.SUBTRACT, other)

    def __mul__(self, other: Operand) -> "Value":
        return self._binary(ops.mul_op, Integer.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self._binary(ops.div_op, Integer.DIVIDE, other)

    def __floordiv__(self, other: Operand) -> "Value":
        return self._binary(ops.floor_div_op, Integer.FLOOR_DIVIDE, other)

    def __mod__(self, other: Operand) -> "Value":
        return self._binary(ops.mod_op, Integer.MODULO, other)

    def __pow__(self, other: Operand) -> "Value":
        return self._binary(ops.pow_elementwise_op, Integer.POWER, other)

    def __radd__(self, other: float) -> "Value":
        return self + other

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.map(ops.opposite_op) if self.floating else 0 - self

    def __abs__(self) -> "Value":
        return self.map(ops.abs_op) if self.floating else where(self < 0, -self, self)

    def __matmul__(self, other: "Value") -> "Value":
        if not self.floating:
            raise Refusal("a product of integer matrices")
        return Value(self.op @ other.op, self.dtype)

    def __and__(self, other: Operand) -> "Value":
        return self.integer(Integer.AND, other)

    def __or__(self, other: Operand) -> "Value":
        return self.integer(Integer.OR, other)

    def __xor__(self, other: Operand) -> "Value":
        return self.integer(Integer.XOR, other)

    def __invert__(self) -> "Value":
        return self.equal(0) if self.dtype == BOOL else self ^ -1

    def __lt__(self, other: Operand) -> "Value":
        return self._compare(ops.less_op, other)

    def __le__(self, other: Operand) -> "Value":
        return self._compare(ops.less_equal_op, other)

    def __gt__(self, other: Operand) -> "Value":
        return self._compare(ops.greater_op, other)

    def __ge__(self, other: Operand) -> "Value":
        return self._compare(ops.greater_equal_op, other)

    def equal(self, other: Operand) -> "Value":
        return self._compare(ops.equal_op, other)

    def maximum(self, other: Operand) -> "Value":
        return self._binary(ops.max_op, Integer.LARGER, other)

    def minimum(self, other: Operand) -> "Value":
        return self._binary(ops.min_op, Integer.SMALLER, other)

    def exp(self) -> "Value":
        return self.map(ops.exp_op)

    def log(self) -> "Value":
        return apply("log", self.dtype, self)

    def sqrt(self) -> "Value":
        return self.map(ops.sqrt_op)

    def floor(self) -> "Value":
        return self.map(ops.floor_op)

    def ceil(self) -> "Value":
        return -(-self).floor()

    def shape(self, start: Size = 0, end: Size = FARTHEST) -> "Value":
        whole = apply("shape", INT64, self)
        return whole if (start, end) == (0, FARTHEST) else whole.slice([start], [end])

    def dim(self, axis: int) -> "Value":
        return self.shape().gather(axis)

    def product(self) -> "Value":
        return self.reduce(Fold.PRODUCT, [])

    def reshape(self, sizes: Sizes, allowzero: int = 1) -> "Value":
        return apply("reshape", self.dtype, self, vector(sizes), allowzero=allowzero)

    def flatten(self, axis: int) -> "Value":
        """As a matrix, whose rows are the axes from `axis` on."""
        return self.reshape([self.shape(0, axis).product(), self.shape(axis).product()])

    def expand(self, sizes: Sizes) -> "Value":
        return apply("expand", self.dtype, self, vector(sizes))

    def squeeze(self, axes: Sizes) -> "Value":
        return apply("squeeze", self.dtype, self, vector(axes))

    def unsqueeze(self, axes: Sizes) -> "Value":
        return apply("unsqueeze", self.dtype, self, vector(axes))

    def along(self, axis: int, like: "Value") -> "Value":
        """A vector, shaped to broadcast along `axis` of `like`."""
        return self.reshape([-1, constant(1).expand(like.shape(axis).shape() - 1)])

    def transpose(self, order: Sequence[int] | None) -> "Value":
        return self.map(ops.transpose_op, order or None)

    def swap(self, first: int, second: int) -> "Value":
        return self if first == second else apply("swap_axes", self.dtype, self, first=first, second=second)

    def slice(self, starts: Sizes, ends: Sizes, axes: Sizes = (), steps: Sizes = ()) -> "Value":
        return apply("slice", self.dtype, self, *map(vector, (starts, ends, axes, steps)))

    def gather(self, indices: Size, axis: int = 0) -> "Value":
        return apply("gather", self.dtype, self, scalar(indices), axis=axis)

    def gather_elements(self, indices: "Value", axis: int) -> "Value":
        return apply("gather_elements", self.dtype, self, indices, axis=axis)

    def pad(self, pads: Sizes, filler: Operand = 0, axes: Sizes = (), mode: str = "constant") -> "Value":
        return apply("pad", self.dtype, self, vector(pads), self.like(filler), vector(axes), mode=PAD_MODES.index(mode))

    def reduce(self, fold: Fold, axes: Sizes, keepdims: int = 0, noop: int = 0) -> "Value":
        """Over all axes if none is given, unless `noop`."""
        x = self if self.floating else self.cast(INT64)
        y = apply("reduce", x.dtype, x, vector(axes), function=int(fold), keepdims=keepdims, noop_with_empty_axes=noop)
        if fold in (Fold.MAXIMUM, Fold.MINIMUM) and x is not self:
            # The extreme of nothing is the limit of the dtype.
            low, high = (0, 1) if self.dtype == BOOL else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            y = y.maximum(low).minimum(high)
        return y.cast(self.dtype)
