"""Products, lookups, and the layers that have no parameters."""

from .. import ops
from .._arguments import Integers, Number, choice, integer, pair, size
from ..errors import HetuValueError
from ..graph._node import Op
from ..initializers import random_normal
from ._common import drop_rate, linear, uniform
from .module import Layer
from .parameter import Parameter
from .windows import _Conv

__all__ = [
    "GELU",
    "AvgPool2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "Linear",
    "MaxPool2d",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Tanh",
]


class Linear(Layer):
    """x @ weight.T + bias, over the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = size(in_features, "in_features"), size(out_features, "out_features")
        self.weight = uniform((out_features, in_features), in_features)
        self.bias = uniform((out_features,), in_features) if bias else None

    def forward(self, x: Op) -> Op:
        return linear(x, self.weight, self.bias)


class Conv2d(_Conv):
    """Convolves (batch, channels, height, width). The window's sizes are each a number or a pair."""

    _settings = dict.fromkeys(["stride", "padding", "dilation"], pair)

    def _sizes(self, value: Integers, name: str) -> tuple[int, ...]:
        return pair(value, name)

    def forward(self, x: Op) -> Op:
        if self.bias is None:
            return ops.conv2d_op(x, self.weight, self.padding, self.stride, dilation=self.dilation, groups=self.groups)
        return ops.conv2d_add_bias_op(
            x, self.weight, self.bias, self.padding, self.stride, dilation=self.dilation, groups=self.groups
        )


class Embedding(Layer):
    """The rows of a table, whose gradient is row-sparse. The id `padding_idx` reads zeros, whatever its row holds."""

    _settings = dict.fromkeys(["padding_idx"], lambda value, name: None if value is None else integer(value, name))

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings = size(num_embeddings, "num_embeddings")
        self.embedding_dim = size(embedding_dim, "embedding_dim")
        if padding_idx is not None and not -num_embeddings <= integer(padding_idx, "padding_idx") < num_embeddings:
            raise HetuValueError(f"padding_idx is {padding_idx}, but the table has {num_embeddings} rows")
        self.padding_idx = padding_idx
        self.weight = Parameter(random_normal((num_embeddings, embedding_dim)))

    def forward(self, ids: Op) -> Op:
        return ops.embedding_lookup_op(self.weight, ids, padding_idx=self.padding_idx)

    def _padding_row(self, name: str) -> int | None:
        return None if name != "weight" or self.padding_idx is None else self.padding_idx % self.num_embeddings


class Dropout(Layer):
    """In training, zeroes each element with the probability `p`, and scales the others up. `inplace` has no effect."""

    _settings = dict.fromkeys(["p"], drop_rate)

    def __init__(self, p: Number = 0.5, inplace: bool = False) -> None:
        self.p = drop_rate(p, "p")

    def forward(self, x: Op) -> Op:
        return ops.dropout_op(x, 1 - self.p) if self.p else x


class _Pool(Layer):
    _settings = dict.fromkeys(["kernel_size", "stride", "padding"], pair)

    def __init__(self, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0) -> None:
        self.kernel_size, self.padding = pair(kernel_size, "kernel_size"), pair(padding, "padding")
        self.stride = self.kernel_size if stride is None else pair(stride, "stride")


class MaxPool2d(_Pool):
    """The maximum of each window. The stride is by default the window's size."""

    def forward(self, x: Op) -> Op:
        return ops.max_pool2d_op(x, self.kernel_size[0], self.kernel_size[1], self.padding, self.stride)


class AvgPool2d(_Pool):
    """The mean of each window, counting the padding as zeros. The stride is by default the window's size."""

    def forward(self, x: Op) -> Op:
        return ops.avg_pool2d_op(x, self.kernel_size[0], self.kernel_size[1], self.padding, self.stride)


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`; by default, all but the batch."""

    _settings = dict.fromkeys(["start_dim", "end_dim"], integer)

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Op) -> Op:
        return ops.flatten_op(x, self.start_dim, self.end_dim)


class Identity(Layer):
    """Returns its input."""

    def forward(self, x: Op) -> Op:
        return x


class _Activation(Layer):
    def __init__(self, inplace: bool = False) -> None:
        """`inplace` has no effect: the planner reuses memory wherever it can."""


class ReLU(_Activation):
    """max(x, 0)."""

    def forward(self, x: Op) -> Op:
        return ops.relu_op(x)


class SiLU(_Activation):
    """x * sigmoid(x)."""

    def forward(self, x: Op) -> Op:
        return ops.silu_op(x)


class Sigmoid(Layer):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Op) -> Op:
        return ops.sigmoid_op(x)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, x: Op) -> Op:
        return ops.tanh_op(x)


def _approximation(value: str, name: str) -> str:
    return choice(value, name, ("none", "tanh"))


class GELU(Layer):
    """x times the normal distribution function, or with `approximate="tanh"`, times that function's tanh form."""

    _settings = dict.fromkeys(["approximate"], _approximation)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = _approximation(approximate, "approximate")

    def forward(self, x: Op) -> Op:
        return ops.gelu_op(x, approximate=self.approximate == "tanh")
