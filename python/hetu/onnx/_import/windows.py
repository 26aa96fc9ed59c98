"""Convolution and pooling."""

import math
from typing import Any

from ... import ops
from .._dtypes import FLOAT32
from .rules import Node, require, rule
from .values import Size, Value, arange, scalar


class _Window:
    """How a kernel slides over the axes from 2 on."""

    def __init__(self, node: Node, weight: Value | None = None) -> None:
        sizes: Any = weight.sizes[2:] if weight and weight.sizes else []
        self.kernel: list[int] = node["kernel_shape"] or sizes
        require(self.kernel and None not in self.kernel, "a kernel of unknown shape")
        self.rank = len(self.kernel)
        self.axes = range(2, 2 + self.rank)
        self.strides, self.dilations = node["strides"] or [1] * self.rank, node["dilations"] or [1] * self.rank
        self.mode = node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        pads = node["pads"] if node["pads"] and self.mode == "NOTSET" else [0] * 2 * self.rank
        self.before: list[Any] = pads[: self.rank]
        self.after: list[Any] = pads[self.rank :]  # like those before: integers, or values where they follow the size
        lengths = {len(self.strides), len(self.dilations), len(self.before), len(self.after)}
        if lengths != {self.rank} or min(*self.kernel, *self.strides, *self.dilations) < 1 or min(pads) < 0:
            raise ValueError("its kernel, strides, dilations and pads must be positive, and agree in length")

    def reach(self, i: int) -> int:
        return int((self.kernel[i] - 1) * self.dilations[i] + 1)

    def share(self, i: int, total: Size) -> None:
        """Splits the padding of an axis between its ends."""
        self.before[i] = total // 2 if self.mode == "SAME_UPPER" else total - total // 2
        self.after[i] = total - self.before[i]

    def fit(self, x: Value) -> None:
        """Works out what auto_pad stands for."""
        for i, stride in enumerate(self.strides if self.mode.startswith("SAME") else []):
            spare = self.reach(i) - 1
            self.share(i, spare if stride == 1 else (spare - (x.dim(2 + i) - 1) % stride).maximum(0))

    @property
    def even(self) -> bool:
        """Whether the classic operators can do the padding."""
        return self.before == self.after and all(isinstance(size, int) for size in self.before)

    def may_overhang(self, x: Value) -> bool:
        """Whether rounding the count of windows up may add one that ends past the padding."""
        for i, stride in enumerate(self.strides):
            size, before, after = x.sizes[2 + i] if x.sizes else None, self.before[i], self.after[i]
            if size is None or isinstance(before, Value) or isinstance(after, Value):
                return any(step > 1 for step in self.strides)
            room = size + before + after - self.reach(i)
            if room % stride and room + -room % stride < size + before:
                return True
        return False

    def padded(self, x: Value, filler: float = 0) -> Value:
        return x.pad([*self.before, *self.after], filler, self.axes)

    def taps(self, x: Value, i: int) -> Value:
        """Replaces an axis of the padded `x` with two: the windows, and the elements of each."""
        starts = arange(0, x.dim(2 + i) - (self.reach(i) - 1), self.strides[i])
        return x.gather(starts.unsqueeze([1]) + arange(0, self.reach(i), self.dilations[i]), 2 + i)


def _pair(values: list[int], filler: int) -> list[int]:
    """For the last two axes, of which the first may have been added."""
    return [filler, *values][-2:]


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y + bias.along(1, y) if bias else y


def _convolve(node: Node, x: Value, weight: Value) -> Value:
    window = _Window(node, weight)
    require(window.rank <= 3, "more than 3 spatial axes")
    window.fit(x)
    inside = window.even and window.rank < 3
    x = x if inside else window.padded(x)
    padding = _pair(window.before, 0) if inside else 0
    options = {"stride": _pair(window.strides, 1), "dilation": _pair(window.dilations, 1), "groups": node["group"]}

    def planar(images: Value, filters: Value) -> Value:
        return images.map(ops.conv2d_op, filters, padding, **options)

    if window.rank < 3:
        return planar(x, weight) if window.rank == 2 else planar(x.unsqueeze([2]), weight.unsqueeze([2])).squeeze([2])
    # Each window of planes is a sample, and its planes are more channels.
    x = window.taps(x, 0).swap(1, 2)
    samples = x.reshape([x.shape(0, 2).product(), x.shape(2, 4).product(), x.shape(4)])
    y = planar(samples, weight.reshape([weight.dim(0), weight.shape(1, 3).product(), weight.shape(3)]))
    return y.reshape([x.shape(0, 2), y.shape(1)]).swap(1, 2)


@rule("Conv")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return _with_bias(_convolve(node, x, weight), bias)


@rule("ConvTranspose")
def _conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window = _Window(node, weight)
    require(window.rank <= 2, "more than 2 spatial axes")
    added = [2] * (2 - window.rank)
    options = {"stride": _pair(window.strides, 1), "dilation": _pair(window.dilations, 1), "groups": node["group"]}
    whole = x.unsqueeze(added).map(ops.conv2d_transpose_op, weight.unsqueeze(added), **options)
    whole = whole.squeeze(added) if added else whole
    extra, wanted, ends = node.get("output_padding", [0] * window.rank), node["output_shape"], []
    for i, axis in enumerate(window.axes):
        size = whole.dim(axis) + extra[i] - window.before[i] - window.after[i]
        if wanted or window.mode.startswith("SAME"):
            size = scalar(wanted[i - window.rank] if wanted else x.dim(axis) * window.strides[i])
            window.share(i, (whole.dim(axis) + extra[i] - size).maximum(0))
        ends.append(size + window.before[i] - whole.dim(axis))
    return _with_bias(whole.pad([*(-size for size in window.before), *ends], 0, window.axes), bias)


def _pool(window: _Window, x: Value, fold: str, ceil: bool) -> Value:
    """The maximum or the mean of each window. A mean counts the padding as zeros."""
    neutral = -math.inf if fold == "max" else 0
    classic = window.rank == 2 and window.dilations == [1, 1]
    pool = ops.max_pool2d_op if fold == "max" else ops.avg_pool2d_op
    if classic and window.even and not ceil and max(window.before) < min(window.kernel):
        return x.map(pool, *window.kernel, window.before, window.strides)
    padded = window.padded(x, neutral)
    for i, stride in enumerate(window.strides if ceil else []):
        # A last window may hang over the end, but cannot start in the padding.
        room = padded.dim(2 + i) - window.reach(i)
        last = ((room + (stride - 1)) // stride).minimum((x.dim(2 + i) + window.before[i] - 1) // stride)
        padded = padded.pad([0, last * stride - room], neutral, [2 + i])
    if classic:
        return padded.map(pool, *window.kernel, 0, window.strides)
    for i in range(window.rank):
        padded = window.taps(padded, i).reduce(fold, [3 + i])
    return padded


@rule("MaxPool", "AveragePool", "LpPool")
def _pooling(node: Node, x: Value) -> Value:
    node.ignore("storage_order")
    require(not node.wants(1), "the output Indices")
    window, wide = _Window(node), x.widened() if x.floating else x.cast(FLOAT32)
    window.fit(x)
    ceil = bool(node["ceil_mode"]) and not window.mode.startswith("SAME")
    if node.operator == "MaxPool":
        return _pool(window, wide, "max", ceil).cast(x.dtype)
    if node.operator == "LpPool":
        total = _pool(window, abs(wide) ** node["p"], "mean", ceil) * math.prod(window.kernel)
        return (total ** (1 / node.number("p"))).cast(x.dtype)
    y = _pool(window, wide, "mean", ceil)
    if node["count_include_pad"]:
        # ONNX's reference counts what hangs over the padding, where ONNX Runtime and PyTorch do not.
        require(not (ceil and window.may_overhang(x)), "ceil_mode with count_include_pad, which runtimes disagree on")
    elif ceil or any([*window.before, *window.after]):
        y = y / _pool(window, wide.like(1).expand([1, 1, x.shape(2)]), "mean", ceil)
    return y.cast(x.dtype)
