"""A job's progress through rows that can be read from any position."""

import struct
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple, TypeAlias

from ..errors import HetuOSError

Spans: TypeAlias = tuple[tuple[int, int], ...]  # of positions in an epoch's order, each from its start up to its end

TAG = b"seekable"
MOST_STRING_BYTES = 4096

_VERSION = 1
_HEADER = struct.Struct("<8s11q")
_MOST_COUNTED = 1 << 53
_MOST_REPLICAS = 1 << 20


def rows_in(spans: Spans) -> int:
    return sum(end - start for start, end in spans)


def between(spans: Spans, first: int, last: int) -> Spans:
    """The slice `first:last` of their positions."""
    found, before = [], 0
    for start, end in spans:
        low, high = max(first - before, 0), min(last - before, end - start)
        if low < high:
            found.append((start + low, start + high))
        before += end - start
    return tuple(found)


def shard_bounds(rows: int, replica: int, replicas: int) -> tuple[int, int]:
    """Taking equally many rows from each shard and sharding the rest anew changes nothing, so resuming is exact."""
    each, longer = divmod(rows, replicas)
    return replica * each + min(replica, longer), (replica + 1) * each + min(replica + 1, longer)


class RowMark(NamedTuple):
    """The place of all replicas behind a batch. docs/data.md has the stored form."""

    number: int  # of the group's next batch
    epoch: int
    rows: int  # of all the data
    digest: int
    order: int  # a checksum of what decides the order, or 0 for the stored one
    replicas: int  # among which `spans` are sharded
    taken: int  # from the start of each shard
    ended: int  # whether that was the epoch's last batch
    spans: Spans
    widths: tuple[int, ...]  # to which each column's strings have been padded

    def unseen(self) -> Spans:
        rows = rows_in(self.spans)
        shards = (shard_bounds(rows, replica, self.replicas) for replica in range(self.replicas))
        return tuple(span for first, last in shards for span in between(self.spans, first + self.taken, last))

    def encode(self) -> bytes:
        words = [*chain.from_iterable(self.spans), *self.widths]
        header = _HEADER.pack(TAG, _VERSION, *self[:-2], len(self.spans), len(self.widths))
        return header + struct.pack(f"<{len(words)}q", *words)


def _expect(conditions: Iterable[bool]) -> None:
    if not all(conditions):
        raise HetuOSError("the checkpoint is damaged: a ParquetLoader's position in it is impossible")


def decode_row_mark(data: bytes) -> tuple[RowMark, bytes]:
    """The one with which `data` starts, and what follows it."""
    version = int.from_bytes(data[len(TAG) : len(TAG) + 8], "little")
    if version > _VERSION:
        raise HetuOSError(
            f"the checkpoint has a ParquetLoader's position of version {version}, but this release reads version "
            f"{_VERSION}. Upgrade Hetu"
        )
    _expect([version == _VERSION, len(data) >= _HEADER.size])
    _, _, *counts, spans, widths = _HEADER.unpack_from(data)
    end = _HEADER.size + 8 * (2 * spans + widths)
    _expect([end <= len(data), *(0 <= count <= _MOST_COUNTED for count in (*counts, spans, widths))])
    words = struct.unpack_from(f"<{2 * spans + widths}q", data, _HEADER.size)
    edges = words[: 2 * spans]
    mark = RowMark._make([*counts, tuple(zip(edges[::2], edges[1::2], strict=True)), words[2 * spans :]])
    _expect([0 < mark.replicas <= _MOST_REPLICAS, mark.ended <= 1, mark.taken <= mark.rows])
    _expect(low <= high for low, high in zip((0, *edges), (*edges, mark.rows), strict=True))
    _expect(0 < width <= MOST_STRING_BYTES and width.bit_count() == 1 for width in mark.widths)
    return mark, data[end:]
