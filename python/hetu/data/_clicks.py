"""Tables of numbers and categories with a binary label: Adult and Criteo."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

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


def _vocabularies(categories: Array, missing: Sequence[object], min_count: int = 1) -> list[Array]:
    counted = (np.unique(column, return_counts=True) for column in categories.T)
    return [values[(counts >= min_count) & ~np.isin(values, np.array(missing))] for values, counts in counted]


def _encode(categories: Array, vocabularies: Sequence[Array], ids: Array) -> tuple[int, ...]:
    """Fills `ids`, which may be `categories` itself, and returns the fields' sizes."""
    first = 0
    for field, known in enumerate(vocabularies):
        column = categories[:, field]
        ids[:, field] = first + np.where(np.isin(column, known), np.searchsorted(known, column) + 1, 0)
        first += len(known) + 1
    return tuple(len(known) + 1 for known in vocabularies)


def _read_adult(path: Path) -> list[Array]:
    from ._csv import read_rows

    parts = []
    with opened(path) as file:
        for rows in read_rows(file, path, _ADULT_COLUMNS, ",", title="|"):
            numbers = np.stack([rows.integers(name) for name in _ADULT_NUMBERS], 1)
            categories = np.stack([np.char.lower(rows.texts(name)) for name in _ADULT_CATEGORIES], 1)
            income = np.char.rstrip(np.char.upper(rows.texts("income")), ".")
            rows.require("income", np.isin(income, ["<=50K", ">50K"]), "<=50K or >50K")
            parts.append((numbers, categories, income == ">50K"))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def adult(folder: PathLike | None = None, download: bool | None = None) -> tuple[Table, Table]:
    """The training and test rows of UCI's Adult census, from `adult.data` and `adult.test`.

    The training rows give the mean and deviation that standardise the 6 numbers, and the categories of the 8 other
    fields. The label is 1 for an income above $50,000.
    """
    parts = [_read_adult(path) for path in Folder(folder, download, "Adult", "adult").fetch(ADULT)]
    numbers, categories, _ = parts[0]
    mean, deviation = numbers.mean(0), numbers.std(0)
    vocabularies = _vocabularies(categories, ["?", ""])

    def table(numbers: Array, categories: Array, labels: Array) -> Table:
        ids = np.empty(categories.shape, np.int64)
        dense = (numbers - mean) / np.where(deviation > 0, deviation, 1)
        return Table(dense.astype(np.float32), ids, labels.astype(np.float32), _encode(categories, vocabularies, ids))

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
    from ._csv import read_rows

    limit, min_count = None if rows is None else integer(rows, "rows"), integer(min_count, "min_count")
    if limit is not None and limit < 1:
        raise HetuValueError(f"rows is {limit}, but must be at least 1")
    found = _find_criteo(path)
    names = ["label", *_CRITEO_NUMBERS, *_CRITEO_CATEGORIES]
    parts, count = [], 0
    with opened(found) as file:
        for batch in read_rows(file, found, names, "," if ".csv" in found.suffixes else "\t"):
            labels = batch.integers("label")
            batch.require("label", np.isin(labels, [0, 1]), "0 or 1")
            counts = np.stack([batch.integers(name, if_empty="0") for name in _CRITEO_NUMBERS], 1)
            hashes = np.stack([batch.hashes(name) for name in _CRITEO_CATEGORIES], 1)
            parts.append((np.log1p(counts.clip(0)).astype(np.float32), hashes, labels.astype(np.float32)))
            count += len(batch)
            if limit is not None and count >= limit:
                break
    dense, sparse, labels = (np.concatenate(column)[:limit] for column in zip(*parts, strict=True))
    del parts
    return Table(dense, sparse, labels, _encode(sparse, _vocabularies(sparse, [-1], min_count), sparse))
