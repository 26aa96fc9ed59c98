"""A ParquetLoader seeks to where a checkpoint left it."""

import numpy as np
import pytest
from pyarrow import parquet

import hetu as ht
from helpers import assert_equal, assert_same_state, refused, run
from hetu.runtime._bookmarks import Bookmark, decode_bookmarks
from hetu.runtime._dealing import RowReader
from hetu.runtime._row_marks import RowMark
from parquet_files import joined, numbered, reading, take, write, write_numbered

# As version 1 wrote it, for the second of two replicas after three batches of four shuffled rows.
STORED = bytes.fromhex(
    "7365656b61626c650100000000000000030000000000000000000000000000003c00000000000000abc5e50600000000"
    "bfe178d80000000002000000000000000c00000000000000000000000000000001000000000000000100000000000000"
    "00000000000000003c000000000000004000000000000000"
)


@pytest.fixture
def data(tmp_path):
    return write_numbered(tmp_path / "data", [30, 1, 29])


def resumed(saved, fresh, tmp_path):
    saved.save_checkpoint(tmp_path / "saved")
    fresh.load_checkpoint(tmp_path / "saved")
    return fresh


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("steps", [0, 3, 7, 8, 17])
def test_training_goes_on_bit_for_bit(steps, shuffle, data, tmp_path, cpu):
    first, second = (reading(numbered(data, 8, shuffle=shuffle), ctx=ht.cpu(0), seed=seed) for seed in (1, 2))
    take(first, steps)
    take(second, 2)
    resumed(first, second, tmp_path)
    for _ in range(10):
        for own, other in zip(run(first)[:2], run(second)[:2], strict=True):
            assert_equal(own, other)
    assert_same_state(second.state_dict(), first.state_dict())


def test_another_batch_size_gets_the_unseen_rows(data, tmp_path, ctx):
    def executor(size, drop_last=False):
        return reading(numbered(data, size, shuffle=True, seed=0, drop_last=drop_last), ctx=ctx)

    orders, first = take(executor(60), 2), executor(8)
    assert joined(take(first, 3) + take(resumed(first, executor(5), tmp_path), 8)) == orders[0]
    take(first := executor(8, drop_last=True))
    assert joined(take(resumed(first, executor(2), tmp_path))) == orders[1]


def test_resuming_reads_no_earlier_row_group(data, tmp_path, ctx):
    take(first := reading(numbered(data, 5), ctx=ctx), 3)
    path = data / "part-0.parquet"
    start = parquet.read_metadata(path).row_group(2).column(0).dictionary_page_offset
    path.write_bytes(b"PAR1".ljust(start, b"\xff") + path.read_bytes()[start:])
    second = resumed(first, reading(numbered(data, 5), ctx=ctx), tmp_path)
    assert joined(take(second, 9)) == list(range(15, 60))
    for _ in range(3):
        with refused(OSError, str(path)):
            second.run()
        second.skip_batch()
    assert take(second, 1) == [[15, 16, 17, 18, 19]]


@pytest.mark.parametrize(
    ("trains", "steps", "sizes", "options", "row"),
    [
        (True, 3, [30, 1, 29, 10], {}, 15),
        (True, 12, [30, 1, 29, 10], {}, 60),
        (True, 12, [30, 1, 29], {}, 0),
        (True, 3, [20, 40], {}, 15),
        (True, 3, [30, 1], {}, 0),
        (True, 3, [29, 2, 29, 10], {}, 0),
        (True, 3, [30, 1, 29], {"shuffle": True}, None),
        (False, 3, [30, 1, 29], {}, 15),
        (False, 3, [20, 40], {}, 0),
        (False, 3, [30, 1, 29, 10], {}, 0),
    ],
)
def test_changed_files(trains, steps, sizes, options, row, data, tmp_path, ctx):
    take(first := reading(numbered(data, 5), trains, ctx=ctx), steps)
    other = write_numbered(tmp_path / "moved", sizes)
    second = resumed(first, reading(numbered(other, 5, **options), trains, ctx=ctx), tmp_path)
    rows = joined(take(second, (sum(sizes) - (row or 0)) // 5))
    assert sorted(rows) == list(range(row or 0, sum(sizes) // 5 * 5))


@pytest.mark.parametrize("change", [{"seed": 1}, {"window_rows": 30}, {"files": [30, 1, 29, 5]}], ids=str)
def test_another_shuffle_starts_the_next_epoch(change, data, tmp_path, ctx):
    options = {"shuffle": True, "seed": 0}
    take(first := reading(numbered(data, 5, **options), ctx=ctx), 3)
    options |= change
    other = write_numbered(tmp_path / "other", options.pop("files", [30, 1, 29]))
    fresh = reading(numbered(other, 5, **options), ctx=ctx)
    _, expected = take(fresh), take(fresh)
    assert take(resumed(first, fresh, tmp_path)) == expected


def test_beside_an_iterable_and_past_skipped_batches(tmp_path, ctx):
    loader = ht.data.ParquetLoader(write(tmp_path / "data", {"x": range(6)}), ["x"], 2)

    def executor():
        return ht.Executor([ht.parquet_op(loader)["x"], ht.iterable_op([[0], [1], [2], [3], [4]])], ctx=ctx)

    run(first := executor())
    for _ in range(7):
        first.skip_batch()
    for each in (resumed(first, executor(), tmp_path), first):
        assert [value.tolist() for value in run(each)] == [[4, 5], [3]]


def rows_and_marks(loader, mark, replica, replicas):
    """One replica's batches up to the end of the epoch."""
    batches = []
    for _, parts, after in RowReader(loader, True, 0, replica, replicas).items(mark, mark.number if mark else 0):
        batches.append((parts[0].tolist(), decode_bookmarks(after().encode())[0]))
        if after().ended:
            return batches


@pytest.mark.parametrize("seed", range(12))
def test_each_row_is_seen_once_however_often_the_job_is_resized(seed, data):
    rng, mark, seen = np.random.default_rng(seed), None, []
    while mark is None or not mark.ended:
        size, replicas = int(rng.integers(1, 6)), int(rng.integers(1, 6))
        loader = numbered(data, size, shuffle=seed % 2, drop_last=False)
        jobs = [rows_and_marks(loader, mark, replica, replicas) for replica in range(replicas)]
        assert len({len(job) for job in jobs}) == 1
        if size > 1 and len(seen) + replicas <= 60:
            assert all(0 < len(rows) <= size for job in jobs for rows, _ in job)
        steps = min(int(rng.integers(1, 4)), len(jobs[0]))
        seen += joined(rows for job in jobs for rows, _ in job[:steps])
        mark = jobs[0][steps - 1][1]
        for replica, job in enumerate(jobs if not mark.ended else []):
            again = rows_and_marks(loader, mark, replica, replicas)
            assert [rows for rows, _ in again] == [rows for rows, _ in job[steps:]]
    assert sorted(seen) == list(range(60))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_replica_decodes_little_more_than_its_shard(shuffle, tmp_path, monkeypatch):
    loader, read = numbered(write_numbered(tmp_path, [100, 100], 5), 10, shuffle=shuffle), []
    original = parquet.ParquetFile.read_row_groups

    def counted(*arguments, **options):
        table = original(*arguments, **options)
        read.append(len(table) * table.num_columns)
        return table

    monkeypatch.setattr(parquet.ParquetFile, "read_row_groups", counted)
    rows_and_marks(loader, None, 2, 4)
    assert 50 <= sum(read) / 3 < 50 + 2 * 15


def test_a_stored_bookmark_keeps_its_meaning(data):
    (mark,) = decode_bookmarks(STORED)
    assert mark == RowMark(3, 0, 60, 115721643, 3631800767, 2, 12, 0, ((0, 60),), (64,))
    assert mark.encode() == STORED
    assert mark.unseen() == ((12, 30), (42, 60))
    assert rows_and_marks(numbered(data, 4, shuffle=True), mark, 1, 2)[0][0] == [51, 48, 11, 25]
    assert decode_bookmarks(Bookmark().encode() + STORED + STORED) == [Bookmark(), mark, mark]
    with refused(OSError, "version 2", "Upgrade"):
        decode_bookmarks(STORED[:8] + b"\2" + STORED[9:])


def test_damaged_bookmarks_are_refused_or_harmless(data, rng):
    loader, outcomes = numbered(data, 4, shuffle=True), set()
    for _ in range(400):
        words = np.frombuffer(STORED, "<i8").copy()
        words[rng.integers(1, len(words), 2)] = rng.choice([-(2**63), -1, 0, 1, 2, 3, 59, 61, 2**52, 2**63 - 1], 2)
        content = words.tobytes()[: rng.integers(8, 4 * len(STORED))]
        try:
            (mark,) = decode_bookmarks(content)
        except ht.errors.HetuOSError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        rows = joined(rows for rows, _ in rows_and_marks(loader, mark, 0, 1))
        assert len(set(rows)) == len(rows)
    assert outcomes == {"refused", "read"}
