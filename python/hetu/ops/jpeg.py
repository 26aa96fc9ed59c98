"""JPEG and other images, decoded on the host by Pillow."""

import io
import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._arguments import Integers, integers, pair
from .._extras import needing
from ..arrays._tensors import Array
from ..errors import HetuTypeError, HetuValueError, ShapeError
from ..graph._loaders import DataloaderOp
from ..graph._node import Ctx, Op, build, handle_of, site_for
from .custom import custom_op

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

__all__ = ["decode_and_crop_and_resize_jpeg_op", "decode_and_resize_jpeg_op"]

_Shape = tuple[int, ...]
_Window = tuple[int, ...] | None


def _decode(data: bytes, upright: bool) -> Array:
    with needing("jpeg", "pillow"):
        from PIL import Image, ImageOps, UnidentifiedImageError

    # Pillow hands EPS to Ghostscript, and data must not run as a program.
    Image.init()
    formats = ["JPEG", *(name for name in Image.ID if name not in ("JPEG", "EPS"))]
    try:
        with Image.open(io.BytesIO(data), formats=formats) as file:
            image = (ImageOps.exif_transpose(file) if upright else None) or file
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to 255.
                image = Image.fromarray((np.clip(np.asarray(image), 0, 0xFFFF) >> 8).astype(np.uint8))
            elif "transparency" in image.info and image.mode == "P":
                image = image.convert("RGBA")
            return np.asarray(image.convert("RGB"))
    except UnidentifiedImageError:
        raise HetuValueError(
            f"its {len(data)} bytes, which start with {data[:8]!r}, are no JPEG, nor another image that Pillow reads"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise HetuValueError(f"the image cannot be decoded: {error}") from None


def _unpadded(row: Array) -> bytes:
    """Zeros would pass for the rest of a truncated JPEG. A whole one never ends in a zero, but other formats may."""
    data = row.tobytes()
    return data.rstrip(b"\0") if data.startswith(b"\xff\xd8") else data


def _crop(pixels: Array, window: _Window) -> Array:
    if window is None:
        return pixels
    y, x, height, width = window
    if min(y, x) < 0 or min(height, width) < 1 or y + height > pixels.shape[0] or x + width > pixels.shape[1]:
        raise HetuValueError(
            f"the crop [y, x, height, width] is {list(window)}, but must be a part of the image, "
            f"which is {pixels.shape[0]} high and {pixels.shape[1]} wide"
        )
    return pixels[y : y + height, x : x + width]


def _resize(pixels: Array, size: _Shape, antialias: bool) -> Array:
    """Bilinear between half-pixel centres. Pillow's own filter widens when it shrinks an image."""
    if antialias:
        from PIL import Image

        return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BILINEAR))
    for axis, extent in enumerate(size):
        last = pixels.shape[axis] - 1
        centres = np.clip((np.arange(extent) + 0.5) * (last + 1) / extent - 0.5, 0, last)
        before = centres.astype(np.intp)
        weights = (centres - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        pixels = pixels.take(before, axis) * (1 - weights) + pixels.take(np.minimum(before + 1, last), axis) * weights
    return np.asarray(np.rint(pixels), np.uint8)


@cache
def _workers(process: int) -> "ThreadPoolExecutor":
    """One pool for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_core.num_threads(), "hetu-jpeg")


def _start(work: Callable[[], Array]) -> Callable[[], Array]:
    """The function that waits for its result."""
    try:
        return _workers(os.getpid()).submit(work).result
    except RuntimeError:  # Python shuts all pools when the main thread ends, though another may train on.
        return work


class _Prefetcher:
    """Works on a loader's next batch while the rest of this run goes on."""

    def __init__(self, loader: DataloaderOp, work: Callable[[bytes], Array]) -> None:
        self.loader, self.work = loader, work
        self.started: dict[tuple[int, int], dict[int, Callable[[], Array]]] = {}

    def take(self, keys: Array, upcoming: Array) -> list[Callable[[], Array]]:
        """For each image of this batch, the function that waits for it."""
        if not len(keys):  # A replica's last batch may be empty.
            return []
        started = dict(self.started.get(owner := (os.getpid(), int(keys[0, 0])), {}))
        for key in [*keys, *upcoming]:
            if key[1] not in started:
                started[key[1]] = _start(partial(self.work, self.loader.bytes_of(key)))
        self.started[owner] = {row: started[row] for row in upcoming[:, 1]}
        return [started[row] for row in keys[:, 1]]


def _jpeg_op(name: str, image: Op, crop: Op | _Window, size: Integers, ctx: Ctx, upright: bool, antialias: bool) -> Op:
    handle_of(image, "the image")
    height_width = pair(size, "size")
    if min(height_width) < 1:
        raise HetuValueError(f"size is {height_width}, but must be a height and a width of at least 1")
    from_loader = isinstance(image, DataloaderOp) and image.holds_bytes
    inputs = [image, crop] if isinstance(crop, Op) else [image]

    def prepare(data: bytes) -> Array:
        """As much as is known before the run."""
        pixels = _decode(data, upright)
        return pixels if isinstance(crop, Op) else _resize(_crop(pixels, crop), height_width, antialias)

    if from_loader:
        assert isinstance(image, DataloaderOp)
        prefetcher = _Prefetcher(image, prepare)
        inputs.append(build(_core.upcoming_batch, None, [image]))

    def shape(encoded: _Shape, *others: _Shape) -> _Shape:
        batch = encoded[:-1]
        if len(encoded) not in (1, 2):
            raise ShapeError(
                f"{subject}: the image has the shape {encoded}, but must be one byte string or rows of them"
            )
        if isinstance(crop, Op) and others[0] not in [(4,), (*batch, 4)]:
            raise ShapeError(
                f"{subject}: the crop has the shape {others[0]}, but must be 4 numbers, or 4 for each image"
            )
        return (*batch, *height_width, 3)

    def forward(encoded: Array, *others: Any) -> Array:
        if from_loader:
            pending = prefetcher.take(encoded, others[-1])
        elif encoded.dtype == np.uint8:
            pending = [partial(prepare, _unpadded(row)) for row in np.atleast_2d(encoded)]
        else:
            raise HetuTypeError(f"{subject}: the image is {encoded.dtype}, but must be bytes or an array of uint8")
        images = np.empty((len(pending), *height_width, 3), np.uint8)
        for number, wait in enumerate(pending):
            try:
                pixels = wait()
                if isinstance(crop, Op):
                    window = np.broadcast_to(others[0], (len(pending), 4))[number]
                    pixels = _resize(_crop(pixels, tuple(map(int, window))), height_width, antialias)
                images[number] = pixels
            except (ValueError, OverflowError) as error:
                which = f"row {encoded[number, 1]} of the loader" if from_loader else f"image {number}"
                remedy = ". The Executor's skip_batch steps past its batch" * from_loader
                raise HetuValueError(f"{subject}, {which}: {error.args[0]}{remedy}") from None
        return images.reshape(*encoded.shape[:-1], *height_width, 3)

    subject = f"{name} ({site_for(ctx)[0]})"
    node: Op = custom_op(forward, inputs, shape=shape, dtype=np.uint8, name=name, ctx=ctx)
    return node


def decode_and_resize_jpeg_op(
    image: Op, size: Integers, ctx: Ctx = None, *, apply_exif_orientation: bool = False, antialias: bool = False
) -> Op:
    """An image as uint8 RGB of shape [height, width, 3], resized bilinearly to `size` whatever its aspect ratio.

    `image` is fed bytes, or rows of uint8 padded with zeros, which give a batch. So does a `dataloader_op` over a list
    of byte strings, whose next batch is decoded in the background. It needs Pillow, and takes its formats.
    `apply_exif_orientation` first turns a photo upright, and `antialias` smooths an image that shrinks.
    """
    return _jpeg_op("decode_and_resize_jpeg", image, None, size, ctx, bool(apply_exif_orientation), bool(antialias))


def decode_and_crop_and_resize_jpeg_op(
    image: Op,
    crop_size: Integers | Op,
    size: Integers,
    ctx: Ctx = None,
    *,
    apply_exif_orientation: bool = False,
    antialias: bool = False,
) -> Op:
    """`decode_and_resize_jpeg_op` of the window [y, x, height, width], which must lie within the image.

    `crop_size` may also be a node with one window, or one for each image of a batch.
    """
    crop = crop_size if isinstance(crop_size, Op) else integers(crop_size, "crop_size")
    if not isinstance(crop, Op) and len(crop) != 4:
        raise HetuValueError(f"crop_size is {crop}, but must be [y, x, height, width]")
    name = "decode_and_crop_and_resize_jpeg"
    return _jpeg_op(name, image, crop, size, ctx, bool(apply_exif_orientation), bool(antialias))
