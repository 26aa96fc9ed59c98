"""The examples' models with real weights from the Hugging Face Hub, beside the libraries that they come from."""

import os

import numpy as np
import pytest

import hetu as ht
from example_runs import imported
from helpers import run

pytestmark = pytest.mark.skipif(
    not os.environ.get("HETU_TEST_PRETRAINED"),
    reason="downloads 400 MB, and needs transformers and timm: run `scripts/check-all pretrained`",
)

GPT2 = "distilbert/distilgpt2"
RESNET = "timm/resnet18.a1_in1k"
TEXT = "Hetu plans a training step once. Then, with 2 cores and no interpreter, it replays that plan: café, 河图!"


@pytest.fixture(scope="module")
def their_gpt2():
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval().requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(GPT2)


def assert_within(actual, expected, bound):
    assert actual.shape == expected.shape
    difference = np.abs(actual - expected).max()
    print(f"The largest difference is {difference:.1e}")
    assert difference <= bound


def test_distilgpt2_agrees_with_transformers(their_gpt2, ctx):
    theirs, tokenizer = their_gpt2
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    decoder = ht.generation.load(GPT2, ctx=ctx)
    assert_within(decoder.logits(ids), theirs(ids).logits.numpy()[0], 1e-3)
    expected = theirs.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :].tolist()
    assert list(decoder.generate(ids, 20, temperature=0)) == expected


def test_resnet18_agrees_with_timm_and_fine_tunes(ctx, rng):
    import timm
    import torch
    from safetensors.numpy import load_file

    theirs = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    images, labels = ht.Variable("images"), ht.Variable("labels")
    logits = imported("resnet").ResNet18()(images)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, labels), 0)
    groups = {"test": [logits], "train": [loss, ht.optim.SGDOptimizer(0.01).minimize(loss)]}
    executor = ht.Executor(groups, ctx=ctx)
    executor.load_state_dict(load_file(imported("pretrained").model_file(RESNET, "model.safetensors")))

    batch = rng.normal(size=(4, 3, 224, 224)).astype(np.float32)
    assert_within(run(executor, {images: batch}, "test")[0], theirs(torch.tensor(batch)).detach().numpy(), 1e-4)

    feeds = {images: batch, labels: np.arange(4)}
    losses = [float(run(executor, feeds, "train")[0]) for _ in range(5)]
    print("The losses are", *(f"{each:.3f}" for each in losses))
    their_loss = torch.nn.functional.cross_entropy(theirs.train()(torch.tensor(batch)), torch.arange(4))
    assert losses[0] == pytest.approx(their_loss.item(), abs=1e-4)
    assert np.all(np.diff(losses) < 0)
