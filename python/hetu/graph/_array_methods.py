"""The operators and methods that nodes share with NumPy's arrays. Unlike the classic constructors, they have rank 0."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._arguments import Integers, Number, integer, integers, number
from ..arrays._tensors import to_dtype
from ..errors import HetuValueError

if TYPE_CHECKING:
    from ._node import Attribute, Op, Operand


def _binary(operator: str, reflected: bool = False) -> "Callable[[Any, Operand], Op]":
    def method(self: "ArrayMethods", other: "Operand") -> "Op":
        return self._combine(operator, other, self) if reflected else self._combine(operator, self, other)

    return method


def over_axes(axis: Integers | None, keepdims: bool) -> "dict[str, Attribute]":
    """The attributes of a reduction as NumPy's."""
    axes = () if axis is None else integers(axis, "axis")
    return {"axes": axes, "all": axis is None, "keepdims": bool(keepdims), "rank_0": True}


def _one_list(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class ArrayMethods:
    if TYPE_CHECKING:

        def _apply(self, operator: str, /, **attributes: Attribute) -> Op: ...
        def _combine(self, operator: str, a: Any, b: Any) -> Op: ...
        def _sizes(self, value: Any, name: str) -> tuple[int, ...] | Op: ...

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _binary("floor_div", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __neg__(self) -> "Op":
        return self._apply("opposite")

    def __pos__(self) -> "Op":
        return self * 1

    def __abs__(self) -> "Op":
        return self._apply("abs")

    def __invert__(self) -> "Op":
        return self._apply("bitwise_not")

    def astype(self, dtype: Any) -> "Op":
        return self._apply("cast", dtype=to_dtype(dtype))

    def size(self, axis: int | None = None) -> "Op":
        """The size of an axis, or of all together, as an int64 node. It can stand wherever a size does."""
        axes = () if axis is None else (integer(axis, "axis"),)
        return self._apply("tensor_size", all=axis is None, axes=axes).reshape(())

    def reshape(self, *shape: Any) -> "Op":
        """Takes the sizes, or a list of them. One may be -1, and any may be a node."""
        return self._apply("array_reshape", shape=self._sizes(_one_list(shape), "shape"), rank_0=True)

    def transpose(self, *axes: Any) -> "Op":
        """Puts the axes in this order; by default, reverses them."""
        return self._apply("transpose", permutation=integers(_one_list(axes), "axes"))

    @property
    def T(self) -> "Op":
        return self.transpose()

    def swapaxes(self, axis1: int, axis2: int) -> "Op":
        return self._apply("swap_axes", first=integer(axis1, "axis1"), second=integer(axis2, "axis2"))

    def squeeze(self, axis: Integers | None = None) -> "Op":
        return self._apply("squeeze", axes=() if axis is None else integers(axis, "axis"))

    def unsqueeze(self, axis: Integers) -> "Op":
        return self._apply("unsqueeze", axes=integers(axis, "axis"))

    def sum(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self._apply("reduce_sum", **over_axes(axis, keepdims))

    def prod(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self._apply("reduce_mul", **over_axes(axis, keepdims))

    def mean(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self._apply("reduce_mean", **over_axes(axis, keepdims))

    def var(self, axis: Integers | None = None, keepdims: bool = False, ddof: Number = 0) -> "Op":
        return self._apply("var", correction=number(ddof, "ddof"), **over_axes(axis, keepdims))

    def max(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self._apply("reduce_max", **over_axes(axis, keepdims))

    def min(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self._apply("reduce_min", **over_axes(axis, keepdims))

    def any(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self.astype(bool).max(axis, keepdims)

    def all(self, axis: Integers | None = None, keepdims: bool = False) -> "Op":
        return self.astype(bool).min(axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> "Op":
        return self._find("argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> "Op":
        return self._find("argmin", axis, keepdims)

    def _find(self, operator: str, axis: int | None, keepdims: bool) -> "Op":
        if axis is None and keepdims:
            raise HetuValueError(f"{operator} with keepdims needs an axis")
        found = (
            self.reshape(-1)._apply(operator, **over_axes(0, False))
            if axis is None
            else self._apply(operator, **over_axes(integer(axis, "axis"), keepdims))
        )
        return found.astype("int64")

    def cumsum(self, axis: int | None = None) -> "Op":
        return self.reshape(-1).cumsum(0) if axis is None else self._apply("cumulate", axis=integer(axis, "axis"))
