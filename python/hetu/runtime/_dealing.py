"""Dealing rows that can be read from any position out to replicas and batches."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from .._attributes import Guarded
from ..arrays._tensors import Array
from ._bookmarks import Bookmark
from ._row_marks import RowMark, Spans, between, rows_in, shard_bounds


class RowBatch(NamedTuple):
    parts: Sequence[Array]  # which nothing changes afterwards
    widths: tuple[int, ...]
    prefetch: int  # the batches like this one to keep ready, so that no run waits while more are decoded


class SeekableRows(Guarded):
    """What an executor needs of a loader that can start anywhere in an epoch."""

    rows: int
    batch_size: int
    seed: int | None
    drop_last: bool | None
    shard: bool | None

    def _digest(self, rows: int) -> int | None:
        """A checksum of the first `rows`; None unless more can have been appended there."""
        raise NotImplementedError

    def _order(self, seed: int) -> int:
        """A positive checksum of what decides the order of the epochs, or 0 if that is the stored one."""
        raise NotImplementedError

    def _read(
        self, seed: int, epoch: int, spans: Spans, sizes: Iterator[int], widths: tuple[int, ...]
    ) -> Iterator[RowBatch]:
        """The rows at `spans` in batches of `sizes`, with strings that are at least `widths` wide."""
        raise NotImplementedError


class RowReader:
    """One replica's reading for one group. Each has a contiguous shard of what is left of the epoch's order."""

    rewinds = True

    def __init__(self, data: SeekableRows, trains: bool, seed: int, replica: int = 0, replicas: int = 1) -> None:
        self._data, self._trains, self._replica, self._replicas = data, trains, replica, replicas
        self._seed = seed if data.seed is None else data.seed
        self._drops = (trains if data.drop_last is None else data.drop_last) and data.rows >= replicas
        self._size = min(data.batch_size, data.rows // replicas) if self._drops else data.batch_size
        self.batch_num = self._steps(data.rows)
        self.prefetch = 1

    def identity(self) -> list[int]:
        """Equal on replicas whose loaders are the same."""
        return [self._data._digest(self._data.rows) or 0, self._data._order(self._seed), self._size, self._drops]

    def items(
        self, start: Bookmark | RowMark | None, first: int
    ) -> Generator[tuple[int, Sequence[Array], Callable[[], RowMark]], None, None]:
        """As `Reader.items`, but it reads nothing before batch `first`."""
        data, number, mark = self._data, first, start if isinstance(start, RowMark) else None
        facts = data.rows, data._digest(data.rows) or 0, data._order(self._seed), self._replicas
        epoch, spans = self._resumed(mark)
        skipped, widths = (first, ()) if mark is None else (max(first - mark.number, 0), mark.widths)
        while True:
            if skipped >= (steps := self._steps(rows_in(spans))):
                epochs, skipped = divmod(skipped - steps, self.batch_num)
                epoch, spans, steps = epoch + 1 + epochs, ((0, data.rows),), self.batch_num
            rows = rows_in(spans)
            low, high = shard_bounds(rows, self._replica, self._replicas)
            taken = partial(self._taken, rows, steps)
            cuts = (min(taken(step), high - low) for step in range(skipped, steps + 1))
            own = between(spans, low + taken(skipped), min(low + taken(steps), high))
            batches = data._read(self._seed, epoch, own, (end - begin for begin, end in pairwise(cuts)), widths)
            for step, batch in enumerate(batches, skipped + 1):
                number, widths, self.prefetch = number + 1, batch.widths, batch.prefetch
                after = partial(RowMark, number, epoch, *facts, taken(step), step == steps, spans, widths)
                yield number - 1, batch.parts, after
            skipped = steps

    def _steps(self, rows: int) -> int:
        whole, rest = divmod(rows, self._size * self._replicas)
        return whole + (rest > 0 and not self._drops)

    def _taken(self, rows: int, steps: int, step: int) -> int:
        """From each shard of `rows` after `step` of their `steps`."""
        taken = min(step * self._size, -(-rows // self._replicas))
        # The last batch borrows a row where it would otherwise be empty.
        return taken - (0 < step == steps - 1 and taken == rows // self._replicas and self._size > 1)

    def _resumed(self, mark: RowMark | None) -> tuple[int, Spans]:
        """The epoch, and what is left of it."""
        data = self._data
        if mark is None:
            return 0, ((0, data.rows),)
        same_order, same_start = mark.order == data._order(self._seed), mark.digest == data._digest(mark.rows)
        # Training data may be augmented anew at each start, and its rows are still the same.
        if same_order and mark.rows == data.rows and (same_start or self._trains):
            return mark.epoch, () if mark.ended else mark.unseen()
        if same_order and same_start and self._trains and mark.order == 0:
            return mark.epoch, (*mark.unseen(), (mark.rows, data.rows))
        return mark.epoch, ()
