"""A file beyond a limit is refused with an error that names it, in a process that has little memory to spare."""

import json
import resource
import struct
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

import hetu as ht
from helpers import in_new_process, refused
from released_checkpoints import VERSION_2
from test_checkpoints import split_file
from test_damaged_models import checksum

SPARE_BYTES = 128 << 20
MANY = 4_000_000


def header(text, length=None):
    return struct.pack("<Q", length or len(text)) + text


def entry(shape, size=0, name="w", dtype="F32", **others):
    return header(json.dumps({name: {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}, **others}).encode())


def npy(shape, descr="'<f4'", length=None):
    text = f"{{'descr': {descr}, 'fortran_order': True, 'shape': {shape}, }}".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", length or len(text)) + text + bytes(8)


def model(graph):
    """Its header, with no checksum to match, and the graph."""
    metadata = {"format": "hetu-model", "version": "1", "checksum": "0"}
    return entry([graph], graph, "hetu/graph", "U8", __metadata__=metadata)


def index_with_statistics(pieces):
    """Of the released shards, with a tensor that takes its size from the file, in pieces of (begin, size)."""
    name = b"scale.running_mean"
    words = [0, 1, sum(size for _, size in pieces), len(pieces), *(w for piece in pieces for w in (0, 0, 0, *piece))]
    added = struct.pack(f"<Q{len(name)}s{len(words)}Q", len(name), name, *words)
    tensors = {"index": np.frombuffer(load(VERSION_2["job"])["index"].tobytes() + added, np.uint8)}
    return save(tensors, split_file(VERSION_2["job"])[0]["__metadata__"] | {"checksum": checksum(tensors)})


def load_checkpoint(path):
    for name, content in VERSION_2.items():
        if name != "job":
            (shard := path.parent / name.replace("job", path.name)).parent.mkdir(parents=True, exist_ok=True)
            shard.write_bytes(content)
    x = ht.Variable("x")
    ht.Executor([ht.batch_normalization_op(x, ht.Variable("scale"), x)], ctx=ht.cpu(0)).load_checkpoint(path)


def load_npy(path):
    ht.Executor([ht.init.zeros((2,), name="w")], ctx=ht.cpu(0)).load(path.parent)


def with_graph(text):
    tensors = {"hetu/graph": np.frombuffer(text, np.uint8)}
    return save(tensors, {"format": "hetu-model", "version": "1", "checksum": checksum(tensors)})


# The loader, the file's beginning, the count of zeros that follow it, and words of the error.
BEYOND = {
    "long header": (load_checkpoint, lambda: header(b"{", 10**8 + 1), 10**8, "100000000 bytes"),
    "deep header": (load_checkpoint, lambda: header(b'{"w":' + b"[" * MANY), 0, "8 deep"),
    "long shape": (load_checkpoint, lambda: header(b'{"w":{"shape":[' + b"0," * MANY + b"0]}}"), 0, "2000000 values"),
    "many empty entries": (
        load_checkpoint,
        lambda: header(b"{%s}" % b",".join(b'"%d":{}' % i for i in range(2 * 10**6))),
        0,
        "no dtype",
    ),
    "13 axes": (load_checkpoint, lambda: entry([1] * 13, 4), 4, "12 axes"),
    "half an extent": (load_checkpoint, lambda: entry([1.5], 4), 4, "integer"),
    "too many elements": (load_checkpoint, lambda: entry([2**26, 2**27]), 0, "too large"),
    "absent data": (load_checkpoint, lambda: entry([2**40], 2**42), 0, "truncated"),
    "absent piece": (load_checkpoint, lambda: index_with_statistics([(0, 2**32)]), 0, "lacks"),
    "repeated piece": (load_checkpoint, lambda: index_with_statistics([(0, 3), (3, 3)]), 0, "one shard"),
    "long graph": (ht.load_model, lambda: model(10**9 + 1), 10**9 + 1, "1000000000 bytes"),
    "deep graph": (ht.load_model, lambda: with_graph(b'{"records":' + b"[" * MANY), 0, "8 deep"),
    "long record": (
        ht.load_model,
        lambda: with_graph(b'{"records":[{"inputs":[' + b"0," * MANY + b"0]}]}"),
        0,
        "2000000 values",
    ),
    "many empty records": (
        ht.load_model,
        lambda: with_graph(b'{"records":[' + b"{}," * MANY + b"{}]}"),
        0,
        "no operator",
    ),
    "npy long header": (load_npy, lambda: npy((2,), length=2**31), 2**31, "65535 bytes"),
    "npy 13 axes": (load_npy, lambda: npy((1,) * 13), 0, "12 axes"),
    "npy too many elements": (load_npy, lambda: npy((0, 2**62)), 0, "too large"),
    "npy absent data": (load_npy, lambda: npy((2**40,)), 0, "truncated"),
    "npy structured": (load_npy, lambda: npy((2,), "[('xf4', '<i4')]"), 0, "dtype"),
}


def refuse_each(folder):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    for name, (load_file, beginning, zeros, words) in BEYOND.items():
        with (path := Path(folder, "w.npy")).open("wb") as file:
            file.truncate(file.write(beginning()) + zeros)
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES, limits[1]))
        print(name, file=sys.stderr)
        with refused(OSError, words):
            load_file(path)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_each_limit_is_refused_under_a_memory_cap(cpu, tmp_path):
    in_new_process(refuse_each, tmp_path, environment={"OMP_NUM_THREADS": "1"})
