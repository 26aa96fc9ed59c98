"""Small Parquet files whose rows are numbered, and executors that read them."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import hetu as ht


def write(path, columns, group_rows=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path, row_group_size=group_rows)
    return path


def write_numbered(folder, sizes, group_rows=7, first=0):
    """A file for each size. A row's other columns follow from its number, and its strings grow with it."""
    for size in sizes:
        rows = range(first, first + size)
        columns = {"row": rows, "bag": [[row] * (row % 4) for row in rows], "word": ["w" * row for row in rows]}
        write(folder / f"part-{first}.parquet", columns, group_rows)
        first += size
    return folder


def numbered(files, batch_size, **options):
    return ht.data.ParquetLoader(files, ["row", "bag", "word"], batch_size, **{"window_rows": 12} | options)


def reading(loader, trains=True, **options):
    """An executor that fetches the rows' numbers and their strings first, and sums their bags."""
    nodes = ht.parquet_op(loader)
    loss = ht.embedding_bag_op(ht.init.random_normal((200, 2), name="table"), *nodes["bag"]).sum()
    last = ht.optim.SGDOptimizer(0.1).minimize(loss * ht.init.ones((1,), name="w") * 1e-3) if trains else loss
    return ht.Executor([nodes["row"], nodes["word"], last], **options)


def take(executor, count=None):
    """The rows of some batches, by default of an epoch's worth."""
    return [executor.run()[0].asnumpy().tolist() for _ in range(executor.batch_num if count is None else count)]


def joined(batches):
    return [row for batch in batches for row in batch]


def strings_of(array):
    assert array.dtype == np.uint8
    return [bytes(row).rstrip(b"\0") for row in array]
