"""A model file may come from anywhere: whatever it holds, loading and running it gives a result or a clear error."""

import contextlib
import json
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

import hetu as ht
from file_checksum import checksum
from helpers import in_new_process, refused
from released_checkpoints import VERSION_1 as CHECKPOINT
from released_models import MODEL_1
from test_model_files import SAMPLES

WILD_INTEGERS = [-(2**63), -(2**31), -13, -2, -1, 0, 1, 2, 3, 5, 13, 200, 2**53, 2**63 - 1]
WILD_VALUES = [*WILD_INTEGERS, 0.0, -1.5, 1e300, "nan", "-inf", [], [0], [-1, 2**62], [1] * 12, [1] * 13, None]


def rewritten(content, change, version="1"):
    """The file after `change(graph, tensors)`, with a checksum that fits."""
    tensors = load(content)
    graph = json.loads(tensors.pop("hetu/graph").tobytes())
    change(graph, tensors)
    tensors.setdefault("hetu/graph", np.frombuffer(json.dumps(graph).encode(), np.uint8))
    return save(tensors, {"format": "hetu-model", "version": version, "checksum": checksum(tensors)})


def record(op, **changes):
    def change(graph, _):
        found = next(item for item in graph["records"] if item["op"] == op)
        for key, value in changes.items():
            (found if key in found or key == "device" else found.setdefault("attributes", {}))[key] = value

    return rewritten(MODEL_1, change)


def nest_branches(graph, _):
    graph["records"] += [{"op": "if", "inputs": [0]}] * 100_000


DAMAGED = {
    "empty": (b"", "truncated"),
    "no count": (
        rewritten(MODEL_1, lambda _, tensors: tensors.update({"hetu/random_step": np.array(np.nan)})),
        "count",
    ),
    "truncated": (MODEL_1[:-1], "truncated"),
    "foreign": (b"\x89PNG\r\n\x1a\n" * 9, "no safetensors"),
    "checkpoint": (CHECKPOINT, "no model file"),
    "newer": (rewritten(MODEL_1, lambda *_: None, version="3"), "Upgrade"),
    "corrupt": (MODEL_1.replace(b'"tanh"', b'"relu"'), "checksum"),
    "outside": (MODEL_1.replace(b'"data_offsets":[0,8]', b'"data_offsets":[9,1]'), "wrong size"),
    "cycle": (record("dot", inputs=[0, 6]), "cycle"),
    "own input": (record("dot", inputs=[0, 3]), "cycle"),
    "no such output": (record("dot", inputs=[0, [2, 1]]), "no output 1"),
    "too few inputs": (record("dot", inputs=[0]), "too few"),
    "too many inputs": (record("dot", inputs=[0, 2, 2]), "3 inputs"),
    "out of its branch": (record("square", inputs=[11]), "inside a branch"),
    "new attribute": (record("tanh", approximate=1), '"approximate"'),
    "new field": (record("tanh", device="gpu:0"), '"device"'),
    "wild attribute": (record("dropout", keep_prob=-3.0), "keep_prob is -3"),
    "wrong kind": (record("dropout", keep_prob=[1]), "must be a number"),
    "wild dtype": (record("full", dtype=99), "from 0 to 9"),
    "huge variable": (record("variable", shape=[2**25, 2**25]), "f32[2,2]"),
    "shared tensor": (record("variable", states=["scale"], shape=[2]), "used twice"),
    "missing state": (rewritten(MODEL_1, lambda _, tensors: tensors.pop("hetu/w.adam.m")), "hetu/w.adam.m"),
    "deep branches": (rewritten(MODEL_1, nest_branches), "nest more than"),
    "deep JSON": (
        rewritten(MODEL_1, lambda _, t: t.update({"hetu/graph": np.repeat(np.uint8([91, 93]), 10**5)})),
        "object",
    ),
    "callback": (rewritten(MODEL_1, lambda graph, _: graph["records"][11].update(op="custom")), "no such operator"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_named(name, tmp_path):
    content, words = DAMAGED[name]
    (path := tmp_path / "model.hetu").write_bytes(content)
    with refused(OSError, "model.hetu", words):
        ht.load_model(path)


def mutate(graph, rng):
    records = graph["records"]
    item = rng.choice([item for item in records if item["op"] not in ("input", "variable")] * 3 + records)
    attributes, inputs, choice = item.get("attributes", {}), item.setdefault("inputs", []), rng.random()
    if attributes and choice < 0.7:
        value = attributes[name := rng.choice(sorted(attributes))]
        if isinstance(value, list) and value and choice < 0.5:
            value[rng.randrange(len(value))] = rng.choice(WILD_INTEGERS)
        else:
            attributes[name] = rng.choice(WILD_INTEGERS if isinstance(value, int) and choice < 0.5 else WILD_VALUES)
    elif "numbers" in item:
        item["numbers"][rng.randrange(len(item["numbers"]))] = rng.choice(WILD_VALUES)
    elif rng.random() < 0.3:
        item["op"] = rng.choice([*(other["op"] for other in records), *ht._core.operator_names()])
    else:
        first = rng.randrange(len(inputs) + 1)
        inputs[first : first + rng.randrange(2)] = [rng.randrange(len(records))] * rng.randrange(2)


def try_mutants(seed, count):
    """Returns how many of the changed files loaded, and how many were refused."""
    rng, loaded, tried = random.Random(seed), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.hetu")
        # A changed loop may never end, so that model is loaded and not run.
        subjects = [(MODEL_1, None)] * 60
        for sample in {str(sample.case): sample for sample in reversed(SAMPLES)}.values():
            nodes, feeds = sample.leaves(ht.cpu(0), np.float32)
            outputs = [sample.build(nodes)]
            if sample.differentiable:
                outputs += ht.gradients(outputs[0], [nodes[position] for position in sample.differentiable])
            ht.Executor(outputs, ctx=ht.cpu(0)).export(path, list(feeds), outputs)
            subjects.append((path.read_bytes(), None if b'"while"' in path.read_bytes() else list(feeds.values())))
        for content, inputs in subjects * count:
            path.write_bytes(rewritten(content, lambda graph, _: mutate(graph, rng)))
            tried += 1
            with contextlib.suppress(ht.HetuError):
                model = ht.load_model(path, ht.cpu(0))
                loaded += 1
                if inputs is not None:
                    model(*inputs)
    return loaded, tried - loaded


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer cannot run under a memory cap")
def test_changed_graphs_never_crash():
    limited = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))"
    assert min(in_new_process(try_mutants, 0, 8, prelude=limited)) > 300


def test_no_changed_byte_goes_unnoticed(tmp_path):
    rng, path, batch = random.Random(0), tmp_path / "model.hetu", (np.ones((2, 2)), np.ones((2, 2)))
    path.write_bytes(MODEL_1)
    expected = ht.load_model(path)(*batch)
    for _ in range(500):
        changed = bytearray(MODEL_1)
        changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        with contextlib.suppress(ht.errors.HetuOSError):
            assert ht.load_model(path)(*batch) == expected
