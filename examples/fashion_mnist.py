"""Trains a two-convolution net on Fashion-MNIST's 60,000 training images, and tests it on the other 10,000."""

import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from convnet import CLASSES, SIDE, Dataset, argument_parser, train_and_test

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
WHERE_TO_GET = (
    "Install Debian's package dataset-fashion-mnist, or give --data a folder with the four *-ubyte.gz files "
    "from https://github.com/zalandoresearch/fashion-mnist"
)


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """An idx file holds its type and rank, a big-endian size for each axis, and the elements."""
    try:
        content = gzip.decompress(path.read_bytes())
        magic, *shape = struct.unpack_from(f">{1 + rank}I", content)
    except (OSError, EOFError, struct.error, zlib.error) as error:
        sys.exit(f"Cannot read {path}: {error}\n{WHERE_TO_GET}")
    elements = np.frombuffer(content, np.uint8, offset=4 * (1 + rank))
    if magic != 0x800 + rank or len(elements) != math.prod(shape):
        sys.exit(f"{path} is not a whole idx file of bytes with {rank} axes")
    return elements.reshape(shape)


def read_part(folder: Path, part: str) -> Dataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", rank=3)
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz", rank=1)
    if len(labels) == 0 or images.shape != (len(labels), SIDE, SIDE) or labels.max() >= CLASSES:
        sys.exit(f"The {part} files in {folder} must hold {SIDE}x{SIDE} images, each with a label below {CLASSES}")
    return Dataset(images, labels)


def main() -> None:
    parser = argument_parser(__doc__, epochs=5)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="the idx files' folder; default: %(default)s")
    args = parser.parse_args()
    train_and_test(read_part(args.data, "train"), read_part(args.data, "t10k"), args.epochs, args.seed, args.precision)


if __name__ == "__main__":
    main()
