"""Delimited text through PyArrow, with the line of whatever is wrong in it."""

import bisect
import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeAlias

import numpy as np

from .._extras import needing
from .._tensors import Array
from ._files import PACKAGES, damaged, decode

with needing("data", PACKAGES):
    import pyarrow as pa
    from pyarrow import compute, csv

Column: TypeAlias = Any

_BLOCK_BYTES = 1 << 22


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _first_failure(column: Column, dtype: str) -> int:
    def fails_up_to(row: int) -> bool:
        try:
            column[: row + 1].cast(dtype)
        except pa.ArrowInvalid:
            return True
        return False

    return bisect.bisect_left(range(len(column)), True, key=fails_up_to)


class Rows:
    """Some rows of a file, as text without the spaces around it. The methods convert a column, or say why not."""

    def __init__(self, path: object, columns: dict[str, Column], lines: Array) -> None:
        self.path, self.columns, self.lines = path, columns, lines

    def __len__(self) -> int:
        return len(self.lines)

    def _take(self, rows: Array) -> "Rows":
        return Rows(self.path, {name: column.take(rows) for name, column in self.columns.items()}, self.lines[rows])

    def _refuse(self, name: str, row: int, expected: str) -> Exception:
        found = reprlib.repr(self.columns[name][row].as_py())
        return damaged(self.path, f"{name} is {found}, but must be {expected}", int(self.lines[row]))

    def require(self, name: str, holds: Any, expected: str) -> None:
        if not (passed := np.asarray(holds)).all():
            raise self._refuse(name, int(passed.argmin()), expected)

    def _cast(self, name: str, column: Column, dtype: str, expected: str) -> Array:
        try:
            return np.asarray(column.cast(dtype))
        except pa.ArrowInvalid:
            raise self._refuse(name, _first_failure(column, dtype), expected) from None

    def numbers(self, name: str, if_empty: str = "") -> Array:
        column = self.columns[name]
        values = self._cast(name, compute.if_else(compute.equal(column, ""), if_empty, column), "float64", "a number")
        self.require(name, np.abs(values) <= np.finfo(np.float32).max, "a finite number")
        return values

    def integers(self, name: str) -> Array:
        column = compute.replace_substring_regex(self.columns[name], r"\.0*$", "")
        return self._cast(name, column, "int64", "an integer")

    def hashes(self, name: str) -> Array:
        """Hexadecimal numbers of 32 bits, and -1 for an empty field."""
        column = self.columns[name]
        empty = np.asarray(compute.equal(column, ""))
        digits = compute.binary_join_element_wise("0x", compute.if_else(empty, "0", column), "")
        return np.where(empty, -1, self._cast(name, digits, "uint32", "8 hexadecimal digits").astype(np.int64))

    def texts(self, name: str) -> Array:
        return np.asarray(self.columns[name], str)


def _trimmed(path: object, table: Any, lines: Array) -> Rows:
    # The parser does not see quotes that follow a space.
    columns = {name: compute.utf8_trim(table[name], ' \t\xa0"') for name in table.column_names}
    filled = np.logical_or.reduce([np.asarray(compute.not_equal(column, "")) for column in columns.values()])
    rows = Rows(path, columns, lines)
    return rows if filled.all() else rows._take(np.flatnonzero(filled))


def _batches(file: IO[bytes], path: object, names: Sequence[str], delimiter: str, title: str | None) -> Iterator[Rows]:
    lines_before = 0
    skipped: list[int] = []
    wrong: list[Exception] = []

    def judge(row: Any) -> str:
        if not row.text.strip(f" \t{delimiter}") or (title is not None and row.text.lstrip(' "').startswith(title)):
            skipped.append(row.number - 1)
            return "skip"
        cause = f"it has {row.actual_columns} fields, but needs {len(names)} with {delimiter!r} between them"
        wrong.append(damaged(path, f"{cause}: {reprlib.repr(row.text)}", lines_before + row.number))
        return "error"

    # Empty lines stay rows, and one thread parses, so that every row's line is known.
    options = (
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=judge),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    # PyArrow's own streaming would go on reading `file` on another thread after we have closed it.
    while block := file.read(_BLOCK_BYTES) + file.readline():
        decode(block, path, lines_before)
        try:
            table = csv.read_csv(pa.py_buffer(block), *options)
        except pa.ArrowInvalid as error:
            raise wrong[0] if wrong else damaged(path, str(error)) from None
        count = len(table) + len(skipped)
        yield _trimmed(path, table, lines_before + 1 + np.delete(np.arange(count), skipped))
        lines_before += count
        skipped.clear()


def read_rows(
    file: IO[bytes], path: object, names: Sequence[str], delimiter: str, title: str | None = None
) -> Iterator[Rows]:
    """The rows that are not blank and do not start with `title`. A first row of the `names` gives their order."""
    order: list[str] = []
    total = 0
    for rows in _batches(file, path, names, delimiter, title):
        if not order and len(rows):
            by_key = {_key(name): name for name in names}
            header = [_key(column[0].as_py()) for column in rows.columns.values()]
            is_header = sorted(header) == sorted(by_key)
            order = [by_key[key] for key in header] if is_header else list(names)
            rows = rows._take(np.arange(is_header, len(rows)))
        if len(rows):
            total += len(rows)
            yield Rows(path, dict(zip(order, rows.columns.values(), strict=True)), rows.lines)
    if total == 0:
        raise damaged(path, "it has no rows")
