"""The Python examples, as a user runs them, on tiny files."""

import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def assert_learnt(result, held_out):
    assert result.returncode == 0, result.stderr
    assert "images a second" in result.stdout
    assert float(re.search(rf"Held-out accuracy: ([\d.]+)% of {held_out} images", result.stdout)[1]) >= 90


def assert_refused(result, *words):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    for word in words:
        assert str(word) in result.stderr


def stripes(rng, count):
    """Noisy images, sorted by class, in which the place of a bright stripe tells the class."""
    labels = np.sort(np.arange(count) % 10).astype(np.uint8)
    images = rng.integers(32, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 2 * labels + 4] = 255
    return images, labels


def idx(array):
    return gzip.compress(struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


@pytest.fixture
def idx_folder(tmp_path, rng):
    for part, count in (("train", 260), ("t10k", 270)):  # Both end in a short batch.
        images, labels = stripes(rng, count)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(idx(images))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(idx(labels))
    return tmp_path


def test_mnist_learns_from_a_file_sorted_by_class(tmp_path, rng):
    images, labels = stripes(rng, 350)
    path = tmp_path / "digits.csv.gz"
    np.savetxt(path, np.column_stack([images.reshape(350, -1), labels]), "%d", ",")
    assert_learnt(run_example("mnist.py", "--data", path, "--epochs", 5), held_out=70)


def test_fashion_mnist_learns(idx_folder):
    assert_learnt(run_example("fashion_mnist.py", "--data", idx_folder, "--epochs", 5), held_out=270)


@pytest.mark.parametrize(
    "content", [None, "not numbers\n", "1,2,3\n" * 9, ("0," * 784 + "10\n") * 9], ids=["absent", "text", "narrow", "10"]
)
def test_mnist_refuses_a_bad_file(tmp_path, content):
    path = tmp_path / "digits.csv"
    if content is not None:
        path.write_text(content)
    assert_refused(run_example("mnist.py", "--data", path), path)


def test_fashion_mnist_says_where_to_get_absent_files(tmp_path):
    assert_refused(run_example("fashion_mnist.py", "--data", tmp_path), tmp_path, "dataset-fashion-mnist")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"not gzip", id="text"),
        pytest.param(idx(np.zeros(270, np.uint8))[:-9], id="truncated"),
        pytest.param(idx(np.zeros((270, 2), np.uint8)), id="rank"),
        pytest.param(idx(np.zeros(5, np.uint8)), id="count"),
        pytest.param(idx(np.full(270, 10, np.uint8)), id="class"),
    ],
)
def test_fashion_mnist_refuses_bad_labels(idx_folder, content):
    (idx_folder / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    assert_refused(run_example("fashion_mnist.py", "--data", idx_folder), idx_folder, "t10k")


def test_epochs_must_be_positive():
    assert_refused(run_example("mnist.py", "--epochs", 0), "--epochs", "at least 1")
