"""The norms. Without their affine part they have no parameters."""

from collections.abc import Callable

import numpy as np

from .. import _core, ops
from .._arguments import Integers, Number, integers, number, size
from ..graph._node import Op
from ..initializers import constant, ones, zeros
from ._common import equal_share
from .module import Layer
from .parameter import Parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "GroupNorm", "InstanceNorm2d", "LayerNorm", "RMSNorm"]


class _Statistic(Parameter):
    def __init__(self, channels: int, start: float) -> None:
        super().__init__(constant((channels,), start), trainable=False)
        self._start = start

    @property
    def _can_train(self) -> bool:
        return False

    def _variable(self, name: str, site: _core.Site) -> _core.Node:
        return _core.running_statistic(name, self.shape[0], self._start, site)


class _Norm(Layer):
    _settings = dict.fromkeys(["eps"], number)

    def __init__(self, shape: Integers, name: str, eps: Number, scaled: bool, shifted: bool) -> None:
        self._shape = tuple(size(extent, name) for extent in integers(shape, name))
        self.eps = number(eps, "eps")
        self.weight = Parameter(ones(self._shape)) if scaled else None
        self.bias = Parameter(zeros(self._shape)) if shifted else None

    def _affine(self) -> tuple[Op, Op]:
        weight = ops.full_op(self._shape, 1) if self.weight is None else self.weight
        return weight, ops.full_op(self._shape, 0) if self.bias is None else self.bias

    def _over_last_axes(self, x: Op, normalise: Callable[[Op], Op]) -> Op:
        if len(self._shape) == 1:
            return normalise(x)
        # Cutting an axis into one size only checks it. The norm checks the sizes' product, and so the last.
        checked = x
        for axis, extent in enumerate(self._shape[:-1], -len(self._shape)):
            checked = ops.unflatten_op(checked, axis, extent)
        return ops.reshape_to_op(normalise(ops.flatten_op(checked, -len(self._shape))), x)


class BatchNorm2d(_Norm):
    """Normalises each channel, along axis 1: in training by the batch's statistics, else by the running ones.

    A training run moves those a share `momentum` of the way to the batch's, so it may hold one call of the layer.
    """

    _settings = dict.fromkeys(["eps", "momentum"], number)

    def __init__(self, num_features: int, eps: Number = 1e-5, momentum: Number = 0.1, affine: bool = True) -> None:
        super().__init__(num_features, "num_features", eps, affine, affine)
        self.num_features, self.momentum = num_features, number(momentum, "momentum")
        self.running_mean, self.running_var = _Statistic(num_features, 0), _Statistic(num_features, 1)

    def forward(self, x: Op) -> Op:
        return ops.batch_normalization_op(
            x, *self._affine(), self.momentum, self.eps, running_mean=self.running_mean, running_var=self.running_var
        )


class BatchNorm1d(BatchNorm2d):
    """The same, for (batch, channels) or (batch, channels, length)."""


class GroupNorm(_Norm):
    """Normalises each sample's groups of channels, along axis 1, with all later axes."""

    def __init__(self, num_groups: int, num_channels: int, eps: Number = 1e-5, affine: bool = True) -> None:
        equal_share(num_channels, "num_channels", num_groups, "num_groups")
        super().__init__(num_channels, "num_channels", eps, affine, affine)
        self.num_groups, self.num_channels = num_groups, num_channels

    def forward(self, x: Op) -> Op:
        return ops.group_normalization_op(x, *self._affine(), self.num_groups, self.eps)


class InstanceNorm2d(GroupNorm):
    """Normalises each channel of each image. It keeps no running statistics."""

    def __init__(self, num_features: int, eps: Number = 1e-5, *, affine: bool = False) -> None:
        super().__init__(size(num_features, "num_features"), num_features, eps, affine)


class LayerNorm(_Norm):
    """Normalises over the last axes, which have `normalized_shape`."""

    def __init__(
        self, normalized_shape: Integers, eps: Number = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(normalized_shape, "normalized_shape", eps, elementwise_affine, elementwise_affine and bias)

    def forward(self, x: Op) -> Op:
        return self._over_last_axes(x, lambda rows: ops.layer_normalization_op(rows, *self._affine(), self.eps))


class RMSNorm(_Norm):
    """Divides by the root mean square of the last axes, which have `normalized_shape`. `eps` defaults to float32's."""

    def __init__(self, normalized_shape: Integers, eps: Number | None = None, elementwise_affine: bool = True) -> None:
        eps = np.finfo(np.float32).eps if eps is None else eps
        super().__init__(normalized_shape, "normalized_shape", eps, elementwise_affine, False)

    def forward(self, x: Op) -> Op:
        return self._over_last_axes(x, lambda rows: ops.rms_normalization_op(rows, self._affine()[0], self.eps))
