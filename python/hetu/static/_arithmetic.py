"""Where Python's operators mean more on a program's variables than on other nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from ..errors import HetuError
from ..graph._node import Op, build, handles_of, site_for
from ..ops._integer import Integer

_INTEGERS = _core.DType.int32, _core.DType.int64


def _integer_dtype(operand: Any, dtype_of: Callable[[Op], _core.DType | None]) -> _core.DType | None:
    if isinstance(operand, int | np.integer):
        return _INTEGERS[abs(int(operand)) >= 2**31] if -(2**63) <= int(operand) < 2**63 else None
    if not isinstance(operand, Op):
        return None
    try:
        dtype = dtype_of(operand)
    except HetuError:  # Its shapes fit only some sizes of the feeds, which a run will judge.
        return None
    return dtype if dtype in _INTEGERS else None


def _node_of(operand: Any) -> Op:
    if isinstance(operand, Op):
        return operand
    site, group = site_for(None)
    arguments: dict[str, Any] = {"values": [int(operand)], "shape": (1,), "dtype": _core.DType.int64.value}
    return Op(_core.onnx_op("constant", [], arguments, site), [], group)


def _exact(
    function: Integer, of_floats: Callable[[Any, Any], Op], reflected: bool = False
) -> Callable[["Arithmetic", Any], Op]:
    def method(self: "Arithmetic", other: Any) -> Op:
        own = _integer_dtype(self, self._dtype_of)
        if own is None or (others := _integer_dtype(other, self._dtype_of)) is None:
            return of_floats(self, other)
        nodes = [self, _node_of(other)][:: -1 if reflected else 1]
        site, group = site_for(None)
        result = Op(_core.onnx_op("integer", handles_of(nodes), {"function": int(function)}, site), nodes, group)
        return build(_core.cast_op, None, [result], own) if own == others == _core.DType.int32 else result

    return method


class Arithmetic(Op):
    """Keeps sums and products of integers exact: in float32 a counter would stop at 2 ** 24."""

    __add__, __radd__ = _exact(Integer.ADD, Op.__add__), _exact(Integer.ADD, Op.__radd__, True)
    __sub__, __rsub__ = _exact(Integer.SUBTRACT, Op.__sub__), _exact(Integer.SUBTRACT, Op.__rsub__, True)
    __mul__, __rmul__ = _exact(Integer.MULTIPLY, Op.__mul__), _exact(Integer.MULTIPLY, Op.__rmul__, True)

    @staticmethod
    def _dtype_of(node: Op) -> _core.DType | None:
        """An operand's dtype, if its program knows it."""
        raise NotImplementedError
