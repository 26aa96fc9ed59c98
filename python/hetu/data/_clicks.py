"""Tables of numbers and categories with a binary label: Adult and Criteo."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arguments import PathLike, checked_path, integer
from ..arrays._tensors import Array
from ..errors import HetuOSError, HetuValueError
from ._files import Folder, Source, opened

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
ADULT = [
    Source("adult.data", _UCI + "adult.data", "md5:5d7c39d7b8804f071cdd1f2a7c460872"),
    Source("adult.test", _UCI + "adult.test", "md5:35238206dfdf7f1fe215bbb874adecdc"),
]
_ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]
_ADULT_NUMBERS = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
_ADULT_CATEGORIES = [name for name in _ADULT_COLUMNS[:-1] if name not in _ADULT_NUMBERS]

_CRITEO_NUMBERS = [f"I{number}" for number in range(1, 14)]
_CRITEO_CATEGORIES = [f"C{number}" for number in range(1, 27)]

_ROWS_IN_CACHE = 4096


class Table(NamedTuple):
    """Rows of float32 `dense` features, int64 `sparse` ids, and float32 `labels` of 0 or 1.

    The ids of all fields index one embedding table of `table_rows`, in which field i has `field_sizes[i]` rows. The
    first row of each field stands for a category that is missing, rare or unseen.
    """

    dense: Array
    sparse: Array
    labels: Array
    field_sizes: tuple[int, ...]

    @property
    def table_rows(self) -> int:
        """The rows of the embedding table that `sparse` indexes."""
        return sum(self.field_sizes)


def _joined(fields: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The ids of one table, from those within each field."""
    ids = np.empty((len(fields[0]), len(fields)), np.int64)
    firsts = np.cumsum([0, *sizes[:-1]])
    for start in range(0, len(ids), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        np.add(np.stack([field[rows] for field in fields], 1), firsts, ids[rows])
    return ids


# For each batch of rows: its categories, and each row's place among them.
_Categories: TypeAlias = Sequence[tuple[Array, Array]]


def _read_adult(path: Path) -> tuple[Array, list[_Categories], Array]:
    from ._csv import read_rows

    numbers, categories, labels = [], [], []
    with opened(path) as file:
        for rows in read_rows(file, path, _ADULT_COLUMNS, ",", title="|"):
            numbers.append(np.stack([rows.integers(name) for name in _ADULT_NUMBERS], 1))
            categories.append([rows.texts(name, str.lower) for name in _ADULT_CATEGORIES])
            incomes, places = rows.texts("income", lambda text: text.upper().rstrip("."))
            rows.require("income", np.isin(incomes, ["<=50K", ">50K"])[places], "<=50K or >50K")
            labels.append((incomes == ">50K")[places])
    return np.concatenate(numbers), list(zip(*categories, strict=True)), np.concatenate(labels)


def _vocabulary(field: _Categories) -> dict[str, int]:
    known = {category for categories, _ in field for category in categories} - {"?", ""}
    return {category: number for number, category in enumerate(sorted(known), 1)}


def _looked_up(field: _Categories, vocabulary: dict[str, int]) -> Array:
    return np.concatenate([np.array([vocabulary.get(name, 0) for name in names])[places] for names, places in field])


def adult(folder: PathLike | None = None, download: bool | None = None) -> tuple[Table, Table]:
    """The training and test rows of UCI's Adult census, from `adult.data` and `adult.test`.

    The training rows give the mean and deviation that standardise the 6 numbers, and the categories of the 8 other
    fields. The label is 1 for an income above $50,000.
    """
    parts = [_read_adult(path) for path in Folder(folder, download, "Adult", "adult").fetch(ADULT)]
    numbers, categories, _ = parts[0]
    mean, deviation = numbers.mean(0), numbers.std(0)
    vocabularies = [_vocabulary(field) for field in categories]
    sizes = tuple(len(vocabulary) + 1 for vocabulary in vocabularies)

    def table(numbers: Array, categories: list[_Categories], labels: Array) -> Table:
        dense = (numbers - mean) / np.where(deviation > 0, deviation, 1)
        ids = _joined([_looked_up(*pair) for pair in zip(categories, vocabularies, strict=True)], sizes)
        return Table(dense.astype(np.float32), ids, labels.astype(np.float32), sizes)

    return table(*parts[0]), table(*parts[1])


def _find_criteo(path: PathLike | None) -> Path:
    if path is not None and (given := Path(checked_path(path)).expanduser()).is_file():
        return given
    folder = Folder(path, False, "Criteo", "criteo", "dac")
    found = folder.find("train.txt", "dac_sample.txt", "day_0", "*.tsv")
    if found is None:
        raise HetuOSError(
            f"there are no Criteo click logs at {folder.target.absolute()}, and Hetu cannot download them. Get them "
            "from Criteo AI Lab (https://ailab.criteo.com), and put train.txt, dac_sample.txt, day_0 or a .tsv file in "
            "that folder, gzipped or not, or give the file's path"
        )
    return found


def criteo(path: PathLike | None = None, rows: int | None = None, min_count: int = 1) -> Table:
    """The first `rows` (by default all) of Criteo's click logs: a file, or a folder that holds one.

    A line has a label, 13 counts and 26 hashes, with tabs between them, or commas in a `.csv` file. A count x becomes
    log(1 + max(x, 0)), and 0 if it is missing. A category that occurs less than `min_count` times counts as missing.
    """
    from ._csv import distinct, read_rows

    limit, min_count = None if rows is None else integer(rows, "rows"), integer(min_count, "min_count")
    if limit is not None and limit < 1:
        raise HetuValueError(f"rows is {limit}, but must be at least 1")
    found = _find_criteo(path)
    names = ["label", *_CRITEO_NUMBERS, *_CRITEO_CATEGORIES]
    dense, labels, count = [], [], 0
    hashes: dict[str, list[Array]] = {name: [] for name in _CRITEO_CATEGORIES}
    with opened(found) as file:
        for batch in read_rows(file, found, names, "," if ".csv" in found.suffixes else "\t"):
            wanted = slice(None if limit is None else limit - count)
            clicks = batch.integers("label")
            batch.require("label", (clicks == 0) | (clicks == 1), "0 or 1")
            labels.append(clicks[wanted].astype(np.float32))
            counts = np.stack([batch.integers(name, may_be_empty=True)[wanted] for name in _CRITEO_NUMBERS])
            dense.append(np.log1p(counts.clip(0)).T.astype(np.float32, order="C"))
            for name, parts in hashes.items():
                parts.append(batch.hashes(name)[wanted])
            count += len(batch)
            if limit is not None and count >= limit:
                break
    fields, sizes = [], []
    for name in _CRITEO_CATEGORIES:
        values, places = distinct(hashes.pop(name))
        known = (values != -1) & (np.bincount(places) >= min_count if min_count > 1 else True)
        fields.append((known.cumsum(dtype=np.int32) * known).take(places))
        sizes.append(int(known.sum()) + 1)
    return Table(np.concatenate(dense), _joined(fields, sizes), np.concatenate(labels), tuple(sizes))
