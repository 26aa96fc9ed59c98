"""The operators of PyTorch's backward passes, as Hetu's gradients of the matching forward operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ... import ops
from ..._frontend.errors import require
from ..._frontend.values import Size, Value, where
from ...graph._gradients import gradients
from . import layers, windows
from .shapes import full
from .table import Call, rule, size_of

aten = torch.ops.aten

# For each of these operators: the results of the forward pass that its rule does without, and where to find "eps".
_UNREAD = {
    aten.native_layer_norm_backward.default: (3, 4),
    aten.native_group_norm_backward.default: (2, 3),
    aten.native_batch_norm_backward.default: (5, 6),
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: (4, 5),
    aten.max_pool2d_with_indices_backward.default: (7,),
    aten.max_pool3d_with_indices_backward.default: (7,),
}


def drop_unread(joint: GraphModule) -> None:
    """Before the two passes are cut apart, so that the first need not hand those over."""
    for node in joint.graph.nodes:
        for position in _UNREAD.get(node.target, ()):
            source = node.args[position]
            while isinstance(source, Node) and source.target in (aten.alias.default, aten.detach.default):
                source = source.args[0]
            if node.target in (aten.native_layer_norm_backward.default, aten.native_group_norm_backward.default):
                node.meta["eps"] = source.args[0].args[-1]
            node.update_arg(position, None)
    joint.graph.eliminate_dead_code()


def _pull(gradient: Value, y: Value, inputs: Sequence[Value | None]) -> list[Value | None]:
    given = [x for x in inputs if x]
    found = iter(gradients(y.op, [x.op for x in given], gradient.cast(y.dtype).op))
    return [x and Value(next(found), x.dtype) for x in inputs]


def _own(*inputs: Value | None) -> list[Any]:
    """Values of their own, in case one tensor is two of the inputs or follows from another."""
    owns = [x and x.map(ops.stop_gradient_op) for x in inputs]
    for own, x in zip(owns, inputs, strict=True):
        if own and x:
            own.declared = x.sizes
    return owns


def _zeros(shape: Sequence[Size], like: Value) -> Value:
    zeros = full(shape, 0, like.dtype)
    zeros.declared = [size if isinstance(size, int) else None for size in shape]
    return zeros


@rule("convolution_backward")
def _convolution(call: Call, gradient: Value, x: Value, filters: Value, bias_sizes: Any, *window: Any) -> Any:
    x, filters = _own(x, filters)
    found = _pull(gradient, windows.convolve(call, x, filters, None, *window[:-1]), [x, filters])
    return [*found, gradient.reduce("sum", [0, *range(2, gradient.rank)])]


@rule("native_layer_norm_backward")
def _layer_norm(call: Call, gradient: Value, x: Value, shape: Sequence[Size], *rest: Any) -> Any:
    x, scale, bias = _own(x, *rest[2:4])
    return _pull(gradient, layers.layer_norm(x, shape, scale, bias, call.node.meta["eps"]), [x, scale, bias])


@rule("native_group_norm_backward")
def _group_norm(call: Call, gradient: Value, x: Value, mean: None, inverse: None, scale: Any, *sizes: Any) -> Any:
    x, scale, bias = _own(x, scale, _zeros([size_of(x, 1)], x))
    return _pull(gradient, layers.group_norm(x, scale, bias, sizes[3], call.node.meta["eps"]), [x, scale, bias])


@rule("native_batch_norm_backward")
def _batch_norm(call: Call, gradient: Value, x: Value, scale: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    trains, eps = rest[2:4]
    x, scale, bias = _own(x, scale, _zeros([size_of(x, 1)], x))
    y = layers.by_batch(call, x, scale, bias, eps) if trains else layers.by_running(x, scale, bias, mean, variance, eps)
    return _pull(gradient, y, [x, scale, bias])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention(call: Call, gradient: Value, q: Value, k: Value, v: Value, *rest: Any) -> Any:
    rate, causal, mask, scale = rest[2:]
    require(rate == 0, "dropout")
    q, k, v = _own(q, k, v)
    forward = Call(call.node, call.sources[1:], call.symbols, call.in_training, call.values)
    return _pull(gradient, layers.attend(forward, q, k, v, mask, 0, causal, scale), [q, k, v])


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool(call: Call, gradient: Value, x: Value, *window: Any) -> Any:
    (x,) = _own(x)
    return _pull(gradient, windows.max_pool(call, x, *window[:-1])[0], [x])[0]


@rule("avg_pool2d_backward", "avg_pool3d_backward")
def _average_pool(call: Call, gradient: Value, x: Value, *window: Any) -> Any:
    (x,) = _own(x)
    return _pull(gradient, windows.average_pool(call, x, *window), [x])[0]


@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def _adaptive_pool(call: Call, gradient: Value, x: Value) -> Any:
    (x,) = _own(x)
    size = [size_of(gradient, axis) for axis in range(-3 if "3d" in call.name else -2, 0)]
    return _pull(gradient, windows.adaptive_average_pool(call, x, size), [x])[0]


@rule("embedding_dense_backward")
def _embedding(call: Call, gradient: Value, ids: Value, rows: Size, padding: int, scales: bool) -> Any:
    require(not scales, "scale_grad_by_freq")
    table = _zeros([rows, size_of(gradient, -1)], gradient)
    counted = gradient if padding < 0 else where(~ids.equal(padding).unsqueeze([-1]), gradient, 0)
    return _pull(counted, table.gather(ids), [table])[0]


@rule("_weight_norm_interface_backward")
def _weight_norm(call: Call, gradient: Value, direction: Value, length: Value, norm: Value, axis: int) -> Any:
    others = [each for each in range(direction.rank) if each != axis % direction.rank]
    along = (gradient * direction).reduce("sum", others, keepdims=1, noop=1) / norm
    return [(gradient - direction * (along / norm)) * (length / norm), along]


rule("gelu_backward")(
    lambda call, gradient, x, approximate: x.map(ops.gelu_gradient_op, gradient, approximate=approximate == "tanh")
)
