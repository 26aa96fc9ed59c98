"""Finds a data set's files, downloads them, and opens them."""

import contextlib
import gzip
import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, NoReturn, cast

from .._arguments import PathLike, checked_path
from .._extras import needing
from ..errors import HetuError, HetuOSError

PACKAGES = "pooch pyarrow tqdm"


class Source(NamedTuple):
    """A file as its publisher serves it."""

    name: str
    url: str
    checksum: str  # "md5:..." or "sha256:..."


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("HETU_DATA") or Path(caches, "hetu", "data")).expanduser()


class Folder:
    """Where a data set is: in the user's folder or the cache, or in one of their `subfolders`, which may be globs."""

    def __init__(self, folder: PathLike | None, download: bool | None, title: str, *subfolders: str) -> None:
        root = cache_folder() if folder is None else Path(checked_path(folder)).expanduser()
        if root.is_file():
            raise HetuOSError(f"{root} is a file, but the folder that holds {title} is needed")
        self.title = title
        self.target = root / subfolders[0] if folder is None else root
        self.places = [root] * (folder is not None) + [path for name in subfolders for path in sorted(root.glob(name))]
        self.may_download = folder is None if download is None else bool(download)

    def find(self, *names: str) -> Path | None:
        """The first of these files that is here, with or without ".gz"."""
        patterns = [name.removesuffix(".gz") + ending for name in names for ending in ("", ".gz")]
        matches = (path for pattern in patterns for place in self.places for path in sorted(place.glob(pattern)))
        return next((path for path in matches if path.is_file()), None)

    def fetch(self, sources: Sequence[Source]) -> list[Path]:
        """Finds each file, or else downloads it."""
        paths = [self.find(source.name) for source in sources]
        missing = [source for source, path in zip(sources, paths, strict=True) if path is None]
        if missing and not self.may_download:
            self._give_up(missing, "download=True was not given")
        if missing and os.environ.get("HETU_OFFLINE", "") not in ("", "0"):
            self._give_up(missing, "HETU_OFFLINE forbids downloading it")
        for done, source in enumerate(missing):
            try:
                _download(source, self.target)
            except (OSError, ValueError, ImportError) as error:
                cause = error.args[0] if isinstance(error, HetuError) else error
                self._give_up(missing[done:], f"downloading it failed: {cause}")
        return [path or self.target / source.name for source, path in zip(sources, paths, strict=True)]

    def _give_up(self, missing: Sequence[Source], reason: str) -> NoReturn:
        files = "".join(f"  {source.name} from {source.url}\n" for source in missing)
        where = self.target.absolute()
        raise HetuOSError(f"{self.title} is missing, and {reason}\nPut these files in {where}:\n{files}") from None


def _download(source: Source, folder: Path) -> None:
    with needing("data", PACKAGES):
        import pooch
        import tqdm  # noqa: F401
    # The file gets its name only once it is whole and its checksum is right.
    pooch.retrieve(source.url, source.checksum, source.name, folder, progressbar=True)


def damaged(path: object, cause: str, line: int | None = None) -> HetuOSError:
    return HetuOSError(f"cannot read {path}{'' if line is None else f', line {line}'}: {cause}")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if its name ends in ".gz". An error in reading them names the file."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else open(path, "rb") as file:
            yield cast(IO[bytes], file)
    except HetuError:
        raise
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise damaged(path, getattr(error, "strerror", None) or str(error)) from None


def decode(content: bytes, path: object, lines_before: int = 0) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = lines_before + error.object.count(b"\n", 0, error.start) + 1
        raise damaged(path, "it is not UTF-8 text. Save it in that encoding", line) from None


def read_text(path: Path) -> str:
    """UTF-8 text, with "\\n" for any line end and without a byte-order mark."""
    with opened(path) as file:
        return io.StringIO(decode(file.read(), path), newline=None).read()
