"""Float32 variables that each Executor fills from its seed, alike on every device and thread count.

For the scaled ones, a shape is (fan_out, fan_in, *window), and both fans are multiplied by the window's size.
"""

from collections.abc import Callable

from . import _core
from ._arguments import Integers, Number, integers, number, text
from .graph._node import Ctx, site_for
from .graph._variable import PlaceholderOp, new_variable


def _make(
    constructor: Callable[..., _core.Node],
    shape: Integers,
    name: str | None,
    trainable: bool,
    ctx: Ctx,
    **numbers: Number,
) -> PlaceholderOp:
    site, group = site_for(ctx)
    options = _core.InitOptions("" if name is None else text(name, "name"), bool(trainable))
    arguments = [number(value, key) for key, value in numbers.items()]
    return new_variable(constructor(integers(shape, "shape"), *arguments, options, site), group)


def zeros(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """All zeros."""
    return _make(_core.zeros, shape, name, trainable, ctx)


def ones(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """All ones."""
    return _make(_core.ones, shape, name, trainable, ctx)


def constant(
    shape: Integers, fill_value: Number = 0.0, name: str | None = None, trainable: bool = True, ctx: Ctx = None
) -> PlaceholderOp:
    """All `fill_value`."""
    return _make(_core.constant, shape, name, trainable, ctx, fill_value=fill_value)


def random_uniform(
    shape: Integers,
    minval: Number = -1.0,
    maxval: Number = 1.0,
    name: str | None = None,
    trainable: bool = True,
    ctx: Ctx = None,
) -> PlaceholderOp:
    """Uniform between `minval` and `maxval`."""
    return _make(_core.random_uniform, shape, name, trainable, ctx, minval=minval, maxval=maxval)


def random_normal(
    shape: Integers,
    mean: Number = 0.0,
    stddev: Number = 1.0,
    name: str | None = None,
    trainable: bool = True,
    ctx: Ctx = None,
) -> PlaceholderOp:
    """Normal."""
    return _make(_core.random_normal, shape, name, trainable, ctx, mean=mean, stddev=stddev)


def truncated_normal(
    shape: Integers,
    mean: Number = 0.0,
    stddev: Number = 1.0,
    name: str | None = None,
    trainable: bool = True,
    ctx: Ctx = None,
) -> PlaceholderOp:
    """Normal, drawing again whatever falls more than two deviations from the mean."""
    return _make(_core.truncated_normal, shape, name, trainable, ctx, mean=mean, stddev=stddev)


def xavier_normal(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Normal, with the variance 2 / (fan_in + fan_out)."""
    return _make(_core.xavier_normal, shape, name, trainable, ctx)


def xavier_uniform(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Uniform, with the variance 2 / (fan_in + fan_out)."""
    return _make(_core.xavier_uniform, shape, name, trainable, ctx)


def he_normal(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Normal, with the variance 2 / fan_in."""
    return _make(_core.he_normal, shape, name, trainable, ctx)


def he_uniform(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Uniform, with the variance 2 / fan_in."""
    return _make(_core.he_uniform, shape, name, trainable, ctx)


def lecun_normal(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Normal, with the variance 1 / fan_in."""
    return _make(_core.lecun_normal, shape, name, trainable, ctx)


def lecun_uniform(shape: Integers, name: str | None = None, trainable: bool = True, ctx: Ctx = None) -> PlaceholderOp:
    """Uniform, with the variance 1 / fan_in."""
    return _make(_core.lecun_uniform, shape, name, trainable, ctx)
