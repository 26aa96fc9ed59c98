"""A real sentence encoder, from huggingface.co. `scripts/check-all pretrained` runs this."""

import os

import numpy as np
import pytest

import hetu as ht
from helpers import run
from onnx_helpers import open_session

pytestmark = pytest.mark.skipif(
    not os.environ.get("HETU_TEST_PRETRAINED"), reason="downloads 90 MB; set HETU_TEST_PRETRAINED=1 to run it"
)

NAME = "Xenova/all-MiniLM-L6-v2"
REVIEWS = {
    "A wonderful film, and I would watch it again.": 1,
    "Dull from start to finish.": 0,
    "The best meal that we have had in years.": 1,
    "The soup was cold and the waiter rude.": 0,
    "It works perfectly.": 1,
    "It broke on the second day, and nobody answers the phone.": 0,
}


def download(file):
    return pytest.importorskip("huggingface_hub").hf_hub_download(NAME, file)


def largest_difference(executor, model, session, shape, rng):
    lengths = rng.integers(1, shape[1] + 1, shape[0])
    feeds = {
        "input_ids": rng.integers(1000, 30000, shape),
        "attention_mask": (np.arange(shape[1]) < lengths[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(2, size=shape),
    }
    (ours,) = run(executor, {model.inputs[name]: array for name, array in feeds.items()})
    assert ours.shape == (*shape, 384)
    return np.abs(ours - session.run(None, feeds)[0]).max()


def test_agrees_with_onnx_runtime(ctx, rng):
    path = download("onnx/model.onnx")
    model, session = ht.onnx.import_model(path), open_session(path)
    executor = ht.Executor([model.outputs["last_hidden_state"]], ctx=ctx)
    for shape in [(1, 1), (1, 9), (3, 17), (8, 64), (2, 512)]:
        difference = largest_difference(executor, model, session, shape, rng)
        print(f"MiniLM at {shape}: the largest difference is {difference:.1e}")
        assert difference < 1e-4


def test_fine_tunes_and_exports(ctx, rng, tmp_path):
    model = ht.onnx.import_model(download("onnx/model.onnx"))
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(download("tokenizer.json"))
    rows = [np.array(tokenizer.encode(text).ids[:16]) for text in REVIEWS]
    ids = np.array([np.pad(row, (0, 16 - len(row))) for row in rows])
    states, labels = model.outputs["last_hidden_state"], ht.Variable("labels")
    # The head is fixed, so only the imported weights can make the loss fall.
    head = ht.Variable("head", value=rng.normal(0, 0.05, (384, 2)), trainable=False)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(states[:, 0] @ head, labels), [0])
    step = ht.optim.AdamWOptimizer(5e-5).minimize(loss)
    executor = ht.Executor({"default": [states], "train": [loss, step]}, ctx=ctx)
    feeds = dict(zip(model.inputs.values(), [ids, ids > 0, ids * 0], strict=True)) | {labels: list(REVIEWS.values())}
    losses = [float(run(executor, feeds, "train")[0]) for _ in range(8)]
    print("MiniLM's losses:", np.round(losses, 3))
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 2

    axes = {node: {0: "batch", 1: "length"} for node in model.inputs.values()}
    ht.onnx.export(executor, model.inputs, model.outputs, tmp_path / "tuned.onnx", dynamic_axes=axes)
    assert largest_difference(executor, model, open_session(tmp_path / "tuned.onnx"), (3, 21), rng) < 1e-4
