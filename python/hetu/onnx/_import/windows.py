"""Convolution and pooling."""

from typing import Any

from ..._frontend.dtypes import FLOAT32
from ..._frontend.errors import require
from ..._frontend.values import Size, Value, apply, scalar
from .rules import Node, rule


class _Window:
    """How a kernel slides over the axes from 2 on."""

    def __init__(self, node: Node, weight: Value | None = None) -> None:
        sizes: Any = weight.sizes[2:] if weight and weight.sizes else []
        self.kernel: list[int] = node["kernel_shape"] or sizes
        require(self.kernel and None not in self.kernel, "a kernel of unknown shape")
        self.rank = len(self.kernel)
        require(self.rank <= 3, "more than 3 spatial axes")
        self.axes = range(2, 2 + self.rank)
        self.strides, self.dilations = node["strides"] or [1] * self.rank, node["dilations"] or [1] * self.rank
        self.mode = node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        pads = node["pads"] if node["pads"] and self.mode == "NOTSET" else [0] * 2 * self.rank
        self.before: list[Any] = pads[: self.rank]
        self.after: list[Any] = pads[self.rank :]  # like those before: integers, or values where they follow the size
        lengths = {len(self.strides), len(self.dilations), len(self.before), len(self.after)}
        if lengths != {self.rank} or min(*self.kernel, *self.strides, *self.dilations) < 1 or min(pads) < 0:
            raise ValueError("its kernel, strides, dilations and pads must be positive, and agree in length")

    @property
    def steps(self) -> dict[str, list[int]]:
        return {"stride": self.strides, "dilation": self.dilations}

    def reach(self, i: int) -> int:
        return int((self.kernel[i] - 1) * self.dilations[i] + 1)

    def share(self, i: int, total: Size) -> None:
        """Splits the padding of an axis between its ends."""
        self.before[i] = total // 2 if self.mode == "SAME_UPPER" else total - total // 2
        self.after[i] = total - self.before[i]

    def fit(self, x: Value) -> None:
        """Works out what auto_pad stands for."""
        for i, stride in enumerate(self.strides if self.mode.startswith("SAME") else []):
            spare, size = self.reach(i) - 1, 1 if stride == 1 else x.sizes[2 + i] if x.sizes else None
            if size is not None:
                self.share(i, max(spare - (size - 1) % stride, 0))
            else:
                self.share(i, (spare - (x.dim(2 + i) - 1) % stride).maximum(0))

    @property
    def even(self) -> bool:
        """Whether a convolution can do the padding."""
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

    def padded(self, x: Value) -> Value:
        return x.pad([*self.before, *self.after], 0, self.axes)


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y + bias.along(1, y) if bias else y


def _convolve(node: Node, x: Value, weight: Value) -> Value:
    window = _Window(node, weight)
    window.fit(x)
    x, padding = (x, window.before) if window.even else (window.padded(x), [0])
    return apply("conv", x.dtype, x, weight, padding=padding, groups=node["group"], **window.steps)


@rule("Conv")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return _with_bias(_convolve(node, x, weight), bias)


@rule("ConvTranspose")
def _conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window = _Window(node, weight)
    options = {"padding": [0], "output_padding": [0], "groups": node["group"]}
    whole = apply("conv_transpose", x.dtype, x, weight, **options, **window.steps)
    extra, wanted, ends = node.get("output_padding", [0] * window.rank), node["output_shape"], []
    for i, axis in enumerate(window.axes):
        size = whole.dim(axis) + extra[i] - window.before[i] - window.after[i]
        if wanted or window.mode.startswith("SAME"):
            size = scalar(wanted[i - window.rank] if wanted else x.dim(axis) * window.strides[i])
            window.share(i, (whole.dim(axis) + extra[i] - size).maximum(0))
        ends.append(size + window.before[i] - whole.dim(axis))
    return _with_bias(whole.pad([*(-size for size in window.before), *ends], 0, window.axes), bias)


def _pool(window: _Window, x: Value, fold: str, ceil: bool) -> Value:
    paddings = {"padding": window.before, "end_padding": window.after}
    return apply("pool", x.dtype, x, fold=fold, kernel=window.kernel, ceil=ceil, **paddings, **window.steps)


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
        total = _pool(window, abs(wide) ** node["p"], "sum", ceil)
        return (total ** (1 / node.number("p"))).cast(x.dtype)
    if node["count_include_pad"]:
        # ONNX's reference counts what hangs over the padding, where ONNX Runtime and PyTorch do not.
        require(not (ceil and window.may_overhang(x)), "ceil_mode with count_include_pad, which runtimes disagree on")
    return _pool(window, wide, "mean" if node["count_include_pad"] else "mean_without_padding", ceil).cast(x.dtype)
