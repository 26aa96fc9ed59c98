"""Delimited text through PyArrow, with the line of whatever is wrong in it."""

import binascii
import bisect
import contextlib
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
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
_COLUMN_BYTES = 1 << 18  # of a block with few columns, which is cheap enough to convert in small pieces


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


def _lengths(column: Column) -> Array:
    return np.asarray(compute.binary_length(column))


def _characters(column: Column) -> bytes:
    """All fields, end to end."""
    _, offsets, characters = column.buffers()
    first, end = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
    return bytes(characters[first:end]) if end > first else b""


def distinct(parts: Sequence[Array]) -> tuple[Array, Array]:
    """The sorted integers that occur in `parts`, and each element's place among them. Only those few are sorted."""
    elements = np.concatenate(parts)
    if elements.min() >= 0 and (largest := elements.max()) < len(elements):
        occurs = np.zeros(largest + 1, bool)
        occurs[elements] = True
        return np.flatnonzero(occurs), (occurs.cumsum() - 1).take(elements)
    encoded = compute.dictionary_encode(elements)
    values = np.asarray(encoded.dictionary)
    order = values.argsort()
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return values[order], places.take(np.asarray(encoded.indices))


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
            numbers = column.cast(dtype)
        except pa.ArrowInvalid:
            raise self._refuse(name, _first_failure(column, dtype), expected) from None
        return np.asarray(numbers.fill_null(0) if numbers.null_count else numbers)

    def numbers(self, name: str) -> Array:
        return self._cast(name, self.columns[name], "float64", "a number")

    def integers(self, name: str, may_be_empty: bool = False) -> Array:
        """7.0 is one, as pandas saves a column with gaps; 7.000 is not, since it may mean 7,000. No text is 0."""
        column = self.columns[name]
        if b"." in _characters(column):
            column = compute.replace_substring_regex(column, r"\.00?$", "")
        if may_be_empty:
            filled = pa.array(np.r_[np.zeros(column.offset, bool), _lengths(column) > 0]).buffers()[1]
            column = pa.Array.from_buffers(column.type, len(column), [filled, *column.buffers()[1:]], -1, column.offset)
        return self._cast(name, column, "int64", "an integer")

    def hashes(self, name: str) -> Array:
        """Hexadecimal numbers of 32 bits, and -1 for an empty field."""
        column = self.columns[name]
        lengths = _lengths(column)
        filled = lengths > 0
        if (lengths == 8 * filled).all():
            with contextlib.suppress(binascii.Error):
                hashes = np.full(len(column), -1, np.int64)
                hashes[filled] = np.frombuffer(binascii.unhexlify(_characters(column)), ">u4")
                return hashes
        digits = compute.binary_join_element_wise("0x", compute.if_else(filled, column, "0"), "")
        return np.where(filled, self._cast(name, digits, "uint32", "8 hexadecimal digits").astype(np.int64), -1)

    def texts(self, name: str, change: Callable[[str], str]) -> tuple[Array, Array]:
        """The distinct fields after `change`, and each row's place among them."""
        encoded = compute.dictionary_encode(self.columns[name])
        return np.array([*map(change, encoded.dictionary.to_pylist())], object), np.asarray(encoded.indices)


def _filled_rows(path: object, columns: dict[str, Column], lines: Array, header_lines: int) -> Rows:
    filled = np.zeros(len(lines), bool)
    for column in columns.values():
        if not filled.all():
            filled |= _lengths(column) > 0
    filled &= lines > header_lines
    first = int(filled.argmax())
    if filled[first:].all():
        return Rows(path, {name: column.slice(first) for name, column in columns.items()}, lines[first:])
    return Rows(path, {name: column.filter(filled) for name, column in columns.items()}, lines[filled])


def _trimmed(table: Any, block: bytes, delimiter: str) -> dict[str, Column]:
    # The parser does not see quotes that follow a space.
    columns = {
        name: column.chunk(0) for name, column in zip(table.column_names, table.combine_chunks().columns, strict=True)
    }
    if not block.isascii():
        return {name: compute.utf8_trim(column, ' \t\xa0"') for name, column in columns.items()}
    if any(character.encode() in block for character in ' \t"' if character != delimiter):
        return {name: compute.ascii_trim(column, ' \t"') for name, column in columns.items()}
    return columns


def _header(block: bytes, names: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """The file's columns and the lines before its rows. A first line that has all `names` may have others too."""
    start = re.match(rb"(?:\xef\xbb\xbf)?(\s*)([^\r\n]*)", block)
    assert start is not None
    by_key = {_key(name): name for name in names}
    fields = start[2].decode(errors="replace").split(delimiter)
    columns = [by_key.pop(_key(field), f"other {place}") for place, field in enumerate(fields)]
    return (list(names), 0) if by_key else (columns, len((start[1] + b".").splitlines()))


def _blocks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Whole lines. PyArrow's own streaming would go on reading on another thread after we have closed the file."""
    while block := file.read(size) + file.readline():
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

    for block in _blocks(file, min(_BLOCK_BYTES, _COLUMN_BYTES * len(names))):
        if not block.isascii():
            decode(block, path, lines_before)
        if lines_before == 0:
            columns, header_lines = _header(block, names, delimiter)
        try:
            # Empty lines stay rows, and one thread parses, so that every row's line is known.
            table = csv.read_csv(
                pa.py_buffer(block),
                csv.ReadOptions(column_names=columns, use_threads=False),
                csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=b'"' in block and '"',
                    ignore_empty_lines=False,
                    invalid_row_handler=judge,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=names, check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            raise wrong[0] if wrong else damaged(path, str(error)) from None
        count = len(table) + len(skipped)
        lines = np.arange(lines_before + 1, lines_before + 1 + count)
        if skipped:
            lines = np.delete(lines, skipped)
        if len(table) > 0 and (rows := _filled_rows(path, _trimmed(table, block, delimiter), lines, header_lines)):
            total += len(rows)
            yield rows
        lines_before += count
        skipped.clear()
    if total == 0:
        raise damaged(path, "it has no rows")
