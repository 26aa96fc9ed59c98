"""At ties and at the edges of domains, graphs of version 1 keep the results that docs/model-files.md lists."""

import json

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close

INF = np.inf
ALONG_ROWS = {"axes": [1], "keep": [0]}


def record(op, *inputs, **attributes):
    return {"op": op, "inputs": inputs, "attributes": attributes}


def with_gradient(last):
    return [last, record("oneslike", 2), record("gradients", 2, 3, 0, targets=1, stops=0)]


# Records 0 and 1 are the inputs.
CASES = {
    "one_hot": ([record("one_hot", 0, classes=2)], [1, 2, -2], [0], [[0, 1], [0, 0], [0, 0]]),
    "log": ([record("log", 0, eps=1e-7)], [0, -1], [0], np.log([1e-7, 1e-7])),
    "log of a sigmoid": ([record("sigmoid", 0), record("log", 2, eps=0.0)], [-200], [0], [-INF]),
    "binary loss": ([record("binarycrossentropy", 0, 1)], [0, 1e-20], [1, 1], -np.log([1e-12, 1e-12])),
    "binary loss of a sigmoid": ([record("sigmoid", 0), record("binarycrossentropy", 2, 1)], [40], [0], [40]),
    "binary loss of joined sigmoids": (
        [record("sigmoid", 0), record("concat", 2, 2, axis=0), record("binarycrossentropy", 3, 1)],
        [40],
        [0, 1],
        [-np.log(1e-12), 0],
    ),
    "loss of a softmax": ([record("softmax", 0), record("crossentropy", 2, 1)], [[0, 200]], [[1, 0]], [INF]),
    "masked rows": (
        [record("softmaxcrossentropy", 0, 1)],
        [[-INF, -INF], [-INF, -INF], [0, 0]],
        [[1, 0], [0, 0], [1, 0]],
        [INF, 0, np.log(2)],
    ),
    "masked rows with classes": (
        [record("softmaxcrossentropy_sparse", 0, 1, ignored=-1)],
        [[-INF, -INF], [-INF, -INF], [0, 0]],
        [1, -1, 0],
        [INF, 0, np.log(2)],
    ),
    "tied operands": (with_gradient(record("maximum", 0, 1)), [1, 2, 3], [2, 2, 2], [0, 0, 1]),
    "tied elements": (with_gradient(record("reduce_min", 0, **ALONG_ROWS)), [[1, 1, 3]], [0], [[1, 1, 0]]),
    "tied sizes": (with_gradient(record("norm", 0, p="inf", **ALONG_ROWS)), [[-3, 1, 3]], [0], [[-1, 0, 1]]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_model_computes_as_before_and_after_it_is_saved_again(name, tmp_path):
    records, *inputs, expected = CASES[name]
    records = [*({"op": "input", "name": name, "attributes": {"dtype": 0}} for name in "xy"), *records]
    output = [len(records) - 1, int(records[-1]["op"] == "gradients")]
    graph = {"inputs": [0, 1], "outputs": [output], "records": records}
    tensors = {"hetu/graph": ht._core.Tensor.borrow(np.frombuffer(json.dumps(graph).encode(), np.uint8).copy())}
    ht._core.save_together([(tmp_path / "old.hetu", tensors)], {"format": "hetu-model", "version": "1"}, [])
    model = ht.load_model(tmp_path / "old.hetu")
    model.save(tmp_path / "new.hetu")
    for loaded in model, ht.load_model(tmp_path / "new.hetu"):
        assert_close(loaded(*map(np.float32, inputs))[0], expected)
