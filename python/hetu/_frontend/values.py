"""Tensors that keep their dtype, as in ONNX and PyTorch, over Hetu's nodes. The importers' rules are in these terms."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, Union

import numpy as np

from .. import _core, ops
from .._arguments import integers
from ..arrays._tensors import Array, to_dtype
from ..graph import _node
from ..graph._node import Op
from .dtypes import BFLOAT16, BOOL, FARTHEST, FLOAT32, FLOAT64, INT64, is_floating
from .errors import Refusal

Operand: TypeAlias = Union["Value", int, float]
Size: TypeAlias = Union["Value", int]
Sizes: TypeAlias = "Value | Sequence[Size]"


def holder(dtype: np.dtype) -> _core.DType:
    """The runtime's dtype that holds it, which for some integers is wider."""
    return to_dtype("bfloat16" if dtype.kind == "V" else dtype.name)


def apply(name: str, dtype: np.dtype, /, *inputs: "Value", **attributes: Any) -> "Value":
    """One of the runtime's operators. An attribute may be a value that follows from shapes."""
    given = {key: _attribute(item) for key, item in attributes.items()}
    return Value(_node.apply(name, None, [value.op for value in inputs], **given), dtype)


def _attribute(given: Any) -> Any:
    if isinstance(given, list | tuple):
        given = vector(given) if any(isinstance(item, Value) for item in given) else integers(given, "a list")
    if not isinstance(given, Value):
        return given
    is_list = given.array is not None and given.array.ndim == 1 and not given.floating
    return integers(given.array, "a list") if is_list else given.op


def constant(data: Any, dtype: np.dtype = INT64) -> "Value":
    """A tensor whose elements are part of the graph, so that shapes can be worked out from them."""
    if dtype == BFLOAT16:
        return constant(data, FLOAT32).cast(dtype)
    with np.errstate(all="ignore"):
        array = np.asarray(data).astype(dtype)
        bits = array.astype(FLOAT64).view(INT64) if is_floating(dtype) else array.astype(INT64)
    values, most = bits.ravel().tolist(), _core.MAX_RANK
    if len(values) <= most and array.ndim <= most:
        value = apply("constant", dtype, values=values, shape=array.shape, dtype=holder(dtype))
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
    dtype = scalar(start).dtype
    bounds = {"start": start, "end": limit, "step": step}
    numbers = {name: bound.reshape([]) if isinstance(bound, Value) else bound for name, bound in bounds.items()}
    return apply("arange", dtype, dtype=holder(dtype), **numbers)


def where(condition: "Value", a: "Value", b: Operand) -> "Value":
    chosen = apply("where", a.dtype, condition, a, a.like(b))
    return chosen if a.floating or a.dtype in (BOOL, INT64) else apply("cast", a.dtype, chosen, dtype=holder(a.dtype))


def choose(condition: "Value", a: "Value", b: "Value") -> "Value":
    """One of two, by a condition that follows from shapes. The other is never computed."""
    return apply("choose", a.dtype, a, b, first=condition)


class Value:
    """A node, its dtype in the source, and what is known of it at import. Integers wrap, and `/` truncates them."""

    def __init__(self, op: Op, dtype: np.dtype) -> None:
        self.op = op
        self.dtype = dtype
        self.array: Array | None = None  # of a constant
        self.unrounded: Value | None = None  # the float32 that a half-width float, or a sum of integers, stands for
        self.measured: Value | None = None  # of a whole shape
        self.exponent: Value | None = None  # of an exponential
        self.logarithm: Callable[[], Value] | None = None  # where there is a stabler way to it than `log`
        self.made_by = ""  # see `formulas`, also for the next
        self.operands: Sequence[Operand | None] = ()
        self.declared: list[int | None] | None = None  # the shape that the source gives it

    @property
    def floating(self) -> bool:
        return is_floating(self.dtype)

    @property
    def sizes(self) -> list[int | None] | None:
        """Its shape, as far as that is known at import."""
        if self.declared is None:
            return None if self.op.shape is None else list(self.op.shape)
        return self.declared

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
        if dtype == FLOAT32 and not self.floating and self.unrounded is not None:
            return self.unrounded
        x = self
        if dtype.kind in "iu" and dtype != INT64 and not np.can_cast(self.dtype, dtype):
            # The sources drop the high bits, where the runtime would saturate.
            limits = np.iinfo(dtype)
            x = ((self.cast(INT64) - limits.min) & (limits.max - limits.min)) + limits.min
        return Value(ops.cast_op(x.op, holder(dtype).name), dtype)

    def widened(self) -> "Value":
        """Half-width floats as float32, so that a formula of several steps rounds once."""
        if not self.floating or self.dtype.itemsize >= 4:
            return self
        wide = self.unrounded or (self.cast(FLOAT32) if self.array is None else constant(self.array, FLOAT32))
        wide.declared = self.declared
        return wide

    def narrowed(self, dtype: np.dtype) -> "Value":
        """The inverse. Arithmetic that follows still reads the float32."""
        if self.dtype != FLOAT32 or dtype.itemsize >= 4:
            return self
        narrow = self.cast(dtype)
        narrow.unrounded = self
        return narrow

    def combine(self, operator: str, other: Operand, wraps: bool = True) -> "Value":
        """`wraps` is for the operators that could overflow."""
        if self.floating:
            return Value(
                _node.apply_binary(operator, None, self.op, other.op if isinstance(other, Value) else other), self.dtype
            )
        return apply(operator, INT64, self, self.like(other), wraps=wraps or None).cast(self.dtype)

    def _compare(self, function: Callable[..., Op], other: Operand) -> "Value":
        return Value(self.map(function, other).op, BOOL)

    def __add__(self, other: Operand) -> "Value":
        return self.combine("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.combine("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.combine("mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.combine("div" if self.floating else "trunc_div", other)

    def __floordiv__(self, other: Operand) -> "Value":
        return self.combine("floor_div", other)

    def __mod__(self, other: Operand) -> "Value":
        return self.combine("mod", other)

    def __pow__(self, other: Operand) -> "Value":
        return self.combine("pow", other)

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
        return self.combine("bitwise_and", other, wraps=False)

    def __or__(self, other: Operand) -> "Value":
        return self.combine("bitwise_or", other, wraps=False)

    def __xor__(self, other: Operand) -> "Value":
        return self.combine("bitwise_xor", other, wraps=False)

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
        return self.combine("maximum", other, wraps=False)

    def minimum(self, other: Operand) -> "Value":
        return self.combine("minimum", other, wraps=False)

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
        whole.measured = self
        return whole if (start, end) == (0, FARTHEST) else whole.slice([start], [end])

    def dim(self, axis: int) -> "Value":
        return self.shape().gather(axis)

    def product(self) -> "Value":
        return self.reduce("mul", [])

    def reshape(self, sizes: Sizes, allowzero: int = 1) -> "Value":
        return apply("array_reshape", self.dtype, self, shape=sizes, rank_0=True, copies_zeros=not allowzero)

    def flatten(self, axis: int) -> "Value":
        """As a matrix, whose rows are the axes from `axis` on."""
        return self.reshape([self.shape(0, axis).product(), self.shape(axis).product()])

    def expand(self, sizes: Sizes) -> "Value":
        return apply("expand", self.dtype, self, shape=sizes)

    def squeeze(self, axes: Sizes) -> "Value":
        return apply("squeeze", self.dtype, self, axes=axes)

    def unsqueeze(self, axes: Sizes) -> "Value":
        return apply("unsqueeze", self.dtype, self, axes=axes)

    def along(self, axis: int, like: "Value") -> "Value":
        """A vector, shaped to broadcast along `axis` of `like`."""
        return self.reshape([-1, constant(1).expand(like.shape(axis).shape() - 1)])

    def transpose(self, order: Sequence[int] | None) -> "Value":
        return self.map(ops.transpose_op, order or None)

    def swap(self, first: int, second: int) -> "Value":
        return self if first == second else apply("swap_axes", self.dtype, self, first=first, second=second)

    def slice(self, starts: Sizes, ends: Sizes, axes: Sizes = (), steps: Sizes = ()) -> "Value":
        return apply("slice_axes", self.dtype, self, starts=starts, ends=ends, axes=axes, steps=steps)

    def gather(self, indices: Size, axis: int = 0) -> "Value":
        places = scalar(indices)
        rank = len(self.measured.sizes or ()) if self.measured and axis in (0, -1) else 0
        if (
            self.measured
            and places.array is not None
            and places.array.size == 1
            and -rank <= places.array.item() < rank
        ):
            # Exported models take many sizes, and this way each is planned much sooner.
            size = Value(ops.tensor_size_op(self.measured.op, [places.array.item()]), INT64)
            return size.reshape(places.array.shape)
        return apply("take", self.dtype, self, places, axis=axis)

    def gather_elements(self, indices: "Value", axis: int) -> "Value":
        return apply("gather", self.dtype, self, indices, axis=axis, from_end=True)

    def pad(self, pads: Sizes, filler: Operand = 0, axes: Sizes = (), mode: str = "constant") -> "Value":
        pairs = vector(pads)
        before, after = (
            pairs.reshape([2, -1]).gather(side) if pairs.array is None else pairs.array.reshape(2, -1)[side].tolist()
            for side in (0, 1)
        )
        # The runtime has a faster way for a float that it knows.
        filler = self.like(filler)
        known = float(filler.array.item()) if filler.array is not None and self.floating else None
        inputs = [self, filler] if known is None and mode == "constant" else [self]
        return apply(
            "pad", self.dtype, *inputs, before=before, after=after, axes=axes, mode=mode, constant=known, lenient=True
        )

    def reduce(self, fold: str, axes: Sizes, keepdims: int = 0, noop: int = 0) -> "Value":
        """By "sum", "mul", "max", "min" or "mean". Over all axes if none is given, unless `noop`."""
        x = self if self.floating else self.cast(INT64)
        if fold == "mean" and not self.floating:
            total = x.reduce("sum", axes, keepdims, noop)
            return (total / (x.shape().product() / total.shape().product())).cast(self.dtype)
        wraps = fold in ("sum", "mul") or None
        y = apply(
            f"reduce_{fold}", x.dtype, x, axes=axes, keepdims=bool(keepdims), all=not noop, rank_0=True, wraps=wraps
        )
        if fold in ("max", "min") and x is not self:
            # The extreme of nothing is the limit of the dtype.
            low, high = (0, 1) if self.dtype == BOOL else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            y = y.maximum(low).minimum(high)
        return y.cast(self.dtype)
