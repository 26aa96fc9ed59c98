"""Damaged, foreign and hostile ONNX files get a quick, clear error."""

import contextlib
import os
import pickle

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, refused
from onnx_helpers import in_hetu, onnx, parse

WEIGHT = np.arange(16, dtype=np.float32)


@pytest.fixture
def model():
    return parse("(float[16] x) => (float[16] y) { y = Add(x, w) }", w=WEIGHT)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "a.onnx"


def load(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return ht.onnx.onnx2hetu.load_onnx(path)


def point_outside(model, **entries):
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_truncated_file(model, path):
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        with refused(OSError, "a.onnx", "truncated"):
            load(path, whole[:length])


@pytest.mark.parametrize("content", [b"\x93NUMPY\x01\x00", b'{"graph": 1}', pickle.dumps([1]), bytes(100)])
def test_foreign_file(content, path):
    with refused(OSError, "another format"):
        load(path, content)


def test_what_is_no_file(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    for place in (path, path.parent, pipe):
        with refused(OSError, place.name):
            ht.onnx.load_onnx(place)
    with path.open("wb") as file:
        file.truncate(2**31)
    with refused(OSError, "larger than"):
        ht.onnx.load_onnx(path)
    for call in (ht.onnx.load_onnx, lambda: ht.onnx.from_onnx("a.onnx")):
        with refused(TypeError):
            call()


def test_any_corrupt_byte_gives_a_model_or_an_error(path, cpu, rng):
    whole = parse(
        """(float[N, 1, 4, 4] x) => (float[N, 2] y) <int64[2] flat = {0, -1}> {
          c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
          p = MaxPool<kernel_shape = [2, 2]>(c)
          r = Reshape(p, flat)
          y = Softmax<axis = 1>(r) }""",
        w=np.ones((2, 1, 1, 1), np.float32),
    ).SerializeToString()
    loaded = 0
    for place in range(len(whole)):
        for byte in (0, 255, whole[place] ^ 1, rng.integers(256)):
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            with contextlib.suppress(ht.HetuError):
                model = ht.onnx.import_model(path)
                feeds = dict.fromkeys(model.inputs.values(), np.ones((1, 1, 4, 4)))
                ht.Executor(list(model.outputs.values()), ctx=cpu).run(feed_dict=feeds)
                loaded += 1
    assert 0 < loaded < 2 * len(whole)


def test_newer_versions(model, path):
    model.opset_import[0].version = 99
    with refused(ValueError, "opset is 99"):
        load(path, model)
    model.ir_version = 77
    with refused(OSError, "IR version is 77"):
        load(path, model)


FUNCTION = '<domain: "my", opset_import: ["": 19, "my": 1]> '


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{ a = Add(x, y) y = Neg(a) }", "cycle"),
        ("{ y = Neg(y) }", "cycle"),
        ("{ y = Neg(z) }", "'z'"),
        ("{ y = Neg(x) y = Abs(x) }", "twice"),
        ("{ y = Add(x) }", "1 inputs"),
        ("{ i = Cast<to = 7>(x) y = Add(x, i) }", "int64"),
        ('{ y = Softmax<axis = "last">(x) }', "axis"),
        ("{ y = MaxPool<kernel_shape = [2], strides = [0]>(x) }", "strides"),
        ("{ y = my.F(x) }" + FUNCTION + "F (a) => (b) { b = my.F(a) }", "calls itself"),
        (
            "{ y = my.F0(x) }"
            + "".join(f"{FUNCTION} F{i} (a) => (c) {{ b = my.F{i + 1}(a) c = my.F{i + 1}(b) }}" for i in range(25)),
            "more than 1000000 nodes",
        ),
        (
            "{ y = my.F0(x) }" + "".join(f"{FUNCTION} F{i} (a) => (b) {{ b = my.F{i + 1}(a) }}" for i in range(500)),
            "deep",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_graph(body, words):
    with refused(ValueError, words):
        ht.onnx.from_onnx(parse(f"(float[N] x) => (float[N] y) {body}"))


@pytest.mark.parametrize("dims", [[17], [15], [-4, -4], [-1], [2**40], [2**62, 2**62], [1] * 100])
def test_tensor_whose_shape_is_not_its_data(dims, model, path):
    model.graph.initializer[0].dims[:] = dims
    with refused(OSError, "'w'"):
        load(path, model)
    path.with_name("data").write_bytes(WEIGHT.tobytes())
    with refused(OSError, "'w'"):
        load(path, point_outside(model, location="data", length=64))


@pytest.mark.parametrize("node", ["Expand(x, huge)", "ConstantOfShape(huge)", "Tile(x, huge)", "Pad(x, pads)"])
@pytest.mark.parametrize("size", [2**26, 2**62])
def test_absurd_size(node, size, cpu):
    model = parse(f"(float[1, 1] x) => (float[] y) {{ y = {node} }}", huge=np.full(2, size), pads=np.full(4, size))
    with refused((ValueError, MemoryError)):
        in_hetu(model, cpu, np.ones((1, 1)))


@pytest.mark.parametrize("entries", [{"offset": 1}, {"offset": -1}, {"offset": 2**70}, {"length": 63}, {"offset": "x"}])
def test_tensor_that_points_outside_its_file(entries, model, path):
    path.with_name("data").write_bytes(WEIGHT.tobytes())
    with refused(OSError, "'w'", "'data'"):
        load(path, point_outside(model, location="data", **entries))


@pytest.mark.parametrize("location", ["../private", "inner/../../private", "{tmp}/private", "link", "up/private"])
def test_external_data_outside_the_folder(location, model, path, tmp_path):
    (tmp_path / "private").write_bytes(WEIGHT.tobytes())
    path.with_name("inner").mkdir()
    path.with_name("link").symlink_to(tmp_path / "private")
    path.with_name("up").symlink_to(tmp_path)
    with refused(OSError, "outside the model's folder"):
        load(path, point_outside(model, location=location.format(tmp=tmp_path)))


@pytest.mark.parametrize("location", ["absent", "", "pipe", "loop", "a\0b"])
def test_external_data_that_is_no_file(location, model, path):
    os.mkfifo(path.with_name("pipe"))
    path.with_name("loop").symlink_to("loop")
    with refused(OSError, "'w'"):
        load(path, point_outside(model, location=location))


def test_links_of_a_download_cache(model, path, tmp_path, ctx):
    (blobs := tmp_path / "blobs").mkdir()
    (blobs / "1").write_bytes(point_outside(model, location="data").SerializeToString())
    (blobs / "2").write_bytes(WEIGHT.tobytes())
    path.symlink_to(blobs / "1")
    path.with_name("data").symlink_to(blobs / "2")
    assert_equal(in_hetu(path, ctx, np.zeros(16))[0], WEIGHT)
