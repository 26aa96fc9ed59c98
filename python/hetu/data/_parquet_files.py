"""Finds Parquet files, and reads their footers and row groups."""

import contextlib
import functools
import glob
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._arguments import checked_path, listed
from .._extras import needing
from ..errors import HetuError, HetuOSError
from ._files import damaged

with needing("data", "pyarrow"):
    import pyarrow as pa
    from pyarrow import parquet

_MAGIC = b"PAR1"
_TAIL_BYTES = 8  # the footer's length and the magic


def _by_number(path: Path) -> tuple[list[Any], Path]:
    """Puts day_10 after day_9, so that a new file comes last."""
    words = re.split(r"(\d+)", str(path))
    return [int(word) if place % 2 else word for place, word in enumerate(words)], path


def _is_data(name: str) -> bool:
    return not name.startswith(("_", ".")) and not name.endswith(".crc")


def _within(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for entry in path.iterdir() if _is_data(entry.name) for file in _within(entry)]


def find_files(files: object) -> list[Path]:
    """Each entry is a file, a folder or a glob. Absolute paths outlast a change of the working directory."""
    found = []
    for entry in [files] if isinstance(files, str | os.PathLike) else listed(files, "files"):
        path = Path(checked_path(entry)).expanduser()
        matches = (Path(match) for match in glob.iglob(str(path), recursive=True))
        try:
            wanted = (match for match in matches if all(_is_data(part) or part in path.parts for part in match.parts))
            places = [path] if path.exists() else list(wanted)
            own = {file.absolute() for place in places for file in _within(place)}
        except OSError as error:
            raise damaged(error.filename, error.strerror or str(error)) from None
        if not own:
            raise HetuOSError(f"there is no Parquet file at {path}")
        found += sorted(own, key=_by_number)
    return found


@functools.lru_cache(16)
def _metadata(footer: bytes) -> Any:
    """Parsing the footer of a file with many row groups can take longer than reading one of them."""
    return parquet.read_metadata(pa.BufferReader(_MAGIC + footer))


def _footer(file: Any) -> bytes:
    size = file.size()
    tail = file.read_at(_TAIL_BYTES, size - _TAIL_BYTES) if size > _TAIL_BYTES else b""
    length = int.from_bytes(tail[:4], "little") + _TAIL_BYTES
    if not tail.endswith(_MAGIC) or length > size:
        raise OSError("it does not end as a Parquet file does. It is cut short, encrypted, or of another format")
    return bytes(file.read_at(length, size - length))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, int]]:
    """The file and its footer's checksum. An error in reading names it."""
    try:
        with pa.OSFile(str(path)) as file:
            footer = _footer(file)
            yield parquet.ParquetFile(file, metadata=_metadata(footer), pre_buffer=False), zlib.crc32(footer)
    except (HetuError, MemoryError):
        raise
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise damaged(path, str(error).strip()) from None


class ParquetFile:
    """What a file's footer says. It keeps nothing open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _opened(path) as (file, self.digest):
            self.schema, metadata = file.schema_arrow, file.metadata
            self.sizes: list[int] = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            if min(self.sizes, default=0) < 0 or sum(self.sizes) != metadata.num_rows:
                raise damaged(path, "its row groups do not add up to its rows")

    def read(self, groups: Sequence[int], columns: Iterable[str]) -> Iterator[Any]:
        """Each column of these row groups, decoded on this thread alone, since training has the other cores."""
        with _opened(self.path) as (file, digest):
            if digest != self.digest:
                raise damaged(self.path, "it has changed since the loader was made")
            for name in columns:
                chunks = file.read_row_groups(groups, [name], use_threads=False).column(name)
                if len(chunks) != sum(self.sizes[group] for group in groups):
                    raise damaged(self.path, f'the column "{name}" does not have the rows that the footer states')
                yield chunks
