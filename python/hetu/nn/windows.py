"""Convolution and pooling over one or three axes, and adaptive pooling. Sizes are a number, or one for each axis."""

import math
from typing import ClassVar

from .. import ops
from .._arguments import Integers, integers, size
from ..errors import HetuValueError
from ..graph._node import Op, apply
from ._common import equal_share, flag, uniform
from .module import Layer

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool3d",
    "Conv1d",
    "Conv3d",
    "MaxPool1d",
    "MaxPool3d",
]


class _Windowed(Layer):
    _axes: ClassVar[int]

    def _sizes(self, value: Integers, name: str) -> tuple[int, ...]:
        if len(given := integers(value, name)) not in (1, self._axes):
            raise HetuValueError(f"{name} is {given}, but must be one integer, or {self._axes}")
        return given * (self._axes // len(given))

    def _batch(self, x: Op) -> Op:
        """The operators would take another count of axes too."""
        return apply("ensure_shape", None, [x], shape=(-1,) * (2 + self._axes))


class _Conv(_Windowed):
    _settings = dict.fromkeys(["stride", "padding", "dilation"], integers)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        dilation: Integers = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = tuple(size(side, "kernel_size") for side in self._sizes(kernel_size, "kernel_size"))
        self.stride, self.padding = self._sizes(stride, "stride"), self._sizes(padding, "padding")
        self.dilation = self._sizes(dilation, "dilation")
        equal_share(out_channels, "out_channels", groups, "groups")
        window = equal_share(in_channels, "in_channels", groups, "groups"), *self.kernel_size
        self.weight = uniform((out_channels, *window), math.prod(window))
        self.bias = uniform((out_channels,), math.prod(window)) if bias else None

    def forward(self, x: Op) -> Op:
        return ops.conv_op(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """Convolves (batch, channels, length)."""

    _axes = 1


class Conv3d(_Conv):
    """Convolves (batch, channels, depth, height, width)."""

    _axes = 3


class _Pool(_Windowed):
    _settings = dict.fromkeys(["kernel_size", "stride", "padding"], integers) | dict.fromkeys(["ceil_mode"], flag)
    _takes_max: ClassVar[bool]

    def __init__(
        self, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0, *, ceil_mode: bool = False
    ) -> None:
        self.kernel_size, self.padding = self._sizes(kernel_size, "kernel_size"), self._sizes(padding, "padding")
        self.stride = self.kernel_size if stride is None else self._sizes(stride, "stride")
        self.ceil_mode = bool(ceil_mode)

    def forward(self, x: Op) -> Op:
        pool = ops.max_pool_op if self._takes_max else ops.avg_pool_op
        return pool(self._batch(x), self.kernel_size, self.stride, self.padding, ceil_mode=self.ceil_mode)


class MaxPool1d(_Pool):
    """The maximum of each window of (batch, channels, length). The stride is by default the window's size."""

    _axes, _takes_max = 1, True


class MaxPool3d(_Pool):
    """The same, of (batch, channels, depth, height, width)."""

    _axes, _takes_max = 3, True


class AvgPool1d(_Pool):
    """The mean of each window of (batch, channels, length), counting the padding as zeros."""

    _axes, _takes_max = 1, False


class AvgPool3d(_Pool):
    """The same, of (batch, channels, depth, height, width)."""

    _axes, _takes_max = 3, False


class _AdaptivePool(_Windowed):
    _settings = dict.fromkeys(["output_size"], integers)

    def __init__(self, output_size: Integers) -> None:
        self.output_size = self._sizes(output_size, "output_size")

    def forward(self, x: Op) -> Op:
        return ops.adaptive_avg_pool_op(self._batch(x), self.output_size)


class AdaptiveAvgPool1d(_AdaptivePool):
    """Averages (batch, channels, length) down to `output_size`, whatever its length."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptivePool):
    """The same, of (batch, channels, height, width)."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptivePool):
    """The same, of (batch, channels, depth, height, width)."""

    _axes = 3
