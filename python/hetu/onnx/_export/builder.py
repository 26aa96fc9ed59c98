"""An ONNX graph under construction, and its tensors. The rules are written in these terms."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ... import _core
from ..._frontend.dtypes import BOOL, FLOAT64, INT64, is_floating
from ...arrays._tensors import Array
from .._files import FROZEN, element_type

Operand: TypeAlias = "Tensor | float"
Sizes: TypeAlias = "Tensor | Sequence[Tensor | int]"


def numpy_dtype(dtype: _core.DType) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16) if dtype.name == "bfloat16" else dtype.name)


class Builder:
    """Collects nodes and initializers under distinct names. The weights' data is left for the writer to place."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.weights: dict[str, Array] = {}
        self.dtypes: dict[str, np.dtype] = {}  # of all tensors
        self.stem = ""  # of the names of new tensors
        self._makers: dict[str, NodeProto] = {}
        self._counts: dict[str, int] = {}
        self._constants: dict[tuple[np.dtype, tuple[int, ...], bytes], Tensor] = {}

    def unique(self, wanted: str) -> str:
        name = wanted = wanted or "unnamed"
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name

    def emit(
        self, operator: str, inputs: Sequence["Tensor | None"], dtypes: Sequence[np.dtype], **attributes: Any
    ) -> list["Tensor"]:
        """A node with an output for each of `dtypes`."""
        outputs = [self.unique(f"{self.stem}/{operator}") for _ in dtypes]
        names = [tensor.name if tensor else "" for tensor in inputs]
        while names and not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        self._makers[outputs[0]] = self.nodes[-1]
        return [Tensor(self, name, dtype) for name, dtype in zip(outputs, dtypes, strict=True)]

    def constant(self, data: Any, dtype: np.dtype = INT64) -> "Tensor":
        with np.errstate(over="ignore"):
            array = np.asarray(data).astype(dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            (self._constants[key],) = self.emit("Constant", [], [dtype], value=numpy_helper.from_array(array))
        return self._constants[key]

    def weight(self, name: str, array: Array, trainable: bool) -> "Tensor":
        tensor = TensorProto(name=self.unique(name), dims=array.shape, data_type=element_type(array.dtype))
        if not trainable:
            tensor.metadata_props.add(key=FROZEN, value="1")
        self.initializers.append(tensor)
        self.weights[tensor.name] = array
        return Tensor(self, tensor.name, array.dtype, array.ndim)

    def tensor(self, name: str) -> "Tensor":
        return Tensor(self, name, self.dtypes[name])

    def maker_of(self, name: str) -> NodeProto | None:
        return self._makers.get(name)

    def alias(self, x: "Tensor", like: "Tensor") -> None:
        """From now on `x` counts as made by the node that made `like`."""
        self._makers[x.name] = self._makers[like.name]

    def either(self, condition: "Tensor", if_true: "Tensor", if_false: "Tensor") -> "Tensor":
        """One of two tensors, by one bool. Both are computed."""
        branches = {}
        for key, side in {"then_branch": if_true, "else_branch": if_false}.items():
            name = self.unique(f"{self.stem}/{key}")
            copy = helper.make_node("Identity", [side.name], [name])
            branches[key] = helper.make_graph([copy], name, [], [helper.make_value_info(name, TypeProto())])
        return condition.op("If", dtype=if_true.dtype, **branches)

    def vector(self, items: Sizes) -> "Tensor":
        """A list of int64, from integers and such lists."""
        if isinstance(items, Tensor):
            return items
        if not any(isinstance(item, Tensor) for item in items):
            return self.constant(items)
        return concat([item if isinstance(item, Tensor) else self.constant([item]) for item in items], 0)

    def arange(self, count: "Tensor | int") -> "Tensor":
        """int64, from 0 up to a number or a list of one."""
        limit = count.reshape([]) if isinstance(count, Tensor) else self.constant(count)
        return self.constant(0).op("Range", limit, 1)


def concat(parts: Sequence["Tensor"], axis: int) -> "Tensor":
    return parts[0].op("Concat", *parts[1:], axis=axis)


def where(condition: "Tensor", a: "Tensor", b: Operand) -> "Tensor":
    return condition.op("Where", a, a.like(b), dtype=a.dtype)


class Tensor:
    """One value of the ONNX graph. A rule knows the ranks of its inputs, and never their sizes."""

    def __init__(self, builder: Builder, name: str, dtype: np.dtype, rank: int = -1) -> None:
        self.builder, self.name, self.dtype, self.rank = builder, name, dtype, rank
        builder.dtypes[name] = dtype
        self.example_shape: tuple[int, ...] = ()  # only for the sizes that ONNX wants as attributes

    @property
    def floating(self) -> bool:
        return is_floating(self.dtype)

    def op(
        self, operator: str, *others: "Operand | None", dtype: np.dtype | None = None, **attributes: Any
    ) -> "Tensor":
        """A node whose first input is this. Numbers take its dtype, and by default so does the result."""
        inputs = [self, *(None if other is None else self.like(other) for other in others)]
        return self.builder.emit(operator, inputs, [self.dtype if dtype is None else dtype], **attributes)[0]

    def like(self, other: Operand) -> "Tensor":
        return other if isinstance(other, Tensor) else self.builder.constant(other, self.dtype)

    def cast(self, dtype: np.dtype) -> "Tensor":
        maker = self.builder.maker_of(self.name)
        if dtype == BOOL and maker and maker.op_type == "Cast" and self.builder.dtypes[maker.input[0]] == BOOL:
            result = self.builder.tensor(maker.input[0])
        else:
            result = self if dtype == self.dtype else self.op("Cast", dtype=dtype, to=element_type(dtype))
        result.rank, result.example_shape = self.rank, self.example_shape
        return result

    def saturated(self, dtype: np.dtype) -> "Tensor":
        """Hetu's cast. ONNX's drops the high bits."""
        if dtype.kind not in "iu" or np.can_cast(self.dtype, dtype) or (dtype.itemsize == 8 and not self.floating):
            return self.cast(dtype)
        limits = np.iinfo(dtype)
        highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
        return self.cast(FLOAT64).op("Clip", limits.min, highest).cast(dtype)

    def __add__(self, other: Operand) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.op("Div", other)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.op("MatMul", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.like(other) - self

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __lt__(self, other: Operand) -> "Tensor":
        return self.op("Less", other, dtype=BOOL)

    def __gt__(self, other: Operand) -> "Tensor":
        return self.op("Greater", other, dtype=BOOL)

    def equal(self, other: Operand) -> "Tensor":
        return self.op("Equal", other, dtype=BOOL)

    def shape(self, start: int | None = None, end: int | None = None) -> "Tensor":
        return self.op("Shape", dtype=INT64, start=start, end=end)

    def dim(self, axis: int) -> "Tensor":
        """As a list of one."""
        return self.shape(axis, axis + 1 or None)

    def count(self, start: int | None = None, end: int | None = None) -> "Tensor":
        """The product of some sizes, as a list of one."""
        return self.shape(start, end).op("ReduceProd")

    def reshape(self, sizes: Sizes) -> "Tensor":
        # ONNX allows no -1 beside a 0 that is meant literally.
        has_wildcard = not isinstance(sizes, Tensor) and -1 in sizes
        return self.op("Reshape", self.builder.vector(sizes), allowzero=int(not has_wildcard))

    def expand(self, sizes: Sizes) -> "Tensor":
        return self.op("Expand", self.builder.vector(sizes))

    def unsqueeze(self, axes: Sequence[int]) -> "Tensor":
        return self.op("Unsqueeze", self.builder.vector(axes)) if axes else self

    def squeeze(self, axes: Sequence[int]) -> "Tensor":
        return self.op("Squeeze", self.builder.vector(axes)) if axes else self

    def transpose(self, order: Sequence[int]) -> "Tensor":
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def swap(self, first: int, second: int) -> "Tensor":
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def slice(self, starts: Sizes, ends: Sizes, axes: Sequence[int], steps: Sequence[int] | None = None) -> "Tensor":
        lists = [starts, ends, axes, *([steps] if steps else [])]
        return self.op("Slice", *map(self.builder.vector, lists)) if axes else self

    def gather(self, indices: "Tensor", axis: int = 0) -> "Tensor":
        return self.op("Gather", indices, axis=axis)

    def reduce(self, operator: str, axes: Sequence[int], keepdims: bool = False) -> "Tensor":
        return self.op(operator, self.builder.vector(axes), keepdims=int(keepdims)) if axes else self

    def along_channels(self, rank: int) -> "Tensor":
        """One value for each channel, shaped to broadcast along axis 1 of a tensor of `rank`."""
        return self.reshape([-1, *[1] * (rank - 2)])
