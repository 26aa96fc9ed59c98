"""Norms, dropout and recurrent layers."""

from ... import ops
from ..._frontend.dtypes import BOOL, INT64
from ..._frontend.errors import require
from ..._frontend.values import Value, apply, arange, concat, constant, where
from ...graph._node import results_of
from .rules import Node, rule
from .types import dtype_for

# Where ONNX keeps each of the gates, which the runtime numbers as PyTorch does.
_GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def _spatial_axes(x: Value) -> Value:
    return arange(2, x.shape().dim(0))


def _standardised(rows: Value, eps: float, scale: Value | None = None, bias: Value | None = None) -> Value:
    width = rows.shape(-1)
    scale, bias = (scale or rows.like(1)).expand(width), (bias or rows.like(0)).expand(width)
    return rows.map(ops.layer_normalization_op, scale, bias, eps)


@rule("LayerNormalization")
def _layer_norm(node: Node, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    axis, eps, stash = node["axis"], node["epsilon"], dtype_for(node["stash_type"])
    rows = x.flatten(axis)
    if axis == -1 and all(factor.sizes is not None and factor.rank == 1 for factor in (scale, bias or scale)):
        y = _standardised(x, eps, scale, bias)
    else:
        y = _standardised(rows, eps).reshape(x.shape()) * scale
        y = y + bias if bias else y
    if len(node.outputs) == 1:
        return [y]
    mean = rows.cast(stash).reduce("mean", [1], 1)
    variance = ((rows.cast(stash) - mean) ** 2).reduce("mean", [1], 1)
    kept = [x.shape(0, axis), constant(1).expand(x.shape(axis).shape())]
    return [y, mean.reshape(kept), (variance + eps).map(ops.rsqrt_op).reshape(kept)]


@rule("InstanceNormalization")
def _instance_norm(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    unit = _standardised(x.widened().flatten(2), node["epsilon"]).reshape(x.shape())
    return (unit * scale.widened().along(1, x) + bias.widened().along(1, x)).cast(x.dtype)


@rule("BatchNormalization")
def _batch_norm(node: Node, x: Value, *parameters: Value) -> list[Value]:
    wide, momentum, training = x.widened(), node["momentum"], node["training_mode"]
    require(training or not any(map(node.wants, range(1, 5))), "the outputs of training, before opset 14")
    scale, bias, *running = (parameter.cast(wide.dtype) for parameter in parameters)
    mean, variance = running = [statistic.map(ops.stop_gradient_op) for statistic in running]
    if training:
        mean = wide.reduce("mean", [0, _spatial_axes(x)])
        variance = ((wide - mean.along(1, x)) ** 2).reduce("mean", [0, _spatial_axes(x)])
    factor = scale * (variance + node["epsilon"]).map(ops.rsqrt_op)
    y = (wide - mean.along(1, x)) * factor.along(1, x) + bias.along(1, x)
    moved = (old * momentum + new * (1 - momentum) for old, new in zip(running, (mean, variance), strict=True))
    return [y.cast(x.dtype), *(statistic.cast(parameters[2].dtype) for statistic in moved)]


@rule("LpNormalization")
def _lp_norm(node: Node, x: Value) -> Value:
    p, wide = int(node.choice("p", [2, 1])), x.widened()
    total = (abs(wide) ** p).reduce("sum", [node["axis"]], 1)
    return (wide / where(total.equal(0), total.like(1), total) ** (1 / p)).cast(x.dtype)


@rule("LRN")
def _response_norm(node: Node, x: Value) -> Value:
    size, wide = int(node["size"]), x.widened()
    squares = (wide * wide).pad([(size - 1) // 2, size // 2], 0, [1])
    total = squares.gather(arange(0, x.dim(1)).unsqueeze([1]) + arange(0, size), 1).reduce("sum", [2])
    return (wide / (total * (node.number("alpha") / size) + node.number("bias")) ** node.number("beta")).cast(x.dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node, x: Value) -> Value:
    return x.reduce("max" if node.operator == "GlobalMaxPool" else "mean", _spatial_axes(x), 1, noop=1)


@rule("GlobalLpPool")
def _global_lp_pool(node: Node, x: Value) -> Value:
    total = (abs(x.widened()) ** node.number("p")).reduce("sum", _spatial_axes(x), 1, noop=1)
    return (total ** (1 / node.number("p"))).cast(x.dtype)


@rule("Dropout")
def _dropout(node: Node, x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Value]:
    node.ignore("seed", "ratio")
    if training and node.scope.array_of(training):
        require(ratio and not node.scope.array_of(ratio), "training_mode, which draws random numbers")
    return [x, constant(1, BOOL if node.version >= 10 else x.dtype).expand(x.shape())]


def _cell(node: Node, directions: int) -> str:
    if node.operator == "RNN":
        activations = node.choice("activations", [[name] * count for name in ("Tanh", "Relu") for count in (1, 2)])
        return str(activations[0]).lower()
    node.choice("activations", [["Sigmoid", "Tanh", "Tanh"][: len(node.operator) - 1] * directions])
    if node.operator == "LSTM":
        return "lstm"
    return "gru" if node["linear_before_reset"] else "gru_reset_first"


@rule("RNN", "GRU", "LSTM")
def _recurrent(node: Node, x: Value, w: Value, r: Value, *optional: Value | None) -> list[Value]:
    node.ignore("hidden_size")  # which the weights tell
    bias, lengths, *initial, peepholes = [*optional, *[None] * 5][:5]
    batch_first = node.choice("layout", [0, 1])
    direction = node.choice("direction", ["forward", "reverse", "bidirectional"])
    turns = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    dtype, steps = x.dtype, x.widened().swap(0, batch_first)
    options = {
        "cell": _cell(node, len(turns)),
        "biased": bool(bias),
        "peepholes": bool(peepholes),
        "ragged": bool(lengths),
    }
    states = [state and state.swap(0, batch_first) for state in initial[: 2 if node.operator == "LSTM" else 1]]
    if any(states):
        states = [state or x.like(0).expand([2, steps.dim(1), r.dim(2)]) for state in states]

    def direction_of(number: int) -> list[Value]:
        projected = steps @ w.widened().gather(number).swap(0, 1)
        inputs = [r.gather(number)]
        if bias:
            halves = bias.widened().gather(number).reshape([2, -1])
            projected = projected + halves.gather(0)
            inputs.append(halves.gather(1))
        inputs += [peepholes.gather(number)] if peepholes else []
        inputs += [lengths.cast(INT64)] if lengths else []
        inputs += [state.gather(number) for state in states if state]
        layer = apply(
            "recurrence",
            steps.dtype,
            projected,
            *inputs,
            reverse=turns[number],
            order=_GATE_ORDERS[node.operator],
            **options,
        )
        return [Value(result, steps.dtype).cast(dtype) for result in results_of(layer.op)]

    outputs, *last = zip(*map(direction_of, range(len(turns))), strict=True)
    y = concat([output.unsqueeze([1]) for output in outputs], 1)
    finals = [concat([state.unsqueeze([0]) for state in each]).swap(0, batch_first) for each in last]
    return [y.transpose([2, 0, 1, 3]) if batch_first else y, *finals]
