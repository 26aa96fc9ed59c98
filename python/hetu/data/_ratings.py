"""MovieLens."""

import posixpath
import zipfile
from typing import IO, NamedTuple

import numpy as np

from .._arguments import PathLike, choice
from ..arrays._tensors import Array
from ._files import Folder, Source, damaged, opened

_GROUPLENS = "https://files.grouplens.org/datasets/movielens/"
_CHECKSUMS = {
    "latest-small": "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    "100k": "md5:0e33842e24a9c977be4e0107933c0723",
    "1m": "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
}
MOVIELENS = {name: Source(f"ml-{name}.zip", f"{_GROUPLENS}ml-{name}.zip", sum_) for name, sum_ in _CHECKSUMS.items()}
_FILE_OF = {"latest-small": "ratings.csv", "100k": "u.data", "1m": "ratings.dat"}

_COLUMNS = ["userId", "movieId", "rating", "timestamp"]
_LAYOUTS = {
    "ratings.csv": (_COLUMNS, ","),
    "u.data": (_COLUMNS, "\t"),
    # To a parser with one-letter delimiters, "::" has an empty field in the middle.
    "ratings.dat": (["userId", "gap1", "movieId", "gap2", "rating", "gap3", "timestamp"], ":"),
}


class Ratings(NamedTuple):
    """In the file's order: int64 `users` and `items` that count from 0, float32 `ratings`, and int64 `timestamps`.

    `user_ids[user]` and `item_ids[item]` are the publisher's ids.
    """

    users: Array
    items: Array
    ratings: Array
    timestamps: Array
    user_ids: Array
    item_ids: Array


def _read(file: IO[bytes], path: object, name: str) -> Ratings:
    from ._csv import distinct, read_rows

    parts = []
    for rows in read_rows(file, path, *_LAYOUTS[name]):
        stars = rows.numbers("rating")
        rows.require("rating", (stars >= 0) & (stars <= 5), "from 0 to 5")
        parts.append((rows.integers("userId"), rows.integers("movieId"), stars, rows.integers("timestamp")))
    users, items, ratings, timestamps = zip(*parts, strict=True)
    (user_ids, user_places), (item_ids, item_places) = distinct(users), distinct(items)
    stars = np.concatenate(ratings, dtype=np.float32)
    return Ratings(user_places, item_places, stars, np.concatenate(timestamps), user_ids, item_ids)


def movielens(folder: PathLike | None = None, download: bool | None = None, version: str | None = None) -> Ratings:
    """GroupLens's film ratings, from `ratings.csv`, `ratings.dat`, `u.data`, or the zip file that holds one.

    `version` is 'latest-small', '100k' or '1m'. By default it is whichever a named folder holds, or else the first.
    """
    wanted = choice("latest-small" if version is None else version, "version", MOVIELENS)
    any_version = version is None and folder is not None
    suffix = "*" if any_version else wanted
    place = Folder(folder, download, "MovieLens", "movielens", f"movielens-{suffix}", f"ml-{suffix}")
    path = place.find(*(_LAYOUTS if any_version else [_FILE_OF[wanted]]), f"ml-{suffix}.zip")
    path = path or place.fetch([MOVIELENS[wanted]])[0]
    with opened(path) as file:
        if (name := path.name.removesuffix(".gz")) in _LAYOUTS:
            return _read(file, path, name)
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                if (name := posixpath.basename(member)) in _LAYOUTS:
                    with archive.open(member) as content:
                        return _read(content, f"{member} in {path}", name)
    raise damaged(path, f"it holds none of {', '.join(_LAYOUTS)}")
