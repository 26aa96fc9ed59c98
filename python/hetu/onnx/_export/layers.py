"""Images, norms, attention, recurrences and experts."""

import math
from typing import Any

import numpy as np

from ..._frontend.dtypes import FARTHEST, FLOAT64, INT64
from ..._frontend.errors import require
from .builder import Tensor, concat, where
from .rules import Node, arithmetic_dtype, rule

_TRANSFORMS = "", "half_pixel", "align_corners"
_POOLINGS = "max", "mean", "mean_without_padding", "sum"
_CELLS = "Tanh", "Relu", "LSTM", "GRU", "GRU"
# The runtime's gates, which are numbered as PyTorch's, in ONNX's order.
_GATES = {"RNN": [0], "LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def _window(node: Node) -> dict[str, Any]:
    return {"pads": node["padding"] * 2, "strides": node["stride"], "dilations": node["dilation"]}


@rule("conv2d", "conv2d_add_bias")
def _conv(node: Node, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
    return x.op("Conv", filters, *map(_flat, bias), group=node["groups"], **_window(node))


@rule("conv2d_transpose", "conv2d_gradient_of_data")
def _conv_transpose(node: Node, a: Tensor, b: Tensor) -> Tensor:
    x, filters = (a, b) if node.operator == "conv2d_transpose" else (b, a)
    extra = node.arguments.get("output_padding")
    return x.op("ConvTranspose", filters, group=node["groups"], output_padding=extra, **_window(node))


@rule("max_pool2d")
def _max_pool(node: Node, x: Tensor) -> Tensor:
    return x.op("MaxPool", kernel_shape=node["kernel"], **_window(node))


@rule("avg_pool2d")
def _average_pool(node: Node, x: Tensor) -> Tensor:
    return x.op("AveragePool", kernel_shape=node["kernel"], count_include_pad=1, **_window(node))


def _slides(node: Node, x: Tensor, **more: str) -> dict[str, Any]:
    names = {"strides": "stride", "dilations": "dilation", "pads": "padding", **more}
    lists = {key: np.broadcast_to(node[name], x.rank - 2).tolist() for key, name in names.items()}
    return lists | {"pads": lists["pads"] + list(node.arguments.get("end_padding", lists["pads"]))}


@rule("conv")
def _convolve(node: Node, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
    return x.op("Conv", filters, *map(_flat, bias), group=node["groups"], **_slides(node, x))


@rule("conv_transpose")
def _convolve_back(node: Node, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
    slides = _slides(node, x, output_padding="output_padding")
    return x.op("ConvTranspose", filters, *map(_flat, bias), group=node["groups"], **slides)


@rule("pool")
def _pool(node: Node, x: Tensor) -> Tensor:
    fold, slides = _POOLINGS[node["fold"]], _slides(node, x, kernel_shape="kernel")
    slides["ceil_mode"] = int(node["ceil"])
    if fold == "max":
        return x.op("MaxPool", **slides)
    require(fold == "mean_without_padding" or not node["ceil"], "ceil_mode with the padding counted")
    mean = x.op("AveragePool", count_include_pad=int(fold != "mean_without_padding"), **slides)
    return mean * math.prod(slides["kernel_shape"]) if fold == "sum" else mean


@rule("adaptive_pool")
def _adaptive_pool(node: Node, x: Tensor) -> Tensor:
    require(set(node["size"]) == {1}, "a size other than 1")
    return x.op("GlobalMaxPool" if node["max"] else "GlobalAveragePool")


def _new_sides(node: Node, x: Tensor) -> Tensor:
    if node["size"]:
        return node.builder.vector(node["size"])
    factors = node.builder.constant([node["vertical"], node["horizontal"]], FLOAT64)
    return (x.shape(2).cast(FLOAT64) * factors).op("Floor").cast(INT64)


@rule("resize_nearest", exact=True)
def _nearest(node: Node, x: Tensor) -> Tensor:
    # Resize would find the pixels in float32, and sometimes their neighbours.
    sides = _new_sides(node, x)
    for axis in (2, 3):
        side = sides.slice([axis - 2], [axis - 1], [0])
        x = x.gather(node.builder.arange(side) * x.dim(axis) / side, axis)
    return x


@rule("resize_bilinear")
def _bilinear(node: Node, x: Tensor) -> Tensor:
    sizes = concat([x.shape(0, 2), _new_sides(node, x)], 0)
    return x.op("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode=_TRANSFORMS[node["mode"]])


def _flat(parameter: Tensor) -> Tensor:
    return parameter if parameter.rank == 1 else parameter.reshape([-1])


@rule("batch_normalization")
def _batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *running: Tensor) -> Tensor:
    statistics = [statistic.cast(x.dtype) for statistic in running or node.states()]
    return x.op("BatchNormalization", _flat(scale), _flat(bias), *statistics, epsilon=node["eps"])


@rule("layer_normalization")
def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x.op("LayerNormalization", _flat(scale), _flat(bias), epsilon=node["eps"])


def _standardised(node: Node, x: Tensor, rows: Tensor) -> Tensor:
    """`rows` is `x`, with the elements that share their statistics along axis 2."""
    centred = rows - rows.reduce("ReduceMean", [2], True)
    return (centred / ((centred * centred).reduce("ReduceMean", [2], True) + node.number("eps")).op("Sqrt")).reshape(
        x.shape()
    )


@rule("instance_normalization2d")
def _instance_norm(node: Node, x: Tensor) -> Tensor:
    return _standardised(node, x, x.reshape([x.shape(0, 2), x.count(2)]))


@rule("group_normalization")
def _group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    unit = _standardised(node, x, x.reshape([x.dim(0), node["groups"], x.count(1) / node["groups"]]))
    return unit * scale.along_channels(x.rank) + bias.along_channels(x.rank)


@rule("rms_normalization")
def _rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    return x / ((x * x).reduce("ReduceMean", [x.rank - 1], True) + node.number("eps")).op("Sqrt") * _flat(scale)


@rule("attention", exact=[3])
def _attention(node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    # The heads that share their keys are one head with more queries.
    grouped = [k.shape(0, 2), q.count(1, 3) / k.dim(1).op("Max", 1)]
    scores = (q.reshape([*grouped, q.dim(3)]) @ k.swap(2, 3)).reshape([q.shape(0, 3), k.dim(2)])
    scores = scores * node["scale"] if node["scaled"] else scores / q.dim(3).op("Max", 1).cast(q.dtype).op("Sqrt")
    if mask:
        scores = scores + mask.cast(scores.dtype) if mask.floating else where(mask, scores, -math.inf)
    if node["causal"]:
        last_seen = node.builder.arange(q.dim(2)) + (k.dim(2) - q.dim(2))
        scores = where(node.builder.arange(k.dim(2)) > last_seen.unsqueeze([1]), scores.like(-math.inf), scores)
    weights = scores.op("Softmax")
    if mask or node["causal"]:
        weights = where(scores.equal(-math.inf), weights.like(0), weights)
    return (weights.reshape([*grouped, k.dim(2)]) @ v).reshape([q.shape(0, 3), v.dim(3)])


@rule("rotary", exact=[1, 2])
def _rotary(node: Node, x: Tensor, *given: Tensor) -> Tensor:
    def by_sample(numbers: Tensor, columns: Tensor | int) -> Tensor:
        samples = [numbers.dim(0) if numbers.rank > isinstance(columns, Tensor) else 1, *[1] * (x.rank - 3)]
        return numbers.cast(FLOAT64).reshape([*(samples if x.rank > 2 else []), columns, 1])

    positions = by_sample(given[0] if node["placed"] else node.builder.arange(x.dim(-2)), x.dim(-2))
    positions = positions + (by_sample(given[-1], 1) if len(given) > node["placed"] else node["offset"])
    pairs = x.dim(-1) / 2
    rates = (node.builder.arange(pairs).cast(FLOAT64) / pairs.cast(FLOAT64) * -math.log(node["base"])).op("Exp")
    # ONNX Runtime has no cosine of float64.
    sine, cosine = ((positions * rates + phase).op("Sin").cast(x.dtype) for phase in (0, math.pi / 2))
    if node["interleaved"]:
        first, second = (x.slice([start], [FARTHEST], [-1], [2]) for start in (0, 1))
    else:
        first, second = x.slice([0], pairs, [-1]), x.slice(pairs, [FARTHEST], [-1])
    axis, turned = -1 if node["interleaved"] else -2, (first * cosine - second * sine, first * sine + second * cosine)
    return concat([half.unsqueeze([axis]) for half in turned], axis).reshape(x.shape())


@rule("recurrence")
def _recurrence(node: Node, x: Tensor, weight: Tensor, *more: Tensor) -> list[Tensor]:
    """The input is projected already, so ONNX's first weights only bring its gates into ONNX's order."""
    builder, cell, rest = node.builder, _CELLS[node["cell"]], iter(more)
    operator = cell if cell in _GATES else "RNN"
    bias, peepholes, lengths = (next(rest) if node[flag] else None for flag in ("biased", "peepholes", "ragged"))
    gates = [node["order"][gate] if node["order"] else gate for gate in _GATES[operator]]
    order = builder.arange(weight.dim(0)).reshape([len(gates), -1]).gather(builder.constant(gates)).reshape([-1])
    selection = order.unsqueeze([1]).equal(builder.arange(weight.dim(0))).cast(x.dtype)
    biases = bias and concat([x.like(0).expand(weight.dim(0)), _flat(bias).gather(order)], 0).unsqueeze([0])
    initial: list[Tensor | None] = [state.unsqueeze([0]) for state in rest]
    if peepholes:
        initial = [*(initial or [None, None]), peepholes.reshape([1, -1])]
    weights = [selection.unsqueeze([0]), weight.gather(order).unsqueeze([0]), biases]
    y, *states = builder.emit(
        operator,
        [x, *weights, lengths and _flat(lengths).cast(np.dtype("int32")), *initial],
        [x.dtype] * (3 if operator == "LSTM" else 2),
        hidden_size=weight.example_shape[1],
        direction="reverse" if node["reverse"] else "forward",
        activations=[cell] if operator == "RNN" else None,
        linear_before_reset=int(node["cell"] == _CELLS.index("GRU")) if operator == "GRU" else None,
    )
    return [y.squeeze([1]), *(state.squeeze([0]) for state in states)]


def _expert_rows(node: Node, indices: Tensor, locations: Tensor) -> Tensor:
    """Each token's row among those of all experts; one past them if it is dropped."""
    expert, place = (numbers.cast(INT64).reshape(numbers.count()) for numbers in (indices, locations))
    return where(place < node["capacity"], expert * node["capacity"] + place, node["experts"] * node["capacity"])


@rule("layout_transform", exact=True)
def _dispatch(node: Node, tokens: Tensor, *routes: Tensor) -> Tensor:
    tokens, rows, choices = tokens.cast(arithmetic_dtype([tokens])), node["experts"] * node["capacity"], node["choices"]
    y = tokens.like(0).expand([rows + 1, tokens.dim(1)])
    for indices, locations in zip(routes[:choices], routes[choices:], strict=True):
        places = _expert_rows(node, indices, locations).unsqueeze([1]).expand(tokens.shape())
        y = y.op("ScatterElements", places, tokens, reduction="add")
    return y.slice([0], [rows], [0])


@rule("reverse_layout_transform", exact=True)
def _combine(node: Node, outputs: Tensor, *routes: Tensor) -> Tensor:
    rows = outputs.cast(arithmetic_dtype([outputs])).reshape([outputs.count(0, -1), outputs.dim(-1)])
    rows = rows.op("Pad", node.builder.vector([0, 0, 1, 0]))
    terms = []
    for choice in range(node["choices"]):
        indices, locations, gates = routes[choice :: node["choices"]]
        factors = gates.cast(rows.dtype).reshape([gates.count(), 1])
        terms.append(rows.gather(_expert_rows(node, indices, locations)) * factors)
    return sum(terms[1:], terms[0])
