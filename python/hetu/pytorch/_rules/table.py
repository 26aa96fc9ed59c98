"""What a rule for one of ATen's operators is, and what it sees."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch.fx import Node

from ..._frontend.dtypes import BFLOAT16, FLOAT32, is_floating
from ..._frontend.errors import require
from ..._frontend.values import Operand, Size, Sizes, Value, constant
from ...graph._variable import PlaceholderOp
from ...ops import mul_byconst_op
from .._sizes import Symbols

# It takes the call, and then the arguments in the order of the operator's schema. Its results are cast to their dtypes.
Rule: TypeAlias = Callable[..., Any]
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)
_DTYPES = {torch.bfloat16: BFLOAT16} | {
    getattr(torch, name): np.dtype(name)
    for name in ("float32", "float64", "float16", "int8", "int16", "int32", "int64", "uint8", "bool")
}


def rule(*operators: str) -> Callable[[_R], _R]:
    """A name without an overload stands for all of them."""

    def enter(function: _R) -> _R:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return enter


def rule_for(target: Any) -> Rule | None:
    name = str(target).removeprefix("aten.")
    is_functional = not target._schema.is_mutable
    return RULES.get(name, RULES.get(name.rpartition(".")[0])) if is_functional else None


def dtype_for(dtype: Any) -> np.dtype:
    require(dtype in _DTYPES, f"the dtype {dtype}")
    return _DTYPES[dtype]


def arithmetic_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if is_floating(dtype) and dtype.itemsize < 4 else dtype


def as_value(operand: Operand, dtype: np.dtype) -> Value:
    return operand.cast(dtype) if isinstance(operand, Value) else constant(operand, dtype)


def size_of(x: Value, axis: int) -> Size:
    fixed = (x.sizes or [])[axis]
    return Value(x.op.size(axis), np.dtype("int64")) if fixed is None else fixed


def along_axis(function: _R) -> _R:
    """PyTorch lets a tensor of rank 0 have the axis 0. The rule sees it as a vector."""

    @functools.wraps(function)
    def lifting(call: "Call", x: Value, *arguments: Any) -> Any:
        if x.rank > 0:
            return function(call, x, *arguments)
        results = function(call, as_vector(x), *arguments)
        if isinstance(results, Value):
            return results.reshape(call.shape)
        return [result.reshape(call.shape) for result in results]

    return lifting  # type: ignore[return-value]


def densely(table: Value) -> Value:
    """For picking rows. A variable would get a row-sparse gradient, and Adam would skip its other rows."""
    if not (isinstance(table.op, PlaceholderOp) and table.floating):
        return table
    same = Value(mul_byconst_op(table.op, 1), table.dtype)
    same.declared = table.sizes
    return same


def as_vector(x: Value) -> Value:
    if x.rank > 0:
        return x
    vector = x.reshape([1])
    vector.declared = [1]
    return vector


@dataclass
class Call:
    """A node of PyTorch's graph."""

    node: Node
    sources: Sequence[Any]  # its arguments as that graph has them
    symbols: Symbols
    in_training: bool  # whether only runs in training mode hold it
    values: Mapping[Node, Any]

    @property
    def name(self) -> str:
        return str(self.node.target.overloadpacket.__name__)

    @property
    def result(self) -> Any:
        """A fake tensor like its first result."""
        meta = self.node.meta["val"]
        return meta[0] if isinstance(meta, list | tuple) else meta

    @property
    def dtype(self) -> np.dtype:
        return dtype_for(self.result.dtype)

    @property
    def shape(self) -> Sizes:
        return self.symbols.shape(self.result.shape)

    def fake(self, argument: int) -> Any:
        source = self.sources[argument]
        return source.meta["val"] if isinstance(source, Node) else source

    def shape_of(self, argument: int) -> Sizes:
        return self.symbols.shape(self.fake(argument).shape)

    def readers_of(self, result: int) -> list[Node]:
        return [reader for item in self.node.users if item.args[1:] == (result,) for reader in item.users]
