"""What the layers share."""

from .._arguments import Integers, Number, number, size
from ..errors import HetuValueError
from ..graph._node import Op
from ..initializers import random_uniform
from ..ops import linear_op, transpose_op
from .parameter import Parameter


def equal_share(whole: int, whole_name: str, parts: int, parts_name: str) -> int:
    if size(whole, whole_name) % size(parts, parts_name):
        raise HetuValueError(f"{whole_name} is {whole}, which {parts_name}, {parts}, must divide")
    return whole // parts


def drop_rate(value: Number, name: str) -> float:
    if not 0 <= (rate := number(value, name)) < 1:
        raise HetuValueError(f"{name} is {rate}, but the probability to drop must be at least 0 and below 1")
    return rate


def flag(value: object, name: str) -> bool:
    return bool(value)


def uniform(shape: Integers, fan_in: int) -> Parameter:
    """PyTorch's default for weights and biases alike."""
    return Parameter(random_uniform(shape, -(fan_in**-0.5), fan_in**-0.5))


def linear(x: Op, weight: Op, bias: Op | None) -> Op:
    return x @ transpose_op(weight) if bias is None else linear_op(x, weight, bias, trans_B=True)
