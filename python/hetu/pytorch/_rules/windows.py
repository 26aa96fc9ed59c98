"""Convolution, pooling and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import ops
from ..._frontend.dtypes import FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.values import Size, Value, apply, arange
from ...graph._gradients import gradients
from .shapes import full
from .table import Call, rule

Ints = Sequence[int]


def _in_ranks(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (2, 3)]


def _axes_of(call: Call) -> int:
    return 3 if "3d" in call.name else 2


@rule("convolution")
def convolve(call: Call, x: Value, filters: Value, bias: Value | None, *window: Any) -> Value:
    stride, padding, dilation, transposed, extra, groups = window
    require(x.floating, "integers")
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    inputs = [x, filters, bias] if bias else [x, filters]
    if transposed:
        return apply("conv_transpose", x.dtype, *inputs, output_padding=extra, **options)
    return apply("conv", x.dtype, *inputs, **options)


def _batched(call: Call, x: Value, function: Callable[[Value], Value]) -> Value:
    """PyTorch takes a single sample too."""
    return function(x) if x.rank == 2 + _axes_of(call) else function(x.unsqueeze([0])).squeeze([0])


def _with_places(call: Call, x: Value, pool: Callable[[Value], Value]) -> list[Value | None]:
    """The maxima, and their places. A maximum's derivative along a tensor of places is the winner's place."""
    y = _batched(call, x, pool)
    if not call.readers_of(1):
        return [y, None]
    exact, shape = x.cast(FLOAT64).map(ops.stop_gradient_op), x.shape(-_axes_of(call))
    exact.declared = x.sizes
    seed = full(call.shape, 0, FLOAT64)
    (spread,) = gradients(_batched(call, exact, pool).op, [exact.op], seed.op)
    places = arange(0, shape.product()).reshape(shape).cast(FLOAT64).expand(x.shape())
    return [y, Value(gradients(spread, [seed.op], places.op)[0], FLOAT64).cast(INT64)]


@rule(*_in_ranks("max_pool{}d_with_indices"))
def max_pool(call: Call, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Any:
    window = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": dilation, "ceil": ceil}
    require(x.floating, "integers")
    return _with_places(call, x, lambda batch: apply("pool", batch.dtype, batch, fold="max", **window))


@rule(*_in_ranks("avg_pool{}d"))
def average_pool(call: Call, x: Value, kernel: Sequence[Size], stride: Ints, padding: Ints, *options: Any) -> Value:
    ceil, counts_padding, divisor = options
    require(x.floating, "integers")
    fold = "sum" if divisor else "mean" if counts_padding else "mean_without_padding"
    window = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": [1], "ceil": ceil}
    y = _batched(call, x, lambda batch: apply("pool", x.dtype, batch, fold=fold, **window))
    return y / divisor if divisor else y


@rule(*_in_ranks("_adaptive_avg_pool{}d"))
def adaptive_average_pool(call: Call, x: Value, size: Sequence[Size]) -> Value:
    return _batched(call, x, lambda batch: apply("adaptive_pool", x.dtype, batch, size=size))


@rule(*_in_ranks("adaptive_max_pool{}d"))
def _adaptive_max_pool(call: Call, x: Value, size: Sequence[Size]) -> Any:
    return _with_places(call, x, lambda batch: apply("adaptive_pool", batch.dtype, batch, size=size, max=True))


@rule("hetu.resize")
def _resize(call: Call, x: Value, size: Sequence[Size], mode: str) -> Value:
    return apply("resize_nearest" if mode == "nearest" else "resize_bilinear", x.dtype, x, size=size, mode=mode)
