"""The operators of imported graphs, so that a model can go back to ONNX once it is fine-tuned."""

import numpy as np

from ...ops._integer import Integer
from .._codes import PAD_MODES, REDUCTIONS, SCATTER_REDUCTIONS, Cell, Fold
from .._dtypes import BOOL, FLOAT64, INT64, is_floating
from .._errors import Refusal
from .arithmetic import divide_integers
from .builder import Tensor, concat, where
from .rules import Node, arithmetic_dtype, rule

# These have the inputs and the attributes of their namesakes.
_OPERATORS = {f"onnx_{name.lower()}": name for name in ("Shape", "Reshape", "Expand", "Tile", "Squeeze", "Slice")}
_OPERATORS |= {"onnx_gather": "Gather", "onnx_gather_elements": "GatherElements", "onnx_gather_nd": "GatherND"}
_OF_INTEGERS = {
    Integer.ADD: "Add",
    Integer.SUBTRACT: "Sub",
    Integer.MULTIPLY: "Mul",
    Integer.POWER: "Pow",
    Integer.AND: "BitwiseAnd",
    Integer.OR: "BitwiseOr",
    Integer.XOR: "BitwiseXor",
}


def _widened(x: Tensor) -> Tensor:
    return x.cast(arithmetic_dtype([x]) if x.floating else INT64)


@rule("onnx_constant")
def _constant(node: Node) -> Tensor:
    values = np.array(node["values"], INT64).view(FLOAT64 if is_floating(node.dtype) else INT64)
    return node.builder.constant(np.resize(values, node["shape"]), node.dtype)


@rule(*_OPERATORS, exact=True)
def _namesake(node: Node, x: Tensor, *lists: Tensor) -> Tensor:
    has_defaults = node.operator in ("onnx_squeeze", "onnx_slice")
    given = [
        None if has_defaults and empty else item.cast(INT64) for item, empty in zip(lists, node.empty[1:], strict=True)
    ]
    return x.op(_OPERATORS[node.operator], *given, dtype=node.dtype, **node.arguments)


@rule("onnx_unsqueeze", exact=True)
def _unsqueeze(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    return x if node.empty[1] else x.op("Unsqueeze", axes)


@rule("onnx_swap_axes", exact=True)
def _swap(node: Node, x: Tensor) -> Tensor:
    return x.swap(node["first"], node["second"])


@rule("onnx_range", exact=True)
def _range(node: Node, *bounds: Tensor) -> Tensor:
    start, limit, step = (_widened(bound.reshape([]) if bound.rank else bound) for bound in bounds)
    return start.op("Range", limit, step)


@rule("onnx_pad", exact=True)
def _pad(node: Node, x: Tensor, pads: Tensor, filler: Tensor, axes: Tensor) -> Tensor:
    filler = filler.cast(x.dtype).reshape([])
    return x.op("Pad", pads, filler, None if node.empty[3] else axes, mode=PAD_MODES[node["mode"]])


@rule("onnx_where", exact=True)
def _where(node: Node, a: Tensor, b: Tensor, condition: Tensor) -> Tensor:
    return where(condition.cast(BOOL), _widened(a), b.cast(_widened(a).dtype))


@rule("onnx_integer", exact=True)
def _integer(node: Node, a: Tensor, b: Tensor) -> Tensor:
    function, a, b = Integer(node["function"]), a.cast(INT64), b.cast(INT64)
    if function in _OF_INTEGERS:
        return a.op(_OF_INTEGERS[function], b)
    if function in (Integer.LARGER, Integer.SMALLER):
        return where(a > b if function == Integer.LARGER else a < b, a, b)
    if Integer.FLOOR_DIVIDE <= function <= Integer.REMAINDER:
        return divide_integers(a, b, function <= Integer.MODULO, function in (Integer.FLOOR_DIVIDE, Integer.DIVIDE))
    raise Refusal("a shift of bits")


@rule("onnx_reduce", exact=True)
def _reduce(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    options = {name: node[name] for name in ("keepdims", "noop_with_empty_axes")}
    return _widened(x).op(REDUCTIONS[node["function"]], axes, **options)


@rule("onnx_scan", exact=True)
def _scan(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    if node["function"] != Fold.SUM:
        raise Refusal("a running product")
    return _widened(x).op("CumSum", axis.reshape([]), exclusive=node["exclusive"], reverse=node["reverse"])


@rule("onnx_scatter", exact=True)
def _scatter(node: Node, x: Tensor, updates: Tensor, places: Tensor) -> Tensor:
    target, values, ids = (_widened(item).reshape(item.count()) for item in (x, updates.cast(x.dtype), places))
    return target.op("ScatterElements", ids, values, reduction=SCATTER_REDUCTIONS[node["function"]]).reshape(x.shape())


@rule("onnx_recurrent", exact=[7])
def _recurrent(node: Node, x: Tensor, *inputs: Tensor) -> Tensor:
    cell = Cell(node["cell"])
    w, r, bias, h, c, peepholes = (item.unsqueeze([0]) for item in inputs[:6])
    given = [x, w, r, bias, inputs[6].cast(np.dtype("int32")) if node["ragged"] else None, h]
    options = {"hidden_size": inputs[1].example_shape[1]}
    if cell == Cell.LSTM:
        y, h, c = node.builder.emit(
            "LSTM", [*given, c, peepholes if node["peepholes"] else None], [x.dtype] * 3, **options
        )
    elif cell <= Cell.RELU:
        y, h = node.builder.emit("RNN", given, [x.dtype] * 2, activations=[cell.name.title()], **options)
    else:
        y, h = node.builder.emit("GRU", given, [x.dtype] * 2, linear_before_reset=int(cell != Cell.GRU), **options)
    return concat([y.squeeze([1]), h, c], 0)
