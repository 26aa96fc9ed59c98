"""Graphs of version 1 compute what they did. The release that wrote them gave the results in version_1_graphs.jsonl."""

import json
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal

SAMPLES = [json.loads(line) for line in (Path(__file__).parent / "version_1_graphs.jsonl").read_text().splitlines()]


def arrays(described):
    return [np.array(values, dtype).reshape(shape) for dtype, shape, values in described]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["name"])
def test_a_model_computes_as_before_and_after_it_is_saved_again(sample, tmp_path):
    text = np.frombuffer(json.dumps(sample["graph"]).encode(), np.uint8)
    tensors = {"hetu/graph": ht._core.Tensor.borrow(text.copy())}
    ht._core.save_together([(tmp_path / "old.hetu", tensors)], {"format": "hetu-model", "version": "1"}, [])
    model = ht.load_model(tmp_path / "old.hetu")
    model.save(tmp_path / "new.hetu")
    for loaded in model, ht.load_model(tmp_path / "new.hetu"):
        for result, expected in zip(loaded(*arrays(sample["inputs"])), arrays(sample["outputs"]), strict=True):
            assert result.dtype == expected.dtype
            (assert_close if expected.dtype.kind == "f" else assert_equal)(result, expected)


def test_every_operator_that_is_gone_has_a_sample():
    released = {
        line.split()[0] for line in (Path(__file__).parents[1] / "released_operators.txt").read_text().splitlines()
    }
    sampled = {record["op"] for sample in SAMPLES for record in sample["graph"]["records"]}
    assert {name for name in released if name.startswith("onnx_")} <= sampled
