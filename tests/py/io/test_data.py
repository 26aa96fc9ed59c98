"""hetu.data: the publishers' files, as users have them, and downloads from a server on loopback."""

import functools
import gc
import hashlib
import http.server
import os
import pickle
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import data_files as files
import hetu as ht
from data_files import write
from helpers import assert_close, assert_equal, refused
from hetu.data import _images, _text

REAL = Path(__file__).parents[4] / "shared" / "data"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HETU_OFFLINE", "1")
    monkeypatch.setenv("HETU_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(_images, "DEBIAN_FOLDER", tmp_path / "debian")


def assert_same(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        assert_equal(mine, theirs)


def test_adult(tmp_path):
    train, test = ht.data.adult(files.write_adult(tmp_path))
    ages = np.array([39, 50, 31])
    assert_close(train.dense[:, 0], (ages - ages.mean()) / ages.std())
    assert_equal(train.dense[:, 4], [0, 0, 0])
    assert_equal(test.dense, train.dense)
    assert train.labels.tolist() == test.labels.tolist() == [0, 1, 1]
    assert train.field_sizes == (3, 3, 3, 3, 4, 3, 3, 3)
    assert train.sparse[:, 0].tolist() == [2, 0, 1]
    assert (train.sparse[:, -1].tolist(), test.sparse[:, -1].tolist()) == ([24, 23, 23], [22, 23, 23])
    assert train.table_rows == 25


def test_criteo(tmp_path):
    table = ht.data.criteo(files.write_criteo(tmp_path))
    assert_close(table.dense[:, :4], np.log1p([[row, 0, 0, 7] for row in range(6)]))
    assert table.labels.tolist() == [0, 1] * 3
    assert table.sparse[:3, [0, 1, 2, -1]].tolist() == [[1, 4, 6, 52], [2, 4, 6, 51], [3, 4, 6, 51]]
    few = ht.data.criteo(tmp_path / "train.txt", rows=4, min_count=2)
    assert few.sparse[:, 0].tolist() == [1, 0, 0, 1]
    assert few.field_sizes[-1] == 1


def test_movielens_in_every_layout(tmp_path):
    ratings = ht.data.movielens(files.write_movielens(tmp_path / "csv"))
    originals = ratings.user_ids[ratings.users], ratings.item_ids[ratings.items], ratings.ratings, ratings.timestamps
    assert_equal(np.transpose(originals), files.rating_rows())
    assert ratings.users.max() == 2
    write(tmp_path / "a" / "ml-100k" / "u.data", files.rating_lines("\t"))
    reordered = [f"0,{item},{user},{time},{stars}" for user, item, stars, time in files.rating_rows()]
    write(tmp_path / "b" / "ratings.csv.gz", "\n".join([",movie_id,user_id,timestamp,rating", *reordered]))
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", files.rating_lines("::"))
    for folder in (tmp_path / "a", tmp_path / "b", tmp_path):
        assert_same(ht.data.movielens(folder), ratings)


READERS = {
    "adult.test": (files.write_adult, lambda folder: ht.data.adult(folder)[1]),
    "train.txt": (files.write_criteo, ht.data.criteo),
    "ratings.csv": (files.write_movielens, ht.data.movielens),
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "no-last-newline": lambda text: text.rstrip("\n"),
    "gzipped": lambda text: text,
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("name", READERS)
def test_files_as_users_have_them(tmp_path, name, change):
    fill, read = READERS[name]
    clean, text = read(fill(tmp_path)), (tmp_path / name).read_text()
    (tmp_path / name).unlink()
    write(tmp_path / (name + ".gz" * (change == "gzipped")), SAVED_AS[change](text))
    assert_same(read(tmp_path), clean)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("adult.test", b"50, ?", b"fifty, ?", ["line 7", "age", "fifty"]),
        ("adult.test", b"50, ?", b"1.748, ?", ["line 7", "integer"]),
        ("adult.test", b"Sales, ", b"", ["line 10", 14, 15]),
        ("adult.test", b"Sales", b"Sal\xe9s", ["line 10", "UTF-8"]),
        ("adult.test", b"<=50K.", b"maybe", ["line 4", "maybe"]),
        ("train.txt", b"00000002", b"2.0E+08", ["line 7", "C1", "hexadecimal"]),
        ("train.txt", b"1\t3\t", b"2\t3\t", ["line 10", "label"]),
        ("ratings.csv", b"10,8,2", b"10,8.5,2", ["line 7", "movieId", "8.5"]),
        ("ratings.csv", b"10,8,2", b"10,8,", ["line 7", "rating"]),
        ("ratings.csv", b",", b";", ["line 1", "fields"]),
    ],
)
def test_a_wrong_file_gets_its_name_line_and_cause(tmp_path, name, old, new, words):
    fill, read = READERS[name]
    path = fill(tmp_path) / name
    write(path, path.read_text().replace("\n", "\n\n \n").encode().replace(old, new))
    with refused(OSError, name, *words):
        read(tmp_path)


def test_lines_are_counted_across_blocks(tmp_path):
    write(tmp_path / "u.data", "1\t2\t3\t4\n \n" * 1000 + "1\t2\t3\t4\n" * 600_000 + "1\t2\t9\t4\n")
    with refused(OSError, "line 602001", "rating"):
        ht.data.movielens(tmp_path)


@pytest.mark.parametrize("content", [b"", b"\n\n", b"\xff\xfe1\0,\0\n\0", bytes(range(256))], ids=repr)
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_rubbish_is_refused(tmp_path, content, ending):
    (tmp_path / f"ratings.csv{ending}").write_bytes(content)
    with refused(OSError, "ratings.csv"):
        ht.data.movielens(tmp_path)


def test_idx_images(tmp_path):
    for train, _ in (ht.data.fashion_mnist(files.write_fashion_mnist(tmp_path)), ht.data.idx_images(tmp_path)):
        assert (train.images.shape, train.images.dtype) == ((20, 28, 28), np.uint8)
        assert_equal(train.images[:, 3, 5], 20 * train.labels)
    labels = tmp_path / "t10k-labels-idx1-ubyte.gz"
    whole = files.idx(np.zeros(20))
    for content, word in [
        (whole[:-1], 19),
        (b"<html>", "idx"),
        (files.idx(np.zeros(3)), 3),
        (whole[:-1] + b"\x0b", 11),
    ]:
        write(labels, content)
        with refused(OSError, labels.name, word):
            ht.data.fashion_mnist(tmp_path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_cora(tmp_path, rng, protocol):
    features, labels = rng.integers(2, size=(7, 5)).astype(np.float32), np.arange(7) % 3
    edges = [(0, 6), (0, 6), (2, 2), (3, 1), (1, 3)]
    graph = ht.data.cora(files.write_planetoid(tmp_path, features, labels, edges, 2, [5, 6, 4], protocol))
    assert_same(graph, [features, labels, [[0, 1, 3, 6], [6, 3, 1, 0]], [0, 1], [2, 3], [4, 5, 6]])
    np.savez(tmp_path / "cora.npz", **graph._asdict())
    assert_same(ht.data.cora(tmp_path), graph)
    np.savez(tmp_path / "cora.npz", **graph._replace(test_idx=[7])._asdict())
    with refused(OSError, "cora.npz", "test_idx"):
        ht.data.cora(tmp_path)


def test_mnist(tmp_path, rng):
    pairs = [(rng.random((count, 784), np.float32), np.arange(count)) for count in (4, 3, 2)]
    path = write(tmp_path / "mnist.pkl.gz", pickle.dumps(tuple(pairs), 2))
    for read, written in zip(ht.data.mnist(path, onehot=False), pairs, strict=True):
        assert_same(read, written)
    assert_equal(ht.data.mnist(str(path))[2][1], np.eye(10)[:2])


def test_python_2_pickles_load(tmp_path):
    """The publishers' files hold their arrays' bytes as str, which Python 3 cannot write."""

    def array(dtype, shape, data):
        head = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01" + shape
        element = (
            b"cnumpy\ndtype\nU\x02" + dtype + b"K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        )
        return head + element + b"\x89T" + len(data).to_bytes(4, "little") + data + b"tb"

    pair = array(b"f4", b"K\x01M\x10\x03\x86", np.full(784, 0.5, "<f4").tobytes()) + array(b"u1", b"K\x01\x85", b"\x07")
    content = b"\x80\x02" + (pair + b"\x86") * 3 + b"\x87."
    assert_same(ht.data.mnist(write(tmp_path / "mnist.pkl", content), False)[0], [np.full((1, 784), 0.5), [7]])


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_pickled_code_runs(tmp_path):
    with refused(OSError, "mnist.pkl", "mkdir"):
        ht.data.mnist(write(tmp_path / "mnist.pkl", pickle.dumps(MakesFolder(tmp_path / "made"))))
    with refused(OSError, "mnist.pkl"):
        ht.data.mnist(write(tmp_path / "mnist.pkl", pickle.dumps([(np.zeros((1, 784), object), [0])] * 3)))
    np.savez(tmp_path / "cora.npz", **dict.fromkeys(ht.data.Graph._fields, np.array([MakesFolder(tmp_path / "made")])))
    with refused(OSError, "cora.npz"):
        ht.data.cora(tmp_path)
    assert not (tmp_path / "made").exists()


def test_cifar(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = rng.integers(256, size=(12, 3072), dtype=np.uint8)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    batches = {name: {"data": pixels[2 * i : 2 * i + 2], "labels": [i, 9]} for i, name in enumerate(names)}
    write(Path("CIFAR_10/cifar-10-python.tar.gz"), files.cifar_archive(batches, "cifar-10-batches-py"))
    for name, rows in (("train", pixels[:10]), ("test", pixels[10:])):
        write(Path("CIFAR_100/cifar-100-python", name), pickle.dumps({b"data": rows, b"fine_labels": [42] * len(rows)}))
    train_x, train_y, test_x, test_y = ht.data.cifar10()
    assert_same([train_x, test_x, test_y], [pixels[:10], pixels[10:], np.eye(10)[[5, 9]]])
    assert (train_x.dtype, train_y.shape) == (np.float64, (10, 10))
    images = pixels[10:].reshape(2, 3, 32, 32)
    assert_same(ht.data.cifar100(onehot=False)[2:], [images, [42, 42]])
    standard = (images - images.mean((0, 2, 3), keepdims=True)) / images.std((0, 2, 3), keepdims=True)
    assert_close(ht.data.normalize_cifar()[2], standard)
    assert_close(ht.data.tf_normalize_cifar(100)[2], standard.transpose(0, 2, 3, 1))


def test_one_hot():
    assert_equal(ht.data.convert_to_one_hot([2.0, 0]), [[0, 0, 1], [1, 0, 0]])
    with refused(IndexError, -1):
        ht.data.convert_to_one_hot([-1], 3)


def test_augmentation(rng):
    images = rng.integers(1, 256, size=(200, 8, 6, 3), dtype=np.uint8)
    augment = functools.partial(ht.data.data_augmentation, images)
    np.random.seed(0)
    assert_equal(augment("test", crop=True, crop_shape=(4, 6, 3)), images[:, 2:6])
    shifts = augment(crop=True, crop_shape=(8, 14, 3))[:, :, 7, 0]
    assert set((shifts == 0).sum(1)) == {0, 1, 2, 3, 4}
    flipped = augment(flip=True)
    mirrored = (flipped != images).any((1, 2, 3))
    assert 70 < mirrored.sum() < 130
    assert_equal(flipped[mirrored], images[mirrored, :, ::-1])
    assert_close(augment(whiten=True).std((1, 2, 3)), np.ones(200))
    noise = augment(noise=True, noise_mean=2, noise_std=0.5) - images
    assert (noise.mean(), noise.std()) == pytest.approx((2, 0.5), abs=0.02)
    with refused(ValueError, "crop"):
        augment(crop=True)


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (ht.data.adult, "adult.test"),
        (ht.data.cora, "ind.cora.graph"),
        (ht.data.criteo, "train.txt"),
        (ht.data.fashion_mnist, "t10k-labels-idx1-ubyte.gz"),
        (ht.data.movielens, "ml-latest-small.zip"),
        (ht.data.tiny_shakespeare, "input.txt"),
    ],
)
def test_offline_the_error_says_which_files_to_put_where(tmp_path, read, name):
    with refused(OSError, name, tmp_path / "cache"):
        read()
    with refused(OSError, name, tmp_path / "mine"):
        read(tmp_path / "mine")


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves Tiny Shakespeare's reader, from a folder. It yields the file, and the list of requests."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    served = write(tmp_path / "served" / "input.txt", "\ufeffTo be\r\n")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served.parent)) as server:
        checksum = "sha256:" + hashlib.sha256(served.read_bytes()).hexdigest()
        source = _text.SHAKESPEARE._replace(url=f"http://127.0.0.1:{server.server_port}/input.txt", checksum=checksum)
        monkeypatch.setattr(_text, "SHAKESPEARE", source)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HETU_OFFLINE")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield served, requests
        server.shutdown()


def test_a_download_happens_once_and_shows_its_progress(tmp_path, publisher, capsys):
    assert ht.data.tiny_shakespeare() == ht.data.tiny_shakespeare() == "To be\n"
    assert "100%" in capsys.readouterr().err
    with refused(OSError, "download=True"):
        ht.data.tiny_shakespeare(tmp_path / "mine")
    assert publisher[1] == ["/input.txt"]
    assert ht.data.tiny_shakespeare(tmp_path / "mine", download=True) == (tmp_path / "mine/input.txt").read_text()[1:]


def test_offline_is_blamed_only_for_a_download_that_was_due(tmp_path):
    with refused(OSError, "HETU_OFFLINE"):
        ht.data.adult()
    with refused(OSError, "download=True", tmp_path / "mine"):
        ht.data.adult(tmp_path / "mine")


# Pooch leaves the socket of a refused request to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_failed_download_leaves_nothing(tmp_path, publisher, monkeypatch):
    target = tmp_path / "cache" / "tinyshakespeare"
    write(publisher[0], "Not to be")
    with refused(OSError, "SHA256", "input.txt", target):
        ht.data.tiny_shakespeare()
    publisher[0].unlink()
    with refused(OSError, 404, "input.txt", target):
        ht.data.tiny_shakespeare()
    monkeypatch.setitem(sys.modules, "pooch", None)
    with refused(OSError, "pip install pooch", target):
        ht.data.tiny_shakespeare()
    assert list(target.iterdir()) == []
    gc.collect()


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real data sets in ../shared/data")
def test_the_real_data_sets():
    train, test = ht.data.adult(REAL)
    assert (len(train.labels), train.labels.sum(), len(test.labels), test.labels.sum()) == (32561, 7841, 16281, 3846)
    assert ht.data.criteo(REAL).labels.sum() == 21
    ratings = ht.data.movielens(REAL)
    assert (len(ratings.users), len(ratings.user_ids), len(ratings.item_ids)) == (100836, 610, 9724)
    assert ht.data.cora(REAL).edge_index.shape == (2, 10556)
    assert len(ht.data.tiny_shakespeare(REAL)) == 1115394
