"""Dropout, whose rate is the probability to DROP, and random initial values."""

import ctypes
import itertools
from collections.abc import Callable

import numpy as np

from .. import _core, initializers
from .._arguments import Number, instance, seed_bits
from ..arrays._array import HOST
from ..arrays._tensors import to_tensor
from ..errors import HetuValueError
from ..graph._node import Op, build
from ._calling import Arr, OnStream, Shape, bounded, handle, image_shape, link, shape_of
from ._graphs import Scalar, compute

__all__ = [
    "CuDNN_Dropout",
    "CuDNN_Dropout_gradient",
    "dropout",
    "dropout2d",
    "dropout2d_gradient",
    "dropout_gradient",
    "normal_init",
    "truncated_normal_init",
    "uniform_init",
]

_masks_drawn = itertools.count(1)
_ODD_STRIDE = 0x9E3779B97F4A7C15


def _fresh_seed() -> int:
    """Never 0, which a `c_void_p` cannot tell from None. After `ht.set_random_seed` only the count varies."""
    return seed_bits(_core.default_seed() + next(_masks_drawn) * _ODD_STRIDE) or 1


def _seed_in(holder: object) -> int:
    return seed_bits(holder.value if isinstance(holder, ctypes.c_ulonglong) else holder)


def _dropped(x: Op, seed: Op, mask_shape: Shape, keep_prob: float) -> Op:
    return build(_core.link_seeded_dropout, None, [x, seed], mask_shape, keep_prob)


def _drop(x: Arr, rate: Number, out: Arr, seed: int, *, planes: bool = False) -> int:
    """Applies the mask of `seed`, and returns that."""
    mask_shape = (*image_shape(x)[:2], 1, 1) if planes else shape_of(x)
    bits = Scalar(to_tensor(np.array([seed], np.uint64).view(np.int64), "the seed"))
    compute(_dropped, [x, bits], [out], mask_shape, 1 - bounded(rate, "the dropout rate", at_most=1))
    return seed


def _initialise(initializer: Callable[..., Op], arr: Arr, first: Number, second: Number, seed: int) -> None:
    """Initializers draw on the host, so that every device gets the same values."""
    variable = initializer(shape_of(arr), first, second, ctx=HOST).handle
    values = _core.State([variable], _core.cpu(0), _seed_in(seed)).live_value(variable)
    handle(arr).copy_from(values.reshaped(handle(arr).shape))


@link
def dropout(in_arr: Arr, dropout_rate: Number, out_arr: Arr, seed: ctypes.c_ulonglong, stream: OnStream = None) -> None:
    """Zeroes elements by a new mask and divides the rest by 1 - rate. `seed` receives the mask's seed."""
    instance(seed, ctypes.c_ulonglong, "seed")
    seed.value = _drop(in_arr, dropout_rate, out_arr, _fresh_seed())


@link
def dropout_gradient(
    grad_arr: Arr, dropout_rate: Number, out_arr: Arr, seed: ctypes.c_ulonglong | int, stream: OnStream = None
) -> None:
    """Applies the mask of the `seed` that `dropout` wrote."""
    _drop(grad_arr, dropout_rate, out_arr, _seed_in(seed))


@link
def dropout2d(
    in_arr: Arr, dropout2d_rate: Number, out_arr: Arr, seed: ctypes.c_ulonglong, stream: OnStream = None
) -> None:
    """`dropout` of whole channels of each image."""
    instance(seed, ctypes.c_ulonglong, "seed")
    seed.value = _drop(in_arr, dropout2d_rate, out_arr, _fresh_seed(), planes=True)


@link
def dropout2d_gradient(
    grad_arr: Arr, dropout2d_rate: Number, out_arr: Arr, seed: ctypes.c_ulonglong | int, stream: OnStream = None
) -> None:
    """Applies the mask of the `seed` that `dropout2d` wrote."""
    _drop(grad_arr, dropout2d_rate, out_arr, _seed_in(seed), planes=True)


@link
def CuDNN_Dropout(
    in_arr: Arr,
    dropout: Number,
    out_arr: Arr,
    reserve_size: ctypes.c_int,
    reserve_space: ctypes.c_void_p,
    firstTime: int,
    stream: OnStream = None,
) -> None:
    """`dropout`. `reserve_space` receives the mask's seed, not an address, so `firstTime` changes nothing."""
    instance(reserve_size, ctypes.c_int, "reserve_size")
    instance(reserve_space, ctypes.c_void_p, "reserve_space")
    reserve_space.value = _drop(in_arr, dropout, out_arr, _fresh_seed())
    reserve_size.value = ctypes.sizeof(reserve_space)


@link
def CuDNN_Dropout_gradient(
    in_gradient_y: Arr,
    dropout: Number,
    out_gradient_x: Arr,
    reserve_size: ctypes.c_int,
    reserve_space: ctypes.c_void_p,
    stream: OnStream = None,
) -> None:
    """Applies the mask that `CuDNN_Dropout` left in `reserve_space`."""
    seed = instance(reserve_space, ctypes.c_void_p, "reserve_space").value
    if seed is None:
        raise HetuValueError("reserve_space holds no mask. Pass the one that CuDNN_Dropout was given")
    _drop(in_gradient_y, dropout, out_gradient_x, seed)


@link
def normal_init(arr: Arr, mean: Number, stddev: Number, seed: int, stream: OnStream = None) -> None:
    """Fills `arr` with normal values."""
    _initialise(initializers.random_normal, arr, mean, stddev, seed)


@link
def truncated_normal_init(arr: Arr, mean: Number, stddev: Number, seed: int, stream: OnStream = None) -> None:
    """Fills `arr` with normal values that lie within two deviations of the mean."""
    _initialise(initializers.truncated_normal, arr, mean, stddev, seed)


@link
def uniform_init(arr: Arr, lb: Number, ub: Number, seed: int, stream: OnStream = None) -> None:
    """Fills `arr` with uniform values between `lb` and `ub`."""
    _initialise(initializers.random_uniform, arr, lb, ub, seed)
