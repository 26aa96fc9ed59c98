"""Cora."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._arguments import PathLike
from ..arrays._tensors import Array
from ._files import Folder, Source, damaged, opened
from ._pickles import array_of, dense_of, unpickled

_PLANETOID = "https://raw.githubusercontent.com/kimiyoung/planetoid/master/data/"
_CHECKSUMS = {
    "ind.cora.allx": "sha256:9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.tx": "sha256:b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ally": "sha256:2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.ty": "sha256:41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.y": "sha256:94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "ind.cora.graph": "sha256:58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "sha256:297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
}
CORA = [Source(name, _PLANETOID + name, checksum) for name, checksum in _CHECKSUMS.items()]
_VALIDATION_NODES = 500


class Graph(NamedTuple):
    """float32 `features` and int64 `labels` for each node, the edges, and the nodes to train, validate and test on.

    `edge_index` is (2, edges), sorted, and has each edge once in either direction and no loops.
    """

    features: Array
    labels: Array
    edge_index: Array
    train_idx: Array
    val_idx: Array
    test_idx: Array


def _checked(graph: Graph, path: Path) -> Graph:
    features, labels, edges, *splits = graph
    if features.ndim != 2 or labels.shape != features.shape[:1] or edges.ndim != 2 or len(edges) != 2:
        shapes = f"the features are {features.shape}, the labels {labels.shape} and the edges {edges.shape}"
        raise damaged(path, f"{shapes}, but must be (nodes, width), (nodes,) and (2, edges)")
    for name, ids in zip(Graph._fields[1:], graph[1:], strict=True):
        if ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= len(labels))).any():
            raise damaged(path, f"{name} must hold integers from 0 to {len(labels) - 1}")
    sources, targets = np.concatenate([edges, edges[::-1]], 1).astype(np.int64)
    edges = np.stack(np.divmod(np.unique((sources * len(labels) + targets)[sources != targets]), len(labels)))
    return Graph(features.astype(np.float32), *(ids.astype(np.int64, order="C") for ids in (labels, edges, *splits)))


def _read_npz(path: Path) -> Graph:
    with opened(path) as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return _checked(Graph(*(arrays[name] for name in Graph._fields)), path)
        except (KeyError, ValueError) as error:
            raise damaged(path, f"it must hold the arrays {', '.join(Graph._fields)} ({error})") from None


def _read_pickle(path: Path, convert: Callable[[Any], Array]) -> Array:
    with opened(path) as file, unpickled(file, path, "a part of Planetoid's Cora") as content:
        return convert(content)


def _edges(neighbours: dict[int, list[int]]) -> Array:
    return np.array([(node, other) for node, others in neighbours.items() for other in others], np.int64).T


def _read_planetoid(paths: Sequence[Path]) -> Graph:
    from ._csv import read_rows

    features = [_read_pickle(path, dense_of) for path in paths[:2]]
    *labels, labelled = (_read_pickle(path, lambda one_hot: array_of(one_hot).argmax(1)) for path in paths[2:5])
    with opened(paths[6]) as file:
        test = np.concatenate([rows.integers("node") for rows in read_rows(file, paths[6], ["node"], ",")])
    others = len(features[0])
    if not np.array_equal(np.sort(test), others + np.arange(len(features[1]))):
        raise damaged(paths[6], f"it must list the {len(features[1])} nodes from {others} on, each once")
    if features[0].shape[1:] != features[1].shape[1:] or list(map(len, labels)) != list(map(len, features)):
        raise damaged(paths[0].parent, "the sizes of its ind.cora files do not agree")
    # The test nodes' rows are stored in the order of that list.
    order = np.concatenate([np.arange(others), others + np.argsort(test)])
    train, validation = np.arange(len(labelled)), np.arange(len(labelled), others)[:_VALIDATION_NODES]
    nodes = np.concatenate(features)[order], np.concatenate(labels)[order]
    return _checked(Graph(*nodes, _read_pickle(paths[5], _edges), train, validation, np.sort(test)), paths[5])


def cora(folder: PathLike | None = None, download: bool | None = None) -> Graph:
    """The Cora citation graph with its standard split: 2,708 papers, their words as 0 or 1, and 7 topics.

    It reads Planetoid's `ind.cora.*` files, or a `cora.npz` with the arrays of a `Graph`.
    """
    place = Folder(folder, download, "Cora", "cora", "Cora/raw")
    packed = place.find("cora.npz")
    return _read_npz(packed) if packed else _read_planetoid(place.fetch(CORA))
