"""Changes to labels and images, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments import choice, integer, integers, number
from ..arrays._numbers import numbers_of
from ..arrays._tensors import Array
from ..errors import HetuIndexError, HetuValueError, ShapeError

_PADDING = 4


def convert_to_one_hot(vals: Any, max_val: int = 0) -> Array:
    """A row of `max_val` numbers for each label. With 0, the width is the largest label plus one."""
    labels, width = numbers_of(vals, "vals").ravel(), integer(max_val, "max_val")
    if width < 0 or not np.isfinite(labels).all():
        raise HetuValueError("max_val cannot be negative, and labels must be finite")
    width = width or int(labels.max(initial=0)) + 1
    if len(wrong := labels[(labels < 0) | (labels >= width) | (labels % 1 != 0)]):
        raise HetuIndexError(f"the label {wrong[0]} is no integer from 0 to {width - 1}")
    rows = np.zeros((len(labels), width))
    rows[np.arange(len(labels)), labels.astype(np.int64)] = 1
    return rows


def _crop(images: Array, shape: tuple[int, ...], random: bool) -> Array:
    padded = np.pad(images, [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)])
    if len(shape) not in (2, 3) or not all(0 < shape[axis] <= padded.shape[axis + 1] for axis in (0, 1)):
        raise ShapeError(f"cannot crop {shape} from images that are {padded.shape[1:]} once padded")
    windows = np.lib.stride_tricks.sliding_window_view(padded, shape[:2], (1, 2))
    top, left = (np.random.randint(n, size=len(images)) if random else (n - 1) // 2 for n in windows.shape[1:3])
    return np.asarray(windows[np.arange(len(images)), top, left]).transpose(0, 2, 3, 1)


def data_augmentation(
    images: Any,
    mode: str = "train",
    flip: bool = False,
    crop: bool = False,
    crop_shape: Sequence[int] = (24, 24, 3),
    whiten: bool = False,
    noise: bool = False,
    noise_mean: float = 0,
    noise_std: float = 0.01,
) -> Array:
    """A changed copy of NHWC images, drawn from NumPy's global generator.

    In this order: `crop` pads by 4 and cuts out `crop_shape`, at random or, in the mode 'test', centrally; `flip`
    mirrors each image with probability 1/2; `whiten` standardises each image; `noise` adds Gaussian noise.
    """
    result, training = numbers_of(images, "images"), choice(mode, "mode", ["train", "test"]) == "train"
    if result.ndim != 4:
        raise ShapeError(f"images has the shape {result.shape}, but must be (count, height, width, channels)")
    if crop:
        result = _crop(result, integers(crop_shape, "crop_shape"), training)
    result = result.astype(np.result_type(result, np.float32) if whiten or noise else result.dtype, order="C")
    if flip:
        mirrored = np.random.random(len(result)) < 0.5
        result[mirrored] = result[mirrored, :, ::-1]
    if whiten:
        deviation = result.std((1, 2, 3), keepdims=True)
        result = (result - result.mean((1, 2, 3), keepdims=True)) / np.where(deviation > 0, deviation, 1)
    if noise:
        result += number(noise_mean, "noise_mean") + number(noise_std, "noise_std") * np.random.randn(*result.shape)
    return result
