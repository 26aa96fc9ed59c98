"""Constants, shapes, and operators that only move elements."""

import numpy as np
from onnx import numpy_helper

from ... import _core
from ..._frontend.dtypes import FARTHEST, INT64
from ..._frontend.errors import require
from ..._frontend.values import Value, apply, arange, concat, constant, vector, where
from .rules import Node, rule
from .types import dtype_for

_FOLDS = {"none": "replace", "add": "sum", "mul": "product", "max": "maximum", "min": "minimum", "mean": "mean"}


@rule("Constant")
def _constant(node: Node) -> Value:
    tensor = node["value"]
    for name, dtype in {"value_int": "i8", "value_ints": "i8", "value_float": "f4", "value_floats": "f4"}.items():
        if node[name] is not None:
            tensor = numpy_helper.from_array(np.array(node[name], dtype))
    require(tensor is not None, "a sparse tensor or strings")
    return node.scope.tensor(tensor, node.outputs[0])


@rule("ConstantOfShape")
def _filled(node: Node, sizes: Value) -> Value:
    filler = node.get("value", numpy_helper.from_array(np.zeros(1, np.float32)))
    return node.scope.tensor(filler, node.outputs[0]).reshape([]).expand(sizes)


@rule("If")
def _if(node: Node, condition: Value) -> list[Value]:
    return node.scope.branch(condition, node["then_branch"], node["else_branch"])


@rule("Shape")
def _shape(node: Node, x: Value) -> Value:
    return x.shape(node.get("start", 0), node.get("end", FARTHEST))


@rule("Size")
def _size(node: Node, x: Value) -> Value:
    return x.shape().product()


@rule("Range")
def _range(node: Node, start: Value, limit: Value, step: Value) -> Value:
    return arange(start, limit, step)


@rule("Reshape")
def _reshape(node: Node, x: Value, sizes: Value) -> Value:
    y = x.reshape(sizes, node.get("allowzero", 0))
    if sizes.array is None and sizes.sizes and sizes.sizes[0] in range(_core.MAX_RANK + 1):
        # ONNX infers this rank only from opset 14 on.
        y.declared = [None] * (sizes.sizes[0] or 0)
    return y


@rule("Flatten")
def _flatten(node: Node, x: Value) -> Value:
    return x.flatten(node["axis"])


@rule("Expand", "Tile")
def _repeat(node: Node, x: Value, sizes: Value) -> Value:
    return x.expand(sizes) if node.operator == "Expand" else apply("tile", x.dtype, x, counts=sizes)


@rule("Squeeze")
def _squeeze(node: Node, x: Value, given: Value | None = None) -> Value:
    axes = vector(node.listed(given, "axes"))
    if node.scope.taken:
        # PyTorch squeezes a free axis in a branch for the size 1, so cut it to that size if the branch is not taken.
        x = x.slice(axes * 0, where(node.scope.taken, constant(FARTHEST), 1).expand(axes.shape()), axes)
    return x.squeeze(axes)


@rule("Unsqueeze")
def _unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    return x.unsqueeze(node.listed(axes, "axes"))


@rule("Transpose")
def _transpose(node: Node, x: Value) -> Value:
    return x.transpose(node["perm"])


@rule("Concat")
def _concat(node: Node, *parts: Value) -> Value:
    return concat(parts, node["axis"])


@rule("Slice")
def _slice(node: Node, x: Value, *given: Value | None) -> Value:
    return x.slice(*map(node.listed, [*given, None, None, None, None], ["starts", "ends", "axes", "steps"]))


@rule("Split")
def _split(node: Node, x: Value, given: Value | None = None) -> list[Value]:
    axis, count = node["axis"], len(node.outputs)
    require(node.get("num_outputs", count) == count, "num_outputs other than the count of its outputs")
    if given or node["split"]:
        sizes = given or constant(node["split"])
        # The reshapes fail unless there is a size for each output, and they add up to the axis.
        x = x.swap(axis, 0)
        x = x.reshape([sizes.reshape([count]).reduce("sum", []), x.shape(1)]).swap(axis, 0)
        ends = [sizes.slice([0], [part + 1]).reduce("sum", []) for part in range(count)]
    else:
        size = (x.dim(axis) + (count - 1)) // count
        ends = [size * (part + 1) for part in range(count)]
    return [x.slice([start], [end], [axis]) for start, end in zip([constant(0), *ends], ends, strict=False)]


@rule("Pad")
def _pad(
    node: Node, x: Value, pads: Value | None = None, filler: Value | None = None, axes: Value | None = None
) -> Value:
    mode = node.choice("mode", ["constant", "edge", "reflect", "wrap"])
    return x.pad(node.listed(pads, "pads"), filler or node.get("value", 0), axes or [], mode)


@rule("Gather")
def _gather(node: Node, x: Value, indices: Value) -> Value:
    return x.gather(indices, node["axis"])


@rule("GatherElements")
def _gather_elements(node: Node, x: Value, indices: Value) -> Value:
    return x.gather_elements(indices, node["axis"])


@rule("GatherND")
def _gather_points(node: Node, x: Value, indices: Value) -> Value:
    return apply("gather_nd", x.dtype, x, indices, batch_dims=node.get("batch_dims", 0))


@rule("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    # What the matching gather would read from a tensor of places is where this writes.
    all_places = arange(0, x.shape().product()).reshape(x.shape())
    places = (_gather_points if node.operator == "ScatterND" else _gather_elements)(node, all_places, indices)

    def scatter(fold: str, target: Value, values: Value) -> Value:
        return apply("put", target.dtype, target, values, places, fold=fold, wraps=True)

    fold = _FOLDS[node.choice("reduction", list(_FOLDS))]
    wide = x.widened() if x.floating else x.cast(INT64)
    if fold != "mean":
        return scatter(fold, wide, updates).cast(x.dtype)
    counts = scatter("sum", wide.like(1).expand(x.shape()), wide.like(1).expand(updates.shape()))
    if x.floating:
        return (scatter("sum", wide, updates) / counts).cast(x.dtype)
    # Each term is divided before the sum, which could overflow.
    terms, shares = updates.cast(INT64), counts.reshape([-1]).gather(places)
    remainders = scatter("sum", wide % counts, terms % shares)
    return (scatter("sum", wide // counts, terms // shares) + remainders // counts).cast(x.dtype)


def _diagonals(x: Value) -> Value:
    """For each element of its matrices: the column less the row."""
    return arange(0, x.dim(-1)) - arange(0, x.dim(-2)).unsqueeze([1])


@rule("Trilu")
def _triangle(node: Node, x: Value, k: Value | None = None) -> Value:
    return apply("triangle", x.dtype, x, diagonal=k and k.reshape([]), upper=bool(node["upper"]))


@rule("EyeLike")
def _eye(node: Node, x: Value) -> Value:
    return _diagonals(x).equal(node["k"]).cast(dtype_for(node["dtype"]) if node["dtype"] else x.dtype)


@rule("OneHot")
def _one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    axis, depth, indices = node["axis"], depth.cast(INT64).reshape([]), indices.cast(INT64)
    if node.version >= 11:
        indices = where(indices < 0, indices + depth, indices)
    indices = indices.unsqueeze([axis])
    return where(indices.equal(arange(0, depth).along(axis, indices)), values.gather(1), values.gather(0))


def _reversed_sequences(x: Value, lengths: Value) -> Value:
    """Of (length, batch, ...): turns each sample's steps around, and leaves its padding."""
    times, lengths = arange(0, x.dim(0)).along(0, x), lengths.cast(INT64).along(1, x)
    return x.gather_elements(where(times < lengths, lengths - 1 - times, times).expand(x.shape()), 0)


@rule("ReverseSequence")
def _reverse(node: Node, x: Value, lengths: Value) -> Value:
    time = node.choice("time_axis", [0, 1])
    node.choice("batch_axis", [1 - time])
    return _reversed_sequences(x.swap(0, time), lengths).swap(0, time)


@rule("DepthToSpace")
def _depth_to_space(node: Node, x: Value) -> Value:
    block, (batch, channels, height, width) = node["blocksize"], map(x.dim, range(4))
    channels = channels // block**2
    if node.choice("mode", ["DCR", "CRD"]) == "DCR":
        x = x.reshape([batch, block, block, channels, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshape([batch, channels, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return x.reshape([batch, channels, height * block, width * block])


@rule("SpaceToDepth")
def _space_to_depth(node: Node, x: Value) -> Value:
    block, (batch, channels, height, width) = node["blocksize"], map(x.dim, range(4))
    order = [0, 3, 5, 1, 2, 4] if node.choice("mode", ["DCR", "CRD"]) == "DCR" else [0, 1, 3, 5, 2, 4]
    x = x.reshape([batch, channels, height // block, block, width // block, block]).transpose(order)
    return x.reshape([batch, channels * block**2, height // block, width // block])
