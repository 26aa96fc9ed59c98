"""MNIST and CIFAR, as classic Hetu returns them."""

import posixpath
import tarfile
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import numpy as np

from .._arguments import PathLike, checked_path
from ..arrays._tensors import Array
from ..errors import HetuValueError
from ._files import Folder, Source, damaged, opened
from ._pickles import array_of, unpickled
from ._transforms import convert_to_one_hot

Splits: TypeAlias = tuple[Array, Array, Array, Array]


class _Cifar(NamedTuple):
    source: Source
    subfolder: str
    batches: list[str]  # The last one is for testing.
    label_key: str


def _archive(name: str, checksum: str) -> Source:
    return Source(name, f"https://www.cs.toronto.edu/~kriz/{name}", checksum)


MNIST = Source(
    "mnist.pkl.gz", "https://figshare.com/ndownloader/files/25635053", "md5:a02cd19f81d51c426d7ca14024243ce9"
)
CIFAR = {
    10: _Cifar(
        _archive("cifar-10-python.tar.gz", "md5:c58f30108f718f92721af3b95e74349a"),
        "cifar-10-batches-py",
        [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"],
        "labels",
    ),
    100: _Cifar(
        _archive("cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85"),
        "cifar-100-python",
        ["train", "test"],
        "fine_labels",
    ),
}


def _labelled(pixels: object, classes_of: object, width: int, classes: int) -> tuple[Array, Array]:
    images, labels = array_of(pixels), array_of(classes_of)
    if images.shape != (labels.size, width) or labels.ndim != 1 or not np.isin(labels, range(classes)).all():
        raise ValueError(f"each image needs {width} values and a label below {classes}")
    return images, labels.astype(np.int64)


def mnist(dataset: PathLike = "mnist.pkl.gz", onehot: bool = True) -> list[tuple[Array, Array]]:
    """The training, validation and test pairs of the file `dataset`, which is downloaded if it is missing.

    The images are (count, 784) float32 in [0, 1).
    """
    path = Path(checked_path(dataset)).expanduser()
    if not path.is_file():
        (path,) = Folder(path.parent, True, "MNIST").fetch([MNIST._replace(name=path.name.removesuffix(".gz") + ".gz")])
    with opened(path) as file, unpickled(file, path, "MNIST's three pairs of images and labels") as content:
        train, valid, test = content
        pairs = [_labelled(images, labels, 784, 10) for images, labels in (train, valid, test)]
    return [(x.astype(np.float32, copy=False), convert_to_one_hot(y, 10) if onehot else y) for x, y in pairs]


def _read_batch(file: IO[bytes], path: object, classes: int) -> tuple[Array, Array]:
    with unpickled(file, path, f"a batch of CIFAR-{classes}") as content:
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}
        return _labelled(batch["data"], batch[CIFAR[classes].label_key], 3072, classes)


def _read_batches(directory: PathLike, classes: int) -> list[tuple[Array, Array]]:
    source, subfolder, names, _ = CIFAR[classes]
    place = Folder(checked_path(directory), True, f"CIFAR-{classes}", subfolder)
    batches = {}
    for name in names:
        if path := place.find(name):
            with opened(path) as file:
                batches[name] = _read_batch(file, path, classes)
    if len(batches) < len(names):
        (path,) = place.fetch([source])
        # Read as a stream, so nothing is unpacked onto the disk.
        with opened(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                name = posixpath.basename(member.name)
                if name in names and member.isfile() and (content := archive.extractfile(member)):
                    batches[name] = _read_batch(content, f"{member.name} in {path}", classes)
        if missing := [name for name in names if name not in batches]:
            raise damaged(path, f"it has no {missing[0]}")
    return [batches[name] for name in names]


def _cifar(directory: PathLike, classes: int, onehot: bool, dtype: type, shape: tuple[int, ...]) -> Splits:
    *batches, (test_x, test_y) = _read_batches(directory, classes)
    train_x, train_y = (np.concatenate(part) for part in zip(*batches, strict=True))
    if onehot:
        train_y, test_y = convert_to_one_hot(train_y, classes), convert_to_one_hot(test_y, classes)
    return train_x.reshape(shape).astype(dtype), train_y, test_x.reshape(shape).astype(dtype), test_y


def cifar10(directory: PathLike = "CIFAR_10", onehot: bool = True) -> Splits:
    """`(train_x, train_y, test_x, test_y)`, with x (count, 3072) float64 from 0 to 255.

    `directory` holds `cifar-10-python.tar.gz` or its batches. If it does not, that file is downloaded.
    """
    return _cifar(directory, 10, onehot, np.float64, (-1, 3072))


def cifar100(directory: PathLike = "CIFAR_100", onehot: bool = True) -> Splits:
    """As `cifar10`, but x is (count, 3, 32, 32)."""
    return _cifar(directory, 100, onehot, np.float64, (-1, 3, 32, 32))


def normalize_cifar(num_class: int = 10, onehot: bool = True, directory: PathLike | None = None) -> Splits:
    """CIFAR-10 or CIFAR-100 as float32 NCHW, each split standardised by the statistics of its own channels."""
    if num_class not in tuple(CIFAR):
        raise HetuValueError(f"num_class is {num_class!r}, but must be 10 or 100")
    splits = _cifar(directory or f"CIFAR_{num_class}", num_class, onehot, np.float32, (-1, 3, 32, 32))
    for images in splits[::2]:
        for channel in images.swapaxes(0, 1):
            channel -= channel.mean(dtype=np.float64)
            channel /= channel.std(dtype=np.float64) or 1
    return splits


def tf_normalize_cifar(num_class: int = 10, onehot: bool = True, directory: PathLike | None = None) -> Splits:
    """As `normalize_cifar`, but NHWC."""
    train_x, train_y, test_x, test_y = normalize_cifar(num_class, onehot, directory)
    return train_x.transpose(0, 2, 3, 1).copy(), train_y, test_x.transpose(0, 2, 3, 1).copy(), test_y
