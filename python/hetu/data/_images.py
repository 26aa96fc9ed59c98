"""Images in MNIST's idx format."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._arguments import PathLike, checked_path
from ..arrays._tensors import Array
from ..errors import HetuOSError
from ._files import Folder, Source, damaged, opened

_ZALANDO = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
FASHION_MNIST = [Source(name, _ZALANDO + name, checksum) for name, checksum in _CHECKSUMS.items()]
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")

_BYTES = 0x800  # An idx file starts with this plus its rank.


class Images(NamedTuple):
    """uint8 `images` of shape (count, height, width), and their uint8 `labels`."""

    images: Array
    labels: Array


def _read_idx(path: Path, rank: int) -> Array:
    with opened(path) as file:
        content = file.read()
    start = 4 * (1 + rank)
    magic, *shape = struct.unpack_from(f">{1 + rank}I", content.ljust(start, b"\0"))
    if magic != _BYTES + rank or len(content) < start:
        raise damaged(path, f"it is no idx file of bytes with {rank} axes, since it starts with {content[:4]!r}")
    if len(content) - start != math.prod(shape):
        raise damaged(path, f"it holds {len(content) - start} bytes, but its shape is {tuple(shape)}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape).copy()


def _read_part(images: Path, labels: Path, classes: int = 256) -> Images:
    part = Images(_read_idx(images, 3), _read_idx(labels, 1))
    if len(part.labels) != len(part.images) or len(part.labels) == 0:
        raise damaged(labels, f"it has {len(part.labels)} labels, and {images.name} has {len(part.images)} images")
    if int(part.labels.max()) >= classes:
        raise damaged(labels, f"it has the label {part.labels.max()}, but there are {classes} classes")
    return part


def idx_images(folder: PathLike) -> tuple[Images, Images]:
    """The training and test images of any set whose four files are named and laid out as MNIST's."""
    place = Folder(checked_path(folder), False, "the images", "raw")
    paths = []
    for name in _CHECKSUMS:
        # Some unpackers put a dot before "idx".
        if (path := place.find(name.replace("-idx", "[-.]idx"))) is None:
            raise HetuOSError(f"{name} is missing. Put these files in {folder}: {', '.join(_CHECKSUMS)}")
        paths.append(path)
    return _read_part(paths[0], paths[1]), _read_part(paths[2], paths[3])


def fashion_mnist(folder: PathLike | None = None, download: bool | None = None) -> tuple[Images, Images]:
    """Zalando's 60,000 training and 10,000 test images of clothes, 28x28, in 10 classes.

    Without a folder, the files of Debian's package `dataset-fashion-mnist` serve too.
    """
    place = Folder(folder, download, "Fashion-MNIST", "fashion-mnist", "FashionMNIST/raw")
    if folder is None:
        place.places.append(DEBIAN_FOLDER)
    paths = place.fetch(FASHION_MNIST)
    return _read_part(paths[0], paths[1], 10), _read_part(paths[2], paths[3], 10)
