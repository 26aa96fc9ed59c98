"""Layers that make their own parameters, and control flow."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import initializers, ops
from .._arguments import Integers, Number, choice, integer, integers, number, pair
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op, apply
from . import unique_name
from ._callbacks import py_func
from ._control import case, cond, switch_case, while_loop
from ._program import Variable, rename, variable_of
from ._variables import frozen_parameter, layer_parameter

__all__ = [
    "batch_norm",
    "case",
    "cond",
    "conv2d",
    "embedding",
    "fc",
    "layer_norm",
    "py_func",
    "switch_case",
    "while_loop",
]

_ACTIVATIONS: dict[str, Callable[[Op], Op]] = {
    **{
        name: getattr(ops, f"{name}_op")
        for name in ("relu", "sigmoid", "tanh", "gelu", "silu", "softmax", "log_softmax")
    },
    "swish": ops.silu_op,
    "leaky_relu": lambda x: ops.leaky_relu_op(x, 0.02),
    "relu6": lambda x: ops.clamp_op(x, min=0, max=6),
}


class _Layer:
    """Names a layer's parameters and its result."""

    def __init__(self, kind: str, name: str | None, activation: str | None = None) -> None:
        self._activation = activation and _ACTIVATIONS[choice(activation, "the activation", _ACTIVATIONS)]
        self.name = unique_name.generate(kind) if name is None else name

    def weight(self, attr: Any, shape: Sequence[int], dtype: Any, default: Any = None) -> Variable:
        return layer_parameter(self.name, shape, dtype, attr, False, default)

    def bias(self, attr: Any, size: int, dtype: Any) -> Variable | None:
        return None if attr is False else layer_parameter(self.name, [size], dtype, attr, True)

    def bias_or_zeros(self, attr: Any, size: int, dtype: Any) -> Op:
        bias = self.bias(attr, size, dtype)
        return _constant(size, 0, dtype) if bias is None else bias

    def result(self, node: Op) -> Variable:
        activated = self._activation(node) if self._activation else node
        return rename(variable_of(activated), unique_name.generate(f"{self.name}.tmp"))


def _fixed(x: Variable, sizes: Sequence[int]) -> int:
    if -1 in sizes:
        raise ShapeError(f'"{x.name}" has the shape {x.shape}, but the sizes that shape a parameter cannot be -1')
    return math.prod(sizes)


def _weight_dtype(x: Variable) -> Any:
    return x.dtype if "float" in str(x.dtype) else "float32"


def _constant(size: int, value: float, dtype: Any) -> Op:
    return ops.full_op([size], value, dtype=dtype)


def fc(
    x: Op | Sequence[Op],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    """x @ W + b, over the axes from `num_flatten_dims` on; -1 is the last. A list `x` sums one product for each."""
    layer, size = _Layer("fc", name, activation), integer(size, "size")
    inputs = [variable_of(item, "x") for item in (x if isinstance(x, list | tuple) else [x])]
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    if not inputs or len(attrs) != len(inputs):
        raise HetuValueError(f"there are {len(inputs)} inputs and {len(attrs)} weight_attrs; give one for each")
    products = []
    for item, attr in zip(inputs, attrs, strict=True):
        first = item.ndim - 1 if num_flatten_dims == -1 else integer(num_flatten_dims, "num_flatten_dims")
        if not 0 < first < item.ndim:
            raise ShapeError(f'num_flatten_dims is {num_flatten_dims}, but "{item.name}" has the shape {item.shape}')
        weight = layer.weight(attr, [_fixed(item, item.shape[first:]), size], _weight_dtype(item))
        products.append((item if first == item.ndim - 1 else ops.flatten_op(item, first)) @ weight)
    total = products[0] if len(products) == 1 else ops.sum_op(products)
    bias = layer.bias(bias_attr, size, _weight_dtype(inputs[0]))
    return layer.result(total if bias is None else total + bias)


def _channels_first(x: Variable, layout: str) -> tuple[Variable, Callable[[Op], Op]]:
    """The tensor with its channels on axis 1, and the way back."""
    if choice(layout, "the layout", ["NCHW", "NHWC"]) == "NCHW" or x.ndim <= 2:
        return x, lambda y: y
    moved = ops.transpose_op(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])
    return variable_of(moved), lambda y: ops.transpose_op(y, [0, *range(2, x.ndim), 1])


def _paddings(padding: Any, x: Variable, reach: Sequence[int], stride: Sequence[int], layout: str) -> list[int]:
    """Top, bottom, left and right."""
    if isinstance(padding, str):
        if choice(padding, "padding", ["SAME", "VALID"]) == "VALID":
            return [0] * 4
        _fixed(x, [side for side, step in zip(x.shape[2:], stride, strict=True) if step > 1])
        sums = [
            max(span - (side % step or step), 0) for side, span, step in zip(x.shape[2:], reach, stride, strict=True)
        ]
        return [amount for total in sums for amount in (total // 2, total - total // 2)]
    if isinstance(padding, list | tuple) and len(padding) == 4:
        if isinstance(padding[0], list | tuple):
            sides, others = (padding[2:], padding[:2]) if layout.upper() == "NCHW" else (padding[1:3], padding[::3])
            if any(amount for axis in others for amount in axis):
                raise HetuValueError(f"the padding is {padding}, but the batch and the channels can have none")
            padding = [*sides[0], *sides[1]]
        return list(integers(padding, "padding"))
    return [amount for amount in pair(padding, "padding") for _ in range(2)]


def conv2d(
    input: Op,
    num_filters: int,
    filter_size: Integers,
    stride: Integers = 1,
    padding: Any = 0,
    dilation: Integers = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """A convolution. `padding` is one, two or four numbers, a pair for each axis, 'SAME' or 'VALID'."""
    layer, x = _Layer("conv2d", name, act), variable_of(input, "input")
    if x.ndim != 4:
        raise ShapeError(f'"{x.name}" has the shape {x.shape}, but must have four axes')
    x, back = _channels_first(x, data_format)
    channels, groups = _fixed(x, x.shape[1:2]), 1 if groups is None else integer(groups, "groups")
    kernel, steps, gaps = pair(filter_size, "filter_size"), pair(stride, "stride"), pair(dilation, "dilation")
    if min(groups, channels, *kernel, *steps) < 1 or channels % groups or integer(num_filters, "num_filters") % groups:
        raise ShapeError(
            f"cannot convolve {channels} channels into {num_filters} in {groups} groups, by {kernel} every {steps}"
        )
    reach = [(side - 1) * gap + 1 for side, gap in zip(kernel, gaps, strict=True)]
    top, bottom, left, right = _paddings(padding, x, reach, steps, data_format)
    start = partial(initializers.random_normal, stddev=math.sqrt(2 / (channels * math.prod(kernel))))
    filters = layer.weight(param_attr, [num_filters, channels // groups, *kernel], _weight_dtype(x), start)
    bias = layer.bias(bias_attr, num_filters, _weight_dtype(x))

    even = (top, left) == (bottom, right)
    padded = x if even else ops.pad_op(x, [[top, bottom], [left, right]])
    window: dict[str, Any] = {
        "padding": (top, left) if even else 0,
        "stride": steps,
        "dilation": gaps,
        "groups": groups,
    }
    y = (
        ops.conv2d_op(padded, filters, **window)
        if bias is None
        else ops.conv2d_add_bias_op(padded, filters, bias, **window)
    )
    return layer.result(back(y))


def batch_norm(
    input: Op,
    act: str | None = None,
    is_test: bool = False,
    momentum: Number = 0.9,
    epsilon: Number = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Batch norm. Training sets running = momentum * running + (1 - momentum) * batch, with the biased variance.

    With `is_test` or `use_global_stats`, or in a program cloned for testing, it only reads the running statistics.
    """
    layer = _Layer("batch_norm", name, act)
    x, back = _channels_first(variable_of(input, "input"), data_layout)
    if x.ndim < 2:
        raise ShapeError(f'"{x.name}" has the shape {x.shape}, but needs a batch axis and one of channels')
    channels, dtype = _fixed(x, x.shape[1:2]), "float64" if x.dtype == "float64" else "float32"
    scale = _constant(channels, 1, dtype) if param_attr is False else layer.weight(param_attr, [channels], dtype, 1)
    bias = layer.bias_or_zeros(bias_attr, channels, dtype)

    def statistic(given: str | None, start: float) -> Variable:
        name = unique_name.generate(f"{layer.name}.w") if given is None else given
        variable = frozen_parameter(name, (channels,), dtype, start)
        variable.do_model_average = bool(do_model_average_for_mean_and_var)
        return variable

    mean, variance = statistic(moving_mean_name, 0), statistic(moving_variance_name, 1)
    if is_test or use_global_stats:
        factor = scale * ops.rsqrt_op(variance + epsilon)
        along = (slice(None), *[None] * (x.ndim - 2))
        return layer.result(back((x - mean[along]) * factor[along] + bias[along]))
    share, eps = 1 - number(momentum, "momentum"), number(epsilon, "epsilon")
    return layer.result(
        back(apply("batch_normalization", None, [x, scale, bias, mean, variance], momentum=share, eps=eps, biased=True))
    )


def layer_norm(
    input: Op,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: Number = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Layer norm over all axes from `begin_norm_axis` on, whose parameters are flat."""
    layer, x, first = _Layer("layer_norm", name, act), variable_of(input, "input"), integer(begin_norm_axis, "the axis")
    if not -x.ndim <= first < x.ndim:
        raise ShapeError(f'begin_norm_axis is {first}, but "{x.name}" has the shape {x.shape}')
    width, dtype = _fixed(x, x.shape[first:]), _weight_dtype(x)
    gain = layer.weight(param_attr, [width], dtype, 1) if scale else _constant(width, 1, dtype)
    bias = layer.bias_or_zeros(bias_attr if shift else False, width, dtype)
    return layer.result(ops.reshape_to_op(ops.layer_normalization_op(ops.flatten_op(x, first), gain, bias, epsilon), x))


def embedding(
    input: Op,
    size: Integers,
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The rows of a table of `size` that the ids name. `padding_idx` gives zeros, and a negative one counts back.

    With `is_sparse` the gradient is row-sparse, so that an optimizer moves only the rows that were read.
    """
    layer, ids, shape = _Layer("embedding", None), variable_of(input, "input"), integers(size, "size")
    if len(shape) != 2:
        raise ShapeError(f"the size is {shape}, but must be the count of rows and their width")
    table = layer.weight(param_attr, shape, dtype)
    # A gradient turns dense when it flows through a node.
    source = table if is_sparse else table * 1
    return layer.result(ops.embedding_lookup_op(source, ids, padding_idx=padding_idx))
