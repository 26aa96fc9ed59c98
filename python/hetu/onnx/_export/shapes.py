"""Constants, shapes, slices and lookups."""

import functools
import math

from onnx import TypeProto, helper

from ... import _core
from .._dtypes import BOOL, FARTHEST, FLOAT32, FLOAT64, INT64
from .builder import Sizes, Tensor, concat, where
from .rules import Node, arithmetic_dtype, rule

_POSITION, _RANGE, _NEW_AXIS, _ELLIPSIS = (
    getattr(_core.IndexKind, kind).value for kind in ("POSITION", "RANGE", "NEW_AXIS", "ELLIPSIS")
)
_FILLERS = {"oneslike": 1, "zeroslike": 0}


@rule(
    "stop_gradient", "data_transfer", "dispatch", "dropout", "dropout2d", "branch_result", "onnx_declared", exact=True
)
def _unchanged(node: Node, x: Tensor) -> Tensor:
    return x.reshape([]) if node.rank < x.rank else x


@rule("cast", exact=True)
def _cast(node: Node, x: Tensor) -> Tensor:
    if node.dtype.kind not in "iu" or (node.dtype.itemsize >= x.dtype.itemsize and not x.floating):
        return x
    # Hetu saturates, where ONNX drops the high bits.
    limits = {1: (0, 255), 4: (-(2**31), 2**31 - 1), 8: (-(2**63), 2**63 - 1024)}[node.dtype.itemsize]
    return x.cast(FLOAT64).op("Clip", *limits)


@rule("variable")
def _variable(node: Node) -> Tensor:
    return node.states()[0]


@rule("output", exact=True)
def _output(node: Node, x: Tensor) -> Tensor:
    return node.more_outputs[0][int(node["output"]) - 1]


@rule("condition", exact=True)
def _condition(node: Node, x: Tensor) -> Tensor:
    return x.cast(BOOL).reshape([1] * node.rank)


@rule("cond", "onnx_choose", exact=True)
def _choose(node: Node, *inputs: Tensor) -> Tensor:
    """Both sides are computed."""
    condition, *sides = inputs if node.operator == "cond" else (inputs[2], *inputs[:2])
    branches = {}
    for key, side in zip(["then_branch", "else_branch"], sides, strict=True):
        name = node.builder.unique(f"{node.builder.stem}/{key}")
        copy = helper.make_node("Identity", [side.name], [name])
        branches[key] = helper.make_graph([copy], name, [], [helper.make_value_info(name, TypeProto())])
    return condition.cast(BOOL).op("If", dtype=node.dtype, **branches)


@rule("full")
def _full(node: Node) -> Tensor:
    return node.builder.constant(node["value"], node.dtype).expand(node["shape"] or [1])


@rule("full_like", *_FILLERS, exact=True)
def _full_like(node: Node, x: Tensor) -> Tensor:
    value = _FILLERS[node.operator] if node.operator in _FILLERS else node["value"]
    return node.builder.constant(value, node.dtype).expand(x.shape())


@rule("arange")
def _arange(node: Node) -> Tensor:
    return node.builder.arange(node["count"]).cast(FLOAT64) * node.number("step") + node.number("start")


@rule("uniform_sample", "normal_sample")
def _sample(node: Node) -> Tensor:
    is_uniform = node.operator == "uniform_sample"
    (x,) = node.builder.emit(
        "RandomUniform" if is_uniform else "RandomNormal", [], [FLOAT32], shape=node["shape"] or [1]
    )
    if is_uniform:
        return x * (node.number("high") - node.number("low")) + node.number("low")
    return x * node.number("stddev") + node.number("mean")


@rule("tensor_size", exact=True)
def _size(node: Node, x: Tensor) -> Tensor:
    return (
        x.count()
        if node["all"]
        else functools.reduce(Tensor.__mul__, map(x.dim, node["axes"]), node.builder.vector([1]))
    )


@rule("array_reshape", exact=True)
def _reshape(node: Node, x: Tensor) -> Tensor:
    return x.reshape(node["shape"] or [1])


@rule("reshape_to", "array_reshape_gradient", exact=True)
def _reshape_like(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a.reshape(b.shape()) if node.operator == "reshape_to" else b.reshape(a.shape())


@rule("flatten", exact=True)
def _flatten(node: Node, x: Tensor) -> Tensor:
    start, end = node["start"] % x.rank, node["end"] % x.rank + 1
    return x.reshape([x.shape(0, start), x.count(start, end), x.shape(end)])


@rule("unflatten", exact=True)
def _unflatten(node: Node, x: Tensor) -> Tensor:
    if len(node["sizes"]) == 1:
        return x
    axis = node["axis"] % x.rank
    rest = x.dim(axis) / abs(math.prod(node["sizes"]) or 1)
    return x.reshape([x.shape(0, axis), *(rest if size == -1 else size for size in node["sizes"]), x.shape(axis + 1)])


@rule("transpose", exact=True)
def _transpose(node: Node, x: Tensor) -> Tensor:
    return x.transpose([axis % x.rank for axis in node["permutation"]] or range(x.rank)[::-1])


@rule("broadcastto", "conv2d_broadcastto", exact=True)
def _broadcast_to(node: Node, x: Tensor, like: Tensor) -> Tensor:
    return (x if node.operator == "broadcastto" else x.along_channels(like.rank)).expand(like.shape())


@rule("broadcast_shape", exact=True)
def _broadcast(node: Node, x: Tensor) -> Tensor:
    added = node["add_axes"]
    x = x.reshape([1] * node.rank) if added and len(added) == node.rank else x.unsqueeze(added)
    return x.expand([1 if size == -1 else size for size in node["shape"]])


@rule("concat", exact=True)
def _concat(node: Node, *parts: Tensor) -> Tensor:
    return concat([part.cast(node.dtype) for part in parts], node["axis"])


@rule("slice", exact=True)
def _slice(node: Node, x: Tensor) -> Tensor:
    ends = [FARTHEST if size == -1 else begin + size for begin, size in zip(node["begin"], node["size"], strict=True)]
    return x.slice(node["begin"], ends, range(x.rank))


@rule("split", exact=True)
def _split(node: Node, x: Tensor) -> Tensor:
    for axis, index, count in zip(node["axes"], node["indices"], node["splits"], strict=True):
        size = x.dim(axis) / count
        x = x.slice(size * index, [FARTHEST] if index == count - 1 else size * (index + 1), [axis])
    return x


@rule("index", exact=True)
def _index(node: Node, x: Tensor) -> Tensor:
    spare = x.rank - sum(kind in (_POSITION, _RANGE) for kind in node["kinds"])
    axis = 0
    for kind, start, stop, step in zip(node["kinds"], node["starts"], node["stops"], node["steps"], strict=True):
        if kind == _POSITION:
            x = x.gather(node.builder.constant(start), axis)
        elif kind == _RANGE:
            # Going backwards from before the first element, Python takes nothing and ONNX that element.
            end: Sizes = where(x.dim(axis) < -start, node.builder.vector([0]), stop) if max(step, start) < 0 else [stop]
            x = x.slice([start], end, [axis], [step])
        elif kind == _NEW_AXIS:
            x = x.unsqueeze([axis])
        axis += spare if kind == _ELLIPSIS else kind != _POSITION
    return x


@rule("pad", exact=True)
def _pad(node: Node, x: Tensor) -> Tensor:
    before, after = ([0] * (x.rank - len(node[side])) + list(node[side]) for side in ("before", "after"))
    if node["mode"] == _core.PadMode.CONSTANT.value:
        return x.op("Pad", node.builder.vector(before + after), node["constant"])
    if node["mode"] == _core.PadMode.REFLECT.value:
        return x.op("Pad", node.builder.vector(before + after), mode="reflect")
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        head = [x.slice([first - 1], [-FARTHEST], [axis], [-1])] if first else []
        x = concat([*head, x, *([x.slice([-1], [-1 - last], [axis], [-1])] if last else [])], axis)
    return x


@rule("tile", exact=True)
def _tile(node: Node, x: Tensor) -> Tensor:
    counts = [1] * (node.rank - len(node["counts"])) + list(node["counts"])
    return x.unsqueeze(range(node.rank - x.rank)).op("Tile", node.builder.vector(counts))


@rule("roll", exact=True)
def _roll(node: Node, x: Tensor) -> Tensor:
    y = x if node["axes"] else x.reshape(x.count())
    for i, axis in enumerate(node["axes"] or [0]):
        size = y.dim(axis)
        split = size - size.like(node["shifts"][i % len(node["shifts"])]).op("Mod", size.op("Max", 1))
        y = concat([y.slice(split, size, [axis]), y.slice([0], split, [axis])], axis)
    return y.reshape(x.shape())


@rule("tril_lookup", exact=True)
def _lower_triangle(node: Node, x: Tensor) -> Tensor:
    diagonals = node.builder.arange(x.dim(-1)) - node.builder.arange(x.dim(-2)).unsqueeze([1])
    kept = (diagonals > node["offset"]).op("Not").reshape(x.count(-2))
    return x.reshape([x.shape(0, -2), x.count(-2)]).op("Compress", kept, axis=x.rank - 2)


@rule("gather", "topk_val", exact=True)
def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("GatherElements", indices.cast(INT64), axis=node.arguments.get("axis", -1))


@rule("scatter_add", exact=[1])
def _scatter_add(node: Node, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    used = values.slice([0] * x.rank, indices.shape(), range(x.rank))
    return x.op("ScatterElements", indices.cast(INT64), used, axis=node["axis"], reduction="add")


@rule("one_hot", exact=True)
def _one_hot(node: Node, ids: Tensor) -> Tensor:
    return ids.cast(INT64).unsqueeze([-1]).equal(node.builder.arange(node["classes"]))


def _is_padding(node: Node, table: Tensor, ids: Tensor) -> Tensor:
    """Shaped to broadcast over the rows."""
    padding = table.dim(0).reshape([]) + node["padding"] if node["padding"] < 0 else node["padding"]
    return ids.equal(padding).unsqueeze(range(1 - table.rank, 0))


@rule("embedding_lookup", exact=True)
def _lookup(node: Node, table: Tensor, ids: Tensor) -> Tensor:
    ids = ids.cast(INT64)
    rows = table.gather(ids)
    return where(_is_padding(node, table, ids), rows.like(0), rows) if node["padded"] else rows


@rule("embedding_bag", exact=True)
def _bag(node: Node, table: Tensor, ids: Tensor, weights: Tensor | None = None) -> Tensor:
    ids = ids.cast(INT64)
    rows, axis = _lookup(node, table, ids).cast(arithmetic_dtype([table])), ids.rank - 1
    if weights:
        rows = rows * weights.cast(rows.dtype).unsqueeze(range(1 - table.rank, 0))
    total = rows.reduce("ReduceSum", [axis])
    if not node["mean"]:
        return total
    if not node["padded"]:
        return total / ids.dim(-1).cast(rows.dtype).op("Max", 1)
    return total / _is_padding(node, table, ids).op("Not").cast(rows.dtype).reduce("ReduceSum", [axis]).op("Max", 1)
