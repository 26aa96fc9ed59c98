"""Tiny data sets in their publishers' formats. Each function fills a folder, and returns it."""

import gzip
import io
import pickle
import struct
import tarfile
from collections import defaultdict

import numpy as np

ADULT_ROWS = [
    "39, State-gov, 70000, Bachelors, 13, Never-married, Adm-clerical, Unmarried, White, Male, 200, 0, 40, Peru, <=50K",
    "50, ?, 80000, Masters, 14, Divorced, ?, Husband, Black, Male, 0, 0, 13, Cuba, >50K",
    "31, Private, 90000, Masters, 14, Divorced, Sales, Wife, White, Female, 100, 0, 50, Cuba, >50K",
]


def write(path, content):
    """Gzipped if the name says so."""
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_fashion_mnist(folder, count=20):
    """Every pixel of an image is 20 times its label."""
    labels = np.arange(count) % 10
    for part in ("train", "t10k"):
        write(folder / f"{part}-images-idx3-ubyte.gz", idx(np.tile(20 * labels[:, None, None], (1, 28, 28))))
        write(folder / f"{part}-labels-idx1-ubyte.gz", idx(labels))
    return folder


def write_adult(folder, copies=1):
    rows = ADULT_ROWS * copies
    write(folder / "adult.data", "\n".join(rows) + "\n\n")
    write(folder / "adult.test", "|1x3 Cross validator\n" + ".\n".join(rows).replace("Peru", "Laos") + ".\n\n")
    return folder


def criteo_line(row):
    counts = [str(row), "", "-2", *["7"] * 10]
    return "\t".join([str(row % 2), *counts, f"{row % 3:08x}", "", *["ffffffff"] * 23, "" if row else "0000e123"])


def write_criteo(folder, count=6):
    write(folder / "train.txt", "".join(criteo_line(row) + "\n" for row in range(count)))
    return folder


def rating_rows(users=3, items=4):
    return [
        (10 * user, user + 7 * item, 1 + item % 5, 99 - item) for user in range(1, users + 1) for item in range(items)
    ]


def rating_lines(separator, **sizes):
    return "".join(separator.join(map(str, row)) + "\r\n" for row in rating_rows(**sizes))


def write_movielens(folder, **sizes):
    write(folder / "ratings.csv", "userId,movieId,rating,timestamp\r\n" + rating_lines(",", **sizes))
    return folder


def write_planetoid(folder, features, labels, edges, labelled, test, protocol=2):
    """`test` lists the last nodes, in the order in which their rows are stored."""
    from scipy.sparse import csr_matrix

    one_hot, others = np.eye(labels.max() + 1, dtype=np.int32)[labels], len(labels) - len(test)
    neighbours = defaultdict(list)
    for node, other in edges:
        neighbours[int(node)].append(int(other))
    parts = {"allx": csr_matrix(features[:others]), "tx": csr_matrix(features[test]), "graph": neighbours}
    for name, part in (parts | {"ally": one_hot[:others], "ty": one_hot[test], "y": one_hot[:labelled]}).items():
        write(folder / f"ind.cora.{name}", pickle.dumps(part, protocol))
    write(folder / "ind.cora.test.index", "".join(f"{node}\n" for node in test))
    return folder


def cifar_archive(batches, subfolder):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, batch in batches.items():
            member, pickled = tarfile.TarInfo(f"{subfolder}/{name}"), pickle.dumps(batch, 2)
            member.size = len(pickled)
            archive.addfile(member, io.BytesIO(pickled))
    return content.getvalue()
