"""Delimited text through PyArrow, with the line of whatever is wrong in it."""

import bisect
import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeAlias

import numpy as np

from .._extras import needing
from ..arrays._tensors import Array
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

    def numbers(self, name: str) -> Array:
        return self._cast(name, self.columns[name], "float64", "a number")

    def integers(self, name: str, if_empty: str = "") -> Array:
        """7.0 is one, as pandas saves a column with gaps; 7.000 is not, since it may mean 7,000."""
        column = compute.replace_substring_regex(self.columns[name], r"\.00?$", "")
        return self._cast(name, compute.if_else(compute.equal(column, ""), if_empty, column), "int64", "an integer")

    def hashes(self, name: str) -> Array:
        """Hexadecimal numbers of 32 bits, and -1 for an empty field."""
        column = self.columns[name]
        empty = np.asarray(compute.equal(column, ""))
        digits = compute.binary_join_element_wise("0x", compute.if_else(empty, "0", column), "")
        return np.where(empty, -1, self._cast(name, digits, "uint32", "8 hexadecimal digits").astype(np.int64))

    def texts(self, name: str) -> Array:
        return np.asarray(self.columns[name], str)


def _filled_rows(path: object, table: Any, lines: Array, header_lines: int) -> Rows:
    # The parser does not see quotes that follow a space.
    columns = {name: compute.utf8_trim(table[name], ' \t\xa0"') for name in table.column_names}
    filled = np.logical_or.reduce([np.asarray(compute.not_equal(column, "")) for column in columns.values()])
    kept = np.flatnonzero(filled & (lines > header_lines))
    return Rows(path, {name: column.take(kept) for name, column in columns.items()}, lines[kept])


def _header(block: bytes, names: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """The file's columns and the lines before its rows. A first line that has all `names` may have others too."""
    start = re.match(rb"(?:\xef\xbb\xbf)?(\s*)([^\r\n]*)", block)
    assert start is not None
    by_key = {_key(name): name for name in names}
    fields = start[2].decode(errors="replace").split(delimiter)
    columns = [by_key.pop(_key(field), f"other {place}") for place, field in enumerate(fields)]
    return (list(names), 0) if by_key else (columns, len((start[1] + b".").splitlines()))


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Whole lines. PyArrow's own streaming would go on reading on another thread after we have closed the file."""
    while block := file.read(_BLOCK_BYTES) + file.readline():
        yield block


def read_rows(
    file: IO[bytes], path: object, names: Sequence[str], delimiter: str, title: str | None = None
) -> Iterator[Rows]:
    """The columns `names` of the rows that are not blank, not a header, and do not start with `title`."""
    lines_before = total = 0
    skipped: list[int] = []
    wrong: list[Exception] = []

    def judge(row: Any) -> str:
        if not row.text.strip(f" \t{delimiter}") or (title is not None and row.text.lstrip(' "').startswith(title)):
            skipped.append(row.number - 1)
            return "skip"
        cause = f"it needs {row.expected_columns} fields with {delimiter!r} between them, but has {row.actual_columns}"
        wrong.append(damaged(path, f"{cause}: {reprlib.repr(row.text)}", lines_before + row.number))
        return "error"

    for block in _blocks(file):
        decode(block, path, lines_before)
        if lines_before == 0:
            columns, header_lines = _header(block, names, delimiter)
        try:
            # Empty lines stay rows, and one thread parses, so that every row's line is known.
            table = csv.read_csv(
                pa.py_buffer(block),
                csv.ReadOptions(column_names=columns, use_threads=False),
                csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=judge),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
            )
        except pa.ArrowInvalid as error:
            raise wrong[0] if wrong else damaged(path, str(error)) from None
        count = len(table) + len(skipped)
        lines = lines_before + 1 + np.delete(np.arange(count), skipped)
        if rows := _filled_rows(path, table, lines, header_lines):
            total += len(rows)
            yield rows
        lines_before += count
        skipped.clear()
    if total == 0:
        raise damaged(path, "it has no rows")
