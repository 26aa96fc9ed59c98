"""What a ParquetLoader makes of files, columns and nulls."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import hetu as ht
from helpers import assert_close, assert_equal, in_new_process, refused, run
from hetu.data import ParquetLoader
from parquet_files import joined, numbered, reading, strings_of, take, write, write_numbered

WORDS = ["", "a", "żółć", "sixteen bytes...", "seventeen bytes.."]
BYTES = [word.encode() for word in WORDS]
# The stored type, some values, the dtype of a batch, and what a null becomes.
TYPES = [
    (pa.bool_(), [True, False], bool, False),
    (pa.int8(), [-128, 5], np.int32, -1),
    (pa.uint8(), [255, 0], np.int32, -1),
    (pa.uint16(), [65535], np.int32, -1),
    (pa.int32(), [-(2**31), 7], np.int32, -1),
    (pa.uint32(), [2**32 - 1, 1], np.int64, -1),
    (pa.int64(), [2**63 - 1, -3], np.int64, -1),
    (pa.uint64(), [2**64 - 2, 2**63, 4], np.int64, -1),
    (pa.float32(), [0.5, -np.inf], np.float32, 0),
    (pa.float64(), [0.25, 3e8], np.float32, 0),
    (pa.string(), WORDS, np.uint8, b""),
    (pa.large_string(), WORDS, np.uint8, b""),
    (pa.dictionary(pa.int32(), pa.string()), WORDS, np.uint8, b""),
    (pa.binary(), [*BYTES, b"\xff\x00\xfe"], np.uint8, b""),
    (pa.binary(2), [b"ab", b"\xff\xfe"], np.uint8, b""),
]


def plain(array):
    return strings_of(array) if array.dtype == np.uint8 else array.tolist()


def lists_of(bag):
    assert bag.offsets.dtype == np.int64 and bag.offsets[0] == 0
    return [plain(items) for items in np.split(bag.ids, bag.offsets[1:])]


def as_fed(value):
    if isinstance(value, str):
        return value.encode()
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value


def only_batch(files, columns, **options):
    (batch,) = ParquetLoader(files, columns, 1000, **options)
    return batch


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("kind", "values", "dtype", "null"), TYPES, ids=[str(row[0]) for row in TYPES])
def test_columns_hold_what_pyarrow_reads(kind, values, dtype, null, shuffle, tmp_path, rng):
    def draw(count, nulls):
        return [[*values, None][place] for place in rng.integers(len(values) + nulls, size=count)]

    for part, nulls in enumerate([True, False, True]):
        lists = [None if nulls and rng.random() < 0.2 else draw(rng.integers(4), nulls) for _ in range(30)]
        columns = {"one": pa.array(draw(30, nulls), kind), "many": pa.array(lists, pa.list_(kind))}
        write(tmp_path / f"{part}.parquet", {"row": range(30 * part, 30 * part + 30), **columns}, 8)
    stored, seen = parquet.read_table(tmp_path).to_pylist(), []
    for batch in ParquetLoader(tmp_path, ["row", "one", "many"], 7, shuffle=shuffle, window_rows=20):
        rows = [stored[row] for row in batch["row"]]
        assert batch["one"].dtype == batch["many"].ids.dtype == dtype
        assert plain(batch["one"]) == [null if row["one"] is None else as_fed(row["one"]) for row in rows]
        assert lists_of(batch["many"]) == [
            [null if item is None else as_fed(item) for item in row["many"] or []] for row in rows
        ]
        seen += batch["row"].tolist()
    assert sorted(seen) == list(range(90))
    assert (seen == sorted(seen)) != shuffle


def test_dtypes_read_ids_that_pandas_wrote_as_floats_exactly(tmp_path):
    write(tmp_path / "0", {"id": [2.0**24 + 1, None], "ids": [[3.0, None], None], "price": [1, 2]})
    write(tmp_path / "1", {"id": pa.array([7], pa.int32()), "ids": [[2**60]], "price": [0.5]})
    with refused(TypeError, "dtypes"):
        ParquetLoader(tmp_path, ["id"], 1)
    batch = only_batch(tmp_path, ["id", "ids", "price"], dtypes={"id": "int64", "ids": np.int64, "price": "float32"})
    assert (plain(batch["id"]), plain(batch["price"])) == ([2**24 + 1, -1, 7], [1, 2, 0.5])
    assert lists_of(batch["ids"]) == [[3, -1], [], [2**60]]
    for number, value in enumerate([0.5, 2.0**53, np.nan]):
        with refused(ValueError, f"bad{number}"):
            only_batch(write(tmp_path / f"bad{number}", {"id": [1.0, value]}), ["id"], dtypes={"id": "int64"})
    for column, dtype in ("name", "int64"), ("id", "int8"), ("absent", "int64"):
        with pytest.raises(ht.HetuError, match=column):
            ParquetLoader(write(tmp_path / "2", {"id": [1], "name": ["a"]}), ["id", "name"], 1, dtypes={column: dtype})


def test_a_glob_leaves_out_unfinished_folders_unless_it_names_them(tmp_path):
    (tmp_path / "_temporary").mkdir()
    write(tmp_path / "a.parquet", {"row": [1]})
    write(tmp_path / "_temporary" / "b.parquet", {"row": [2]})
    assert plain(only_batch(tmp_path / "**/*.parquet", ["row"])["row"]) == [1]
    assert plain(only_batch(tmp_path / "_temporary/*", ["row"])["row"]) == [2]


def test_nulls_take_the_given_values(tmp_path):
    columns = {"f": [None, 1.0], "i": [None, 1], "u": pa.array([None, 1], pa.uint64()), "b": [None, False]}
    columns |= {"s": [None, "x"], "bag": [None, [None, 2]], "none": [None, None]}
    nulls = {"f": 0.5, "i": 9, "u": 2**64 - 5, "b": True, "s": "a string that needs 32", "bag": 7, "none": "?"}
    batch = only_batch(path := write(tmp_path / "a", columns), list(columns), nulls=nulls)
    assert lists_of(batch.pop("bag")) == [[7], [7, 2]]
    expected = [[0.5, 1], [9, 1], [-5, 1], [True, False], [b"a string that needs 32", b"x"], [b"?", b"?"]]
    assert [plain(array) for array in batch.values()] == expected
    for name, value in [("i", 0.5), ("i", 2**63), ("f", "x"), ("s", 1), ("absent", 0)]:
        with refused(ValueError, name):
            ParquetLoader(path, list(columns), 1, nulls={name: value})


def test_stacked_columns(tmp_path):
    columns = {"i": [1, None], "j": pa.array([3, 4], pa.int8()), "f": [None, 0.5], "s": ["a", None], "t": WORDS[3:]}
    path = write(tmp_path / "a", columns | {"bag": [[1], []]})
    batch = only_batch(path, {"ids": ["i", "j"], "dense": ["f", "i"], "one": ["f"], "words": ["s", "t"], "x": "j"})
    assert (batch["ids"].dtype, batch["ids"].tolist()) == (np.int64, [[1, 3], [-1, 4]])
    assert (batch["dense"].dtype, batch["dense"].tolist()) == (np.float32, [[0, 1], [0.5, -1]])
    assert (batch["one"].shape, batch["x"].shape, batch["words"].shape) == ((2, 1), (2,), (2, 2, 32))
    assert [strings_of(row) for row in batch["words"]] == [[b"a", BYTES[3]], [b"", BYTES[4]]]
    for other in ("s", "bag"):
        with refused(TypeError, "stack", other):
            ParquetLoader(path, {"x": ["i", other]}, 1)


def test_strings_widen_and_never_narrow(tmp_path):
    path = write(tmp_path / "a", {"s": ["x" * length for length in (0, 16, 17, 1, 4096, 2, 4097)]}, 1)
    batches = iter(ParquetLoader(path, ["s"], 1, window_rows=1))
    assert [next(batches)["s"].shape[1] for _ in range(6)] == [16, 16, 32, 32, 4096, 4096]
    with refused(ValueError, str(path), '"s"', "4097"):
        next(batches)


def test_harmless_differences_between_files(tmp_path):
    write(tmp_path / "0", {"s": [None], "bag": [None], "x": [None]})
    write(tmp_path / "1", {"s": ["a"], "bag": [[]], "x": [None], "other": [{"a": 1}]})
    write(tmp_path / "2", {"x": [None], "bag": [[1]], "s": pa.array(["b"]).dictionary_encode()})
    write(tmp_path / "3", {"s": pa.array([], pa.float64())})
    write(tmp_path / "4", {"s": [b"c"], "bag": pa.array([[2, 3]], pa.list_(pa.int64(), 2)), "x": [None]})
    last = pa.table({"s": ["d"], "bag": pa.array([[4]], pa.large_list(pa.int64())), "x": [None]})
    with parquet.ParquetWriter(tmp_path / "5", last.schema) as writer:
        for table in (last[:0], last, last[:0]):
            writer.write_table(table)
    batch = only_batch(tmp_path, ["s", "bag", "x"])
    assert plain(batch["s"]) == [b"", b"a", b"b", b"c", b"d"]
    assert lists_of(batch["bag"]) == [[], [], [1], [2, 3], [4]]
    assert plain(batch["x"]) == [0] * 5


def test_files_folders_globs_and_lists(tmp_path):
    folder = tmp_path / "set [1]"
    paths = [write(folder / f"day={day}" / "part.parquet", {"x": [day]}) for day in (2, 9, 10)]
    for marker in ("_SUCCESS", "day=2/.part.parquet.crc", "day=2/part.crc", "_temporary/part.parquet"):
        (folder / marker).parent.mkdir(exist_ok=True)
        (folder / marker).touch()
    for files, days in [
        (folder, [2, 9, 10]),
        (str(paths[1]), [9]),
        (tmp_path / "*" / "day=?" / "*", [2, 9]),
        ([paths[2], folder / "day=2"], [10, 2]),
    ]:
        assert only_batch(files, ["x"])["x"].tolist() == days
    (tmp_path / "void").mkdir()
    for name in ("absent", "void", "*.parquet"):
        with refused(OSError, "no Parquet file", name):
            ParquetLoader([folder, tmp_path / name], ["x"], 1)
    with refused(ValueError, "no rows", "rowless"):
        ParquetLoader(write(tmp_path / "rowless", {"x": pa.array([], pa.int8())}), ["x"], 1)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"prise": [1]}, ["no column", "prise"]),
        ({"price": [1.0]}, ["double", "int64", "first"]),
        ({"price": ["1"]}, ["string", "first"]),
        ({"price": [[1]]}, ["list", "first"]),
        ({"price": [[[1]]]}, ["can be fed"]),
        ({"price": [{"a": 1}]}, ["struct", "can be fed"]),
        ({"price": pa.array([1], pa.timestamp("ms"))}, ["timestamp", "can be fed"]),
        (pa.table([[1], [2]], names=["price", "price"]), ["2 columns"]),
    ],
)
def test_a_wrong_column_is_named_at_once(columns, words, tmp_path):
    paths = [write(tmp_path / "first", {"price": [1]}), write(tmp_path / "second", columns)]
    with refused(ValueError, str(paths[1]), "price", *words):
        ParquetLoader(paths, ["price"], 1)


def test_a_damaged_file_is_named(tmp_path, rng):
    path = write_numbered(tmp_path, [20]) / "part-0.parquet"
    good = path.read_bytes()
    for content in (b"", b"row\n1\n2\n3\n", good[:-1], good[-20:], bytes(len(good) - 8) + good[-8:]):
        path.write_bytes(content)
        with refused(OSError, str(path)):
            numbered(tmp_path, 4)
    for _ in range(100):
        content = bytearray(good)
        content[rng.integers(len(good))] = rng.integers(256)
        path.write_bytes(content)
        try:
            list(numbered(tmp_path, 4))
        except ht.HetuError as error:
            assert str(path) in str(error)


def test_a_window_of_many_files_keeps_few_open(tmp_path, monkeypatch):
    loader, opened, counts = numbered(write_numbered(tmp_path, [1] * 60), 60, window_rows=60), [], []

    def counted(path, original=pa.OSFile):
        opened.append(original(path))
        counts.append(sum(not file.closed for file in opened))
        return opened[-1]

    monkeypatch.setattr(pa, "OSFile", counted)
    assert [batch["row"].tolist() for batch in loader] == [list(range(60))]
    assert max(counts) < 20 and all(file.closed for file in opened)


def test_a_file_that_changes_in_use_is_named(tmp_path, ctx):
    executor = reading(numbered(write_numbered(tmp_path, [20]), 4), ctx=ctx)
    write_numbered(tmp_path, [21])
    with refused(OSError, "part-0.parquet", "changed"):
        executor.run()
    write_numbered(tmp_path, [20])
    assert take(executor, 1) == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"files": []},
        {"files": 3},
        {"columns": "row"},
        {"columns": []},
        {"columns": {"x": []}},
        {"batch_size": 0},
        {"window_rows": 0},
        {"nulls": 0},
        {"seed": "a"},
    ],
    ids=str,
)
def test_bad_arguments(arguments, tmp_path):
    with refused(ValueError):
        ParquetLoader(**{"files": write_numbered(tmp_path, [3]), "columns": ["row"], "batch_size": 1} | arguments)


def test_the_order_follows_from_the_seed_and_the_epoch_alone(tmp_path, ctx):
    def epochs(batch_size, seed, own=None):
        executor = reading(numbered(tmp_path, batch_size, shuffle=True, seed=own), False, ctx=ctx, seed=seed)
        return joined(take(executor)), joined(take(executor))

    write_numbered(tmp_path, [30, 1, 29])
    first, second = epochs(4, seed=1)
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second and first != epochs(4, seed=2)[0]
    assert (first, second) == epochs(25, seed=1) == epochs(7, seed=2, own=1)
    loader = numbered(tmp_path, 9, shuffle=True, seed=1)
    assert [joined(batch["row"] for batch in loader) for _ in range(2)] == [first, second]
    assert len(loader) == 7


@pytest.mark.parametrize(
    ("trains", "size", "drop_last", "sizes"),
    [
        (True, 4, None, [4, 4]),
        (False, 4, None, [4, 4, 2]),
        (True, 4, False, [4, 4, 2]),
        (False, 4, True, [4, 4]),
        (True, 64, None, [10]),
    ],
)
def test_the_short_last_batch(trains, size, drop_last, sizes, tmp_path, ctx):
    executor = reading(numbered(write_numbered(tmp_path, [10]), size, drop_last=drop_last), trains, ctx=ctx)
    for _ in range(2):
        assert [len(batch) for batch in take(executor)] == sizes


def test_bags_feed_an_embedding_in_each_group(tmp_path, ctx, rng):
    loaders = {"a": numbered(write_numbered(tmp_path / "a", [40]), 8, shuffle=True)}
    loaders["b"] = numbered(write_numbered(tmp_path / "b", [5], first=40), 1)
    nodes, table = ht.parquet_op(loaders), rng.normal(size=(45, 3))
    fetches = [nodes["row"], ht.embedding_bag_op(ht.Variable("table", value=table), *nodes["bag"])]
    executor = ht.Executor({"a": fetches, "b": fetches}, ctx=ctx)
    assert_equal(executor.evaluate(nodes["bag"].offsets, name="b"), [0])
    for name in "ab" * 5:
        rows, sums = run(executor, name=name)
        assert ((rows >= 40) == (name == "b")).all()
        assert_close(sums, table[rows] * (rows % 4)[:, None])
    with refused(ValueError, "parquet_op", "cannot be fed"):
        run(executor, {nodes["row"]: [1]}, "a")
    with refused(ValueError, "parquet_op", '"c"'):
        ht.Executor({"c": fetches}, ctx=ctx)
    with refused(ValueError, '"c"', "same outputs"):
        ht.parquet_op(loaders | {"c": ParquetLoader(tmp_path, ["row"], 1)})
    with refused(AttributeError, "batch_size"):
        loaders["a"].batch_size = 2


def message_without_pyarrow():
    for name in [name for name in sys.modules if name.partition(".")[0] == "pyarrow"]:
        sys.modules[name] = None
    with pytest.raises(ImportError) as caught:
        ht.parquet_op(ht.data.ParquetLoader("files", ["x"], 1))
    return str(caught.value)


def test_pyarrow_is_needed_only_to_make_a_loader():
    assert "pip install pyarrow" in in_new_process(message_without_pyarrow)
