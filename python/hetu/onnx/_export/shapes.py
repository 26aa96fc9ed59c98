"""Constants, shapes, slices and lookups."""

import functools
import math

import numpy as np

from ..._frontend.dtypes import BOOL, FARTHEST, FLOAT32, FLOAT64, INT64, is_floating
from ..._frontend.errors import Refusal
from .builder import Tensor, concat, where
from .rules import Node, arithmetic_dtype, rule

_POSITION, _RANGE, _NEW_AXIS, _ELLIPSIS, _ARRAY = range(5)
_PAD_MODES = "constant", "reflect", "symmetric", "edge", "wrap"
_SCATTER_REDUCTIONS = "add", "mul", "max", "min", "none"
_FILLERS = {"oneslike": 1, "zeroslike": 0}


@rule("stop_gradient", "data_transfer", "dispatch", "dropout", "dropout2d", "branch_result", "ensure_shape", exact=True)
def _unchanged(node: Node, x: Tensor) -> Tensor:
    return x if node.rank == x.rank else x.reshape([1] * node.rank)


@rule("by_mode", "traced_sizes", exact=True)
def _unchecked(node: Node, x: Tensor) -> Tensor:
    node.computed.pop("holds", None)
    return x


@rule("cast", "cast_like", exact=True)
def _cast(node: Node, x: Tensor, *_like: Tensor) -> Tensor:
    return x.saturated(node.dtype)


@rule("constant")
def _constant(node: Node) -> Tensor:
    values = np.array(node["values"], INT64).view(FLOAT64 if is_floating(node.dtype) else INT64)
    return node.builder.constant(np.resize(values, node["shape"]), node.dtype)


@rule("number")
def _number(node: Node) -> Tensor:
    return node.builder.constant([node["value"]], node.dtype)


@rule("variable")
def _variable(node: Node) -> Tensor:
    return node.states()[0]


@rule("output", exact=True)
def _output(node: Node, x: Tensor) -> Tensor:
    return node.more_outputs[0][int(node["output"]) - 1]


@rule("condition", exact=True)
def _condition(node: Node, x: Tensor) -> Tensor:
    return x.cast(BOOL).reshape([1] * node.rank)


@rule("cond", "choose", exact=True)
def _choose(node: Node, *inputs: Tensor) -> Tensor:
    """Both sides are computed."""
    condition, *sides = inputs if node.operator == "cond" else (node.scalar("first", BOOL), *inputs)
    # Only a number can have another shape than the result of a `cond`.
    if node.operator == "cond" and sides[0].example_shape != sides[1].example_shape:
        number = int(sides[1].example_shape == (1,))
        sides[number] = sides[number].reshape([]).expand(sides[1 - number].shape())
    return node.builder.either(condition.cast(BOOL), sides[0].cast(node.dtype), sides[1].cast(node.dtype))


@rule("full")
def _full(node: Node) -> Tensor:
    return node.builder.constant(node["value"], node.dtype).expand(node.sizes("shape") or [1])


@rule("full_like", *_FILLERS, exact=True)
def _full_like(node: Node, x: Tensor) -> Tensor:
    value = _FILLERS[node.operator] if node.operator in _FILLERS else node["value"]
    return node.builder.constant(value, node.dtype).expand(x.shape())


@rule("arange")
def _arange(node: Node) -> Tensor:
    dtype = INT64 if all(isinstance(node[name], int) for name in ("start", "end", "step")) else FLOAT64
    return node.scalar("start", dtype).op("Range", node.scalar("end", dtype), node.scalar("step", dtype))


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


@rule("shape", exact=True)
def _shape(node: Node, x: Tensor) -> Tensor:
    return x.shape()


@rule("array_reshape", exact=True)
def _reshape(node: Node, x: Tensor) -> Tensor:
    sizes = node.sizes("shape") or [1] * node.rank
    return (
        x.op("Reshape", node.builder.vector(sizes)) if node["copies_zeros"] or -1 in node["shape"] else x.reshape(sizes)
    )


@rule("squeeze", "unsqueeze", exact=True)
def _squeeze(node: Node, x: Tensor) -> Tensor:
    if node.operator == "unsqueeze":
        return x.unsqueeze(node["axes"])
    return x.squeeze(node["axes"]) if node["axes"] else x.op("Squeeze")


@rule("swap_axes", exact=True)
def _swap(node: Node, x: Tensor) -> Tensor:
    return x.swap(node["first"], node["second"])


@rule("expand", exact=True)
def _expand(node: Node, x: Tensor) -> Tensor:
    return x.expand(node.sizes("shape"))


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
    sizes = node.sizes("shape")
    return x.expand(sizes.op("Abs") if isinstance(sizes, Tensor) else [abs(size) for size in sizes])


@rule("concat", exact=True)
def _concat(node: Node, *parts: Tensor) -> Tensor:
    return concat([part.cast(node.dtype) for part in parts], node["axis"])


@rule("slice", exact=True)
def _slice(node: Node, x: Tensor) -> Tensor:
    begin, size = (node.builder.vector(node.sizes(name)) for name in ("begin", "size"))
    return x.slice(begin, where(size < 0, size.like(FARTHEST), begin + size), range(x.rank))


@rule("slice_axes", exact=True)
def _slice_axes(node: Node, x: Tensor) -> Tensor:
    return x.slice(node.sizes("starts"), node.sizes("ends"), node["axes"] or range(len(node["starts"])), node["steps"])


@rule("split", exact=True)
def _split(node: Node, x: Tensor) -> Tensor:
    for axis, index, count in zip(node["axes"], node["indices"], node["splits"], strict=True):
        size = x.dim(axis) / count
        x = x.slice(size * index, [FARTHEST] if index == count - 1 else size * (index + 1), [axis])
    return x


@rule("index", exact=True)
def _index(node: Node, x: Tensor, *arrays: Tensor) -> Tensor:
    kinds, builder = node["kinds"], node.builder
    picking = [i for i, kind in enumerate(kinds) if kind in (_POSITION, _ARRAY)]
    if arrays and (len(arrays) > 1 or picking[-1] - picking[0] >= len(picking)):
        raise Refusal("several arrays of indices, or one apart from an integer")
    starts, stops = node.sizes("starts"), node.sizes("stops")
    axis, spare = 0, x.rank - sum(kind in (_POSITION, _RANGE, _ARRAY) for kind in kinds)
    for i, (kind, step) in enumerate(zip(kinds, node["steps"], strict=True)):
        start, stop = (
            items.slice([i], [i + 1], [0]) if isinstance(items, Tensor) else builder.vector([items[i]])
            for items in (starts, stops)
        )
        if kind == _POSITION:
            x = x.gather(builder.constant(node["starts"][i]), axis)
        elif kind == _ARRAY:
            x, axis = x.gather(arrays[0].cast(INT64), axis), axis + arrays[0].rank - 1
        elif kind == _RANGE:
            # Going backwards from before the first element, Python takes nothing and ONNX that element.
            x = x.slice(start, where(x.dim(axis) < -start, start.like(0), stop) if step < 0 else stop, [axis], [step])
        elif kind == _NEW_AXIS:
            x = x.unsqueeze([axis])
        axis += spare if kind == _ELLIPSIS else kind != _POSITION
    return x


@rule("pad", exact=True)
def _pad(node: Node, x: Tensor, filler: Tensor | None = None) -> Tensor:
    x, mode, builder = x.cast(node.dtype), _PAD_MODES[node["mode"]], node.builder
    if mode != "symmetric":
        pads = concat([builder.vector(node.sizes(side)) for side in ("before", "after")], 0)
        value = filler.cast(x.dtype).reshape([]) if filler else node["constant"]
        axes = node["axes"] or range(x.rank - len(node["before"]), x.rank)
        return x.op("Pad", pads, value, builder.vector(axes), mode=mode) if axes else x
    before, after = ([0] * (x.rank - len(node[side])) + list(node[side]) for side in ("before", "after"))
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        head = [x.slice([first - 1], [-FARTHEST], [axis], [-1])] if first else []
        x = concat([*head, x, *([x.slice([-1], [-1 - last], [axis], [-1])] if last else [])], axis)
    return x


@rule("tile", exact=True)
def _tile(node: Node, x: Tensor) -> Tensor:
    counts = concat(
        [node.builder.vector([1] * (node.rank - len(node["counts"]))), node.builder.vector(node.sizes("counts"))], 0
    )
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


@rule("triangle", exact=True)
def _triangle(node: Node, x: Tensor) -> Tensor:
    x = x if x.floating else x.cast(INT64)  # ONNX Runtime has no other integers for it
    return x.op("Trilu", node.scalar("diagonal"), upper=node["upper"])


@rule("take", exact=True)
def _take(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.gather(indices.cast(INT64), node["axis"])


@rule("gather_nd", exact=True)
def _gather_points(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("GatherND", indices.cast(INT64), batch_dims=node["batch_dims"])


@rule("put", exact=[2])
def _put(node: Node, x: Tensor, updates: Tensor, places: Tensor) -> Tensor:
    target, values, ids = (item.reshape(item.count()) for item in (x, updates, places.cast(INT64)))
    return target.op("ScatterElements", ids, values, reduction=_SCATTER_REDUCTIONS[node["fold"]]).reshape(x.shape())


@rule("gather", "topk_val", exact=True)
def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.op("GatherElements", indices.cast(INT64), axis=node.arguments.get("axis", -1))


@rule("scatter_add", "scatter", exact=[1])
def _scatter_add(node: Node, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    reduction = _SCATTER_REDUCTIONS[node.arguments.get("fold", 0)]
    used = values.slice([0] * x.rank, indices.shape(), range(x.rank))
    return x.op("ScatterElements", indices.cast(INT64), used, axis=node["axis"], reduction=reduction)


@rule("one_hot", exact=True)
def _one_hot(node: Node, ids: Tensor) -> Tensor:
    return ids.cast(INT64).unsqueeze([-1]).equal(node.builder.arange(node.scalar("classes")))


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
