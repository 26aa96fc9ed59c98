"""Reading an iterable over many epochs, and finding the same place again."""

import contextlib
import copy
import itertools
import struct
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import EndOfData
from . import _row_marks
from ._row_marks import RowMark

_TAG = b"iterable"
_HEADER = struct.Struct("<8s11q")


class Bookmark(NamedTuple):
    """A place between two batches. docs/checkpoints.md has the stored form."""

    number: int = 0  # of the group's next batch
    epoch: int = 0
    batches: int = 0  # consumed in this epoch
    rows: int = 0  # likewise, by all replicas that one sampler deals to
    irregular: int = 0  # whether batches have differed in size or failed, so that only their count says where it is
    data_rows: int = -1
    rank: int = 0
    # Of the epoch's first batch in inference, by which a load tells other data. No rows mean that it is not known.
    first_rows: int = 0
    first_row_digest: int = 0
    first_batch_digest: int = 0
    generators: bytes = b""  # PyTorch's, as the epoch found them

    def encode(self) -> bytes:
        return _HEADER.pack(_TAG, *self[:-1], len(self.generators)) + self.generators


def decode_bookmarks(data: bytes) -> list[Bookmark | RowMark]:
    """Those that were encoded one after another. A C++ program's bookmark holds none."""
    marks: list[Bookmark | RowMark] = []
    while True:
        if data.startswith(_row_marks.TAG):
            mark, data = _row_marks.decode_row_mark(data)
            marks.append(mark)
        elif data.startswith(_TAG) and len(data) >= _HEADER.size:
            _, *words, length = _HEADER.unpack_from(data)
            end = _HEADER.size + max(length, 0)
            marks.append(Bookmark._make([*words, data[_HEADER.size : end]]))
            data = data[end:]
        else:
            return marks


@dataclass
class Failure:
    """Stands for the item whose making raised."""

    error: Exception


def is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def length_of(batches: Any) -> int | None:
    """PyTorch's DataLoader has a `__len__` even over a stream, for which that raises."""
    try:
        return len(batches)
    except TypeError:
        return None


def _attempts(batches: Any) -> Iterator[Any]:
    """One epoch. It goes on after an exception, if the iterator can."""
    epoch = batches if is_iterable(batches) else batches()
    # Python's own iterator over `__getitem__` would ask for a failed index again.
    by_index = not isinstance(epoch, Iterable) and hasattr(epoch, "__getitem__")
    items = map(epoch.__getitem__, itertools.count()) if by_index else iter(epoch)
    while True:
        try:
            item = next(items)
        except StopIteration:
            return
        except Exception as error:
            if by_index and isinstance(error, IndexError):
                return
            item = Failure(error)
        yield item


def _digest(parts: Sequence[Any], rows: int) -> int:
    """A checksum of the first `rows` of each part. What is no array is left for the run to refuse."""
    digest = 0
    for part in parts:
        with contextlib.suppress(Exception):
            sparse = part.tocsr()[:rows] if hasattr(part, "tocsr") else None
            for array in [np.atleast_1d(part)[:rows]] if sparse is None else [sparse.indices, sparse.data]:
                digest = digest if array.dtype.hasobject else zlib.crc32(array.tobytes(), digest)
    return digest


def _has_other_data(saved: Bookmark, found: Bookmark) -> bool:
    """Under another batch size only the first row can tell."""
    if saved.first_rows == found.first_rows:
        return saved.first_batch_digest != found.first_batch_digest
    return saved.first_rows > 0 and saved.first_row_digest != found.first_row_digest


def _torch_of(batches: Any) -> Any:
    """PyTorch, if this is one of its DataLoaders."""
    data = sys.modules.get("torch.utils.data")
    return sys.modules["torch"] if data is not None and isinstance(batches, data.DataLoader) else None


class Reader:
    """One executor's reading of one iterable for one group. `tuples` says whether an item has several parts."""

    def __init__(self, batches: Any, title: str, tuples: bool, trains: bool, rank: int) -> None:
        self._batches, self._title, self._tuples, self._trains, self._rank = batches, title, tuples, trains, rank
        self._torch = _torch_of(batches)
        self._sampler: Any = getattr(batches.batch_sampler, "sampler", batches.sampler) if self._torch else None
        self._replica, self._replicas = getattr(self._sampler, "rank", 0), getattr(self._sampler, "num_replicas", 1)
        self._is_sequence = isinstance(batches, list | tuple | range | np.ndarray)
        self.rewinds = (
            self._is_sequence or self._torch is not None
        )  # whether a second reading is sure to repeat the first
        self._epochs_begun = 0
        self._origin = Bookmark(rank=rank, generators=self._generator_states())

    def items(
        self, start: Bookmark | RowMark | None, first: int
    ) -> Generator[tuple[int, Any, Callable[[], Bookmark]], None, None]:
        """The numbered items of all epochs, from `start` on, and from batch `first` on at the latest.

        Each comes with a function for the bookmark behind it, which may read on: copy the item before calling that.
        """
        batches, mark = self._rewind(start if isinstance(start, Bookmark) else self._origin, first)
        number, irregular = mark.number, mark.irregular
        while True:
            begin = self._epoch_start(number, mark.epoch, irregular)
            if hasattr(self._sampler, "set_epoch") and (mark.epoch or self._epochs_begun):
                self._sampler.set_epoch(mark.epoch)
            self._epochs_begun = max(self._epochs_begun, mark.epoch + 1)
            attempts, ahead = _attempts(batches), list[Any]()
            length = None if isinstance(batches, Iterator) else length_of(batches)
            seen_rows = 0 if mark.irregular else mark.rows  # by all replicas, which take turns
            seen_batches = mark.batches if mark.irregular else 0
            count = rows = usual = size = 0
            while ahead or (ahead := list(itertools.islice(attempts, 1))):
                item, previous = ahead.pop(), size
                failed = isinstance(item, Failure)
                size = usual if failed else self._rows_of(item)
                usual = usual or size
                irregular |= failed or size > usual or 0 < previous < usual
                if count == 0 and not failed and not self._trains:
                    begin = self._with_first(begin, item)
                    if _has_other_data(mark, begin):
                        seen_rows = seen_batches = irregular = 0
                count, rows = count + 1, rows + size
                if count <= seen_batches or (rows * self._replicas <= seen_rows and not failed):
                    continue
                if (rows - size) * self._replicas < seen_rows and not failed:
                    if getattr(batches, "drop_last", False):
                        continue
                    # All replicas keep a row of this batch, or some would be a batch ahead from now on.
                    own_seen = -((self._replica - seen_rows) // self._replicas)
                    item = self._without_first(item, min(own_seen, rows - 1) - (rows - size))
                number += 1
                after = Bookmark(number, mark.epoch, count, rows * self._replicas, irregular, *begin[5:])
                yield number - 1, item, partial(self._settled, after, attempts if count == length else None, ahead)
            if 0 < count < seen_batches and isinstance(item, Failure):
                raise item.error
            if count == 0 or isinstance(batches, Iterator):
                raise EndOfData(f"{self._title} has ended, after {number} batches")
            mark = Bookmark(epoch=mark.epoch + 1)

    def _settled(self, mark: Bookmark, rest: Iterator[Any] | None, ahead: list[Any]) -> Bookmark:
        """The start of the next epoch if this one has ended, so that resuming need not read it again."""
        if rest is not None:
            ahead.extend(itertools.islice(rest, 1))
        return mark if rest is None or ahead else self._epoch_start(mark.number, mark.epoch + 1, mark.irregular)

    def _epoch_start(self, number: int, epoch: int, irregular: int) -> Bookmark:
        return Bookmark(
            number, epoch, 0, 0, irregular, self._data_rows(), self._rank, generators=self._generator_states()
        )

    def _with_first(self, mark: Bookmark, item: Any) -> Bookmark:
        parts, rows = self._parts(item), self._rows_of(item)
        return mark._replace(
            first_rows=rows, first_row_digest=_digest(parts, 1), first_batch_digest=_digest(parts, rows)
        )

    def _rewind(self, mark: Bookmark, first: int) -> tuple[Any, Bookmark]:
        """What to iterate, in the state in which the epoch found it, and the place to go on from."""
        batches = self._batches
        if mark.data_rows not in (-1, self._data_rows()) and (self._torch or not self._trains):
            mark = mark._replace(epoch=mark.epoch + (mark.batches > 0), batches=0, rows=0, irregular=0)
        if self._is_sequence:
            epochs = (first - mark.number) // max(len(batches), 1)
            return batches, mark._replace(number=mark.number + epochs * len(batches), epoch=mark.epoch + epochs)
        if self._torch and not self._generators():
            return batches, mark
        restores = mark.rank == self._rank and 0 < len(mark.generators) == len(self._origin.generators)
        if restores and batches.persistent_workers:
            # Only the first epoch of such a loader draws a seed for its workers.
            batches = copy.copy(batches)
            if mark.epoch > 0:
                iter(batches)
        if restores:
            self._set_generator_states(mark.generators)
        elif not hasattr(self._sampler, "set_epoch") and not isinstance(batches, Iterator):
            # It may shuffle with a generator that we cannot reach.
            while self._epochs_begun < mark.epoch:
                self._epochs_begun += 1
                failures = (item for item in _attempts(batches) if isinstance(item, Failure))
                if (excess := next(itertools.islice(failures, mark.number, None), None)) is not None:
                    raise excess.error
        return batches, mark

    def _parts(self, item: Any) -> Sequence[Any]:
        return item if self._tuples and isinstance(item, tuple | list) and item else [item]

    def _rows_of(self, item: Any) -> int:
        part = self._parts(item)[0]
        shape = getattr(part, "shape", None) or [length_of(part) or 1]
        return max(int(shape[0]), 1)

    def _without_first(self, item: Any, rows: int) -> Any:
        """An item whose parts are no arrays of equally many rows stays whole."""
        parts = self._parts(item)
        arrays = all(type(part) is list or (hasattr(part, "__array__") and is_iterable(part)) for part in parts)
        if not arrays or len({length_of(part) for part in parts}) > 1:
            return item
        return [part[rows:] for part in parts] if self._tuples else item[rows:]

    def _data_rows(self) -> int:
        """-1 unless it is cheap to know."""
        if self._torch:
            return length_of(self._batches.dataset) or -1
        return sum(map(self._rows_of, self._batches)) if type(self._batches) in (list, tuple) else -1

    def _generators(self) -> list[Any]:
        """None for inference in order, which must not set back a generator that training draws from."""
        if not self._torch or (not self._trains and type(self._sampler) is self._torch.utils.data.SequentialSampler):
            return []
        own = self._batches.generator, getattr(self._sampler, "generator", self._batches.generator)
        return list(dict.fromkeys(each or self._torch.default_generator for each in own))

    def _generator_states(self) -> bytes:
        return b"".join(generator.get_state().numpy().tobytes() for generator in self._generators())

    def _set_generator_states(self, states: bytes) -> None:
        generators = self._generators()
        for generator, state in zip(
            generators, np.frombuffer(states, np.uint8).reshape(len(generators), -1), strict=True
        ):
            generator.set_state(self._torch.from_numpy(state.copy()))
