"""Nodes that yield the batches of Parquet files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from .._arguments import PathLike, instance, listed, seed_bits, size, text
from .._caller import user_location
from ..errors import HetuValueError
from ..runtime._dealing import RowBatch, RowReader, SeekableRows
from ..runtime._iterables import IterableOp, Source
from ..runtime._row_marks import Spans


class Bag(NamedTuple):
    """A batch of lists, as `ht.embedding_bag_op(table, *bag)` takes it: all items, and where each list starts."""

    ids: Any
    offsets: Any


def _outputs(columns: object) -> dict[str, str | list[str]]:
    def names(given: object) -> list[str]:
        if not (found := [text(name, "a column's name") for name in listed(given, "columns")]):
            raise HetuValueError("a list of columns is empty, but must name at least one")
        return found

    if not isinstance(columns, Mapping):
        return {name: name for name in names(columns)}
    return {
        name: given if isinstance(given, str) else names(given)
        for name, given in zip(names(columns), columns.values(), strict=True)
    }


class ParquetLoader(SeekableRows):
    """Batches of some columns of Parquet files, for `ht.parquet_op`. It checks all their footers when it is made.

    `files` is a file, a folder, a glob, or a list of those. `columns` lists names, or maps the name of each output to a
    column, or to a list of columns to stack into a matrix. A list column gives a `Bag`, and a string its UTF-8 bytes,
    padded with zeros. A null is 0, -1 among integers, or empty, unless `nulls` has a value for its column. `dtypes`
    converts columns of numbers to "int64" or "float32", such as ids that pandas has written as floats.

    `shuffle` permutes the row groups, and then the rows within windows of at least `window_rows`, by `seed` or else the
    Executor's. By default only a group that trains drops a short last batch, and deals the rows out among replicas that
    have the same loader; `drop_last` and `shard` decide for all groups.

    Iterating it gives one epoch, and each time the next, as dicts of NumPy arrays that may be read-only.
    """

    def __init__(
        self,
        files: PathLike | Sequence[PathLike],
        columns: Sequence[str] | Mapping[str, str | Sequence[str]],
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool | None = None,
        nulls: Mapping[str, float | str | bytes] | None = None,
        dtypes: Mapping[str, Any] | None = None,
        shard: bool | None = None,
        window_rows: int = 131072,
    ) -> None:
        from ._parquet_files import find_files
        from ._parquet_rows import ParquetRows

        self.batch_size, self.window_rows = size(batch_size, "batch_size"), size(window_rows, "window_rows")
        self.shuffle, self.seed = bool(shuffle), None if seed is None else seed_bits(seed)
        self.drop_last, self.shard = (None if flag is None else bool(flag) for flag in (drop_last, shard))
        self.files = tuple(find_files(files))
        if not self.files:
            raise HetuValueError("the list of files is empty")
        fills = {} if nulls is None else instance(nulls, Mapping, "nulls")  # type: ignore[type-abstract]
        kinds = {} if dtypes is None else instance(dtypes, Mapping, "dtypes")  # type: ignore[type-abstract]
        self._table = ParquetRows(self.files, _outputs(columns), fills, kinds, self.shuffle, self.window_rows)
        self.rows = self._table.count
        self._is_bag = {name: output.is_bag for name, output in self._table.outputs.items()}
        self._iterations = 0

    def __len__(self) -> int:
        """The batches of one iteration. An Executor's are its `get_batch_num`."""
        return RowReader(self, False, 0).batch_num

    def __iter__(self) -> Iterator[dict[str, Any]]:
        items = RowReader(self, False, 0).items(None, self._iterations * len(self))
        self._iterations += 1
        return (self._named(parts) for _, parts, _ in islice(items, len(self)))

    def __repr__(self) -> str:
        facts = f"{self.rows:,} rows in {len(self.files)} files, in batches of {self.batch_size}"
        return f"<ParquetLoader: {facts}{', shuffled' * self.shuffle}>"

    def _named(self, parts: Sequence[Any]) -> dict[str, Any]:
        rest = iter(parts)
        return {name: Bag(next(rest), next(rest)) if is_bag else next(rest) for name, is_bag in self._is_bag.items()}

    def _part_names(self) -> list[str]:
        endings = {False: [""], True: [f".{field}" for field in Bag._fields]}
        return [name + ending for name, is_bag in self._is_bag.items() for ending in endings[is_bag]]

    def _digest(self, rows: int) -> int | None:
        return self._table.digests.get(rows)

    def _order(self, seed: int) -> int:
        return self._table.order(seed)

    def _read(
        self, seed: int, epoch: int, spans: Spans, sizes: Iterator[int], widths: tuple[int, ...]
    ) -> Iterator[RowBatch]:
        return self._table.read(seed, epoch, spans, sizes, widths)


def parquet_op(loaders: ParquetLoader | Mapping[str, ParquetLoader]) -> dict[str, Any]:
    """Nodes that yield, in each run, the next batch of a `ht.data.ParquetLoader`, or of the one named like the group.

    There is a node for each output, by name, and for a list column a pair `(ids, offsets)`. A thread decodes ahead, and
    resuming from a checkpoint seeks to the unseen rows.
    """
    named = loaders if isinstance(loaders, Mapping) else {"default": loaders}
    by_group = {text(name, "a group's name"): instance(each, ParquetLoader, "a loader") for name, each in named.items()}
    if not by_group:
        raise HetuValueError("there is no loader, but parquet_op needs at least one")
    group, first = next(iter(by_group.items()))
    names = first._part_names()
    for other, loader in by_group.items():
        if loader._part_names() != names:
            raise HetuValueError(
                f'the loader "{other}" gives {loader._part_names()} and "{group}" {names}, but all must give the same '
                "outputs in the same order"
            )
    source = Source(dict(by_group), len(names), 0, user_location(), "parquet_op", "loader")
    return first._named([IterableOp(source, part, name) for part, name in enumerate(names)])
