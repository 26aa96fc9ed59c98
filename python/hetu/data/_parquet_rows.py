"""The order of an epoch over Parquet files, and reading any part of it."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._extras import needing
from ..arrays._tensors import Array
from ..errors import HetuValueError
from ..runtime._dealing import RowBatch
from ..runtime._row_marks import Spans
from ._parquet_columns import LEAST_STRING_BYTES, Column, Output, whole
from ._parquet_files import ParquetFile

with needing("data", "pyarrow"):
    import pyarrow as pa

_BLOCK_ROWS = 1 << 14  # are converted at a time, so that padded strings and stacked columns stay in the cache
_MOST_OPEN_FILES = 16
_MOST_BATCHES_AHEAD = 128
_MOST_BYTES_AHEAD = 1 << 27


class _RowGroup(NamedTuple):
    file: ParquetFile
    number: int
    rows: int


def _permutation(count: int, seed: int, epoch: int, stream: int) -> Array:
    """NumPy promises never to change this generator's values, so checkpoints outlast its releases."""
    return np.random.RandomState([*divmod(seed, 2**32), epoch % 2**32, stream]).permutation(count)


class ParquetRows:
    """An epoch is a sequence of windows, each of whole row groups with at least `window_rows` rows together.

    Shuffling permutes the row groups, and then the rows of each window. So any position costs one window to reach.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        outputs: Mapping[str, str | list[str]],
        nulls: Mapping[str, object],
        dtypes: Mapping[str, object],
        shuffle: bool,
        window_rows: int,
    ) -> None:
        lists = {name: [given] if isinstance(given, str) else given for name, given in outputs.items()}
        names = list(dict.fromkeys(chain.from_iterable(lists.values())))
        for option, given in ("nulls", nulls), ("dtypes", dtypes):
            if unknown := [name for name in given if name not in names]:
                raise HetuValueError(f"{option} names {unknown[0]!r}, which is none of the columns that are read")
        # A writer that had no rows may not have known the types.
        files = [file for path in paths if sum((file := ParquetFile(path)).sizes)]
        if not files:
            raise HetuValueError(f"there are no rows in {paths[0]}{' and the other files' * (len(paths) > 1)}")
        self._columns = {name: Column(name, files, nulls.get(name), dtypes.get(name)) for name in names}
        self._strings = [name for name, column in self._columns.items() if column.is_string]
        self.outputs = {
            name: Output(name, [self._columns[each] for each in own], not isinstance(outputs[name], str))
            for name, own in lists.items()
        }
        self._shuffle, self._window_rows = shuffle, window_rows
        self._groups = [_RowGroup(file, *group) for file in files for group in enumerate(file.sizes) if group[1]]
        self.count, digest = 0, 0
        self.digests: dict[int, int] = {}  # of the footers up to each file's last row
        for file in files:
            self.count += sum(file.sizes)
            digest = self.digests[self.count] = zlib.crc32(file.digest.to_bytes(4, "little"), digest)

    def order(self, seed: int) -> int:
        words = [seed, self._window_rows, *(group.rows for group in self._groups)]
        return 1 + zlib.crc32(np.array(words, "<u8").tobytes()) if self._shuffle else 0

    def read(
        self, seed: int, epoch: int, spans: Spans, sizes: Iterator[int], least: tuple[int, ...]
    ) -> Iterator[RowBatch]:
        """See `SeekableRows._read`."""
        least = least if len(least) == len(self._strings) else (LEAST_STRING_BYTES,) * len(self._strings)
        widths = dict(zip(self._strings, least, strict=True))
        rest, size = self._decoded([], widths), next(sizes, None)
        for window in chain([rest], self._windows(seed, epoch, spans, widths)):
            rest = pa.concat_tables([rest, window]) if len(rest) else window
            while size is not None and size <= len(rest):
                # Only a batch that straddles two windows is copied, as a block of its own.
                limit, cuts = min(len(rest) if len(rest) <= len(window) else 0, _BLOCK_ROWS), [0, size]
                while (size := next(sizes, None)) is not None and cuts[-1] + size <= limit:
                    cuts.append(cuts[-1] + size)
                yield from self._batches(rest.slice(0, cuts[-1]), cuts, widths, len(window))
                rest = rest.slice(cuts[-1])

    def _batches(self, block: Any, cuts: list[int], widths: dict[str, int], window_rows: int) -> Iterator[RowBatch]:
        parts = [part for output in self.outputs.values() for part in output.parts(block, cuts, widths)]
        prefetch, used = 0, tuple(widths[name] for name in self._strings)
        for batch in zip(*parts, strict=True):
            if not prefetch:
                fitting = _MOST_BYTES_AHEAD // max(sum(part.nbytes for part in batch), 1)
                prefetch = max(min(window_rows // max(cuts[1], 1), fitting, _MOST_BATCHES_AHEAD), 2)
            yield RowBatch(batch, used, prefetch)

    def _windows(self, seed: int, epoch: int, spans: Spans, widths: dict[str, int]) -> Iterator[Any]:
        """Tables of the rows at `spans`."""
        groups = self._groups
        if self._shuffle:
            groups = [groups[place] for place in _permutation(len(groups), seed, epoch, 0)]
        starts = [0, *accumulate(group.rows for group in groups)]
        firsts = [0]  # the first group of each window
        while firsts[-1] < len(groups):
            firsts.append(min(bisect_left(starts, starts[firsts[-1]] + self._window_rows), len(groups)))
        for low, end in spans:
            while low < end:
                group = bisect_right(starts, low) - 1
                window = bisect_right(firsts, group) - 1
                first, last = firsts[window : window + 2]
                high = min(end, starts[last])
                if self._shuffle:
                    order = _permutation(starts[last] - starts[first], seed, epoch, 1 + window)
                    yield self._decoded(groups[first:last], widths, order[low - starts[first] : high - starts[first]])
                else:
                    table = self._decoded(groups[group : bisect_left(starts, high)], widths)
                    yield table.slice(low - starts[group], high - low)
                low = high

    def _decoded(self, groups: Sequence[_RowGroup], widths: dict[str, int], rows: Array | None = None) -> Any:
        """A table of their `rows`, or of all. It raises `widths` to hold their strings."""
        files: list[tuple[ParquetFile, Iterator[Any]]] = []
        for file, own in groupby(groups, lambda group: group.file):
            stored = file.read([group.number for group in own], self._columns)
            files.append((file, stored if len(files) < _MOST_OPEN_FILES else iter(list(stored))))
        # One column at a time, so that its intermediate copies stay in the cache.
        places, columns = None if rows is None else pa.array(rows), {}
        for name, column in self._columns.items():
            chunks = []
            for file, stored in files:
                chunks += (arrays := column.cleaned(next(stored), file))
                if column.is_string:
                    widths[name] = max(widths[name], column.width(arrays, file))
            array = whole(pa.chunked_array(chunks, column.type))
            columns[name] = array if places is None else column.taken(array, places)
        return pa.table(columns)
