"""Data sets as NumPy arrays, from their publishers' files.

A reader takes the folder that holds the files, gzipped or not. Without one it uses the cache, `$HETU_DATA` or
`~/.cache/hetu/data`, and downloads what is missing there. `download=True` does that for a named folder too, and
`HETU_OFFLINE=1` forbids all downloads. No pickled code runs.
"""

from ._classic import cifar10, cifar100, mnist, normalize_cifar, tf_normalize_cifar
from ._clicks import Table, adult, criteo
from ._graphs import Graph, cora
from ._images import Images, fashion_mnist, idx_images
from ._parquet import Bag, ParquetLoader
from ._parquet import parquet_op as parquet_op
from ._ratings import Ratings, movielens
from ._text import tiny_shakespeare
from ._transforms import convert_to_one_hot, data_augmentation

__all__ = [
    "Bag",
    "Graph",
    "Images",
    "ParquetLoader",
    "Ratings",
    "Table",
    "adult",
    "cifar10",
    "cifar100",
    "convert_to_one_hot",
    "cora",
    "criteo",
    "data_augmentation",
    "fashion_mnist",
    "idx_images",
    "mnist",
    "movielens",
    "normalize_cifar",
    "tf_normalize_cifar",
    "tiny_shakespeare",
]
