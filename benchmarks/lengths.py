"""A sentence encoder on single texts of many lengths, beside ONNX Runtime. It downloads 90 MB from huggingface.co.

python benchmarks/lengths.py [--lengths 37] [--rounds 7]

Each round starts a new executor and a new session, and gives each one text, so that both have prepared their weights.
In the first pass every length is then new, and Hetu plans it. In the second all are known.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import huggingface_hub
import numpy as np
import onnxruntime

import hetu as ht
from rounds import time_ratio

SHORTEST = 4
PASSES = "first pass", "known lengths"

Text = dict[str, np.ndarray]
Encoder = Callable[[Text], np.ndarray]


def text_of(length: int, rng: np.random.Generator) -> Text:
    ids = rng.integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def in_hetu(model: ht.onnx.ImportedModel) -> Encoder:
    executor = ht.Executor([model.outputs["last_hidden_state"]], ctx=ht.cpu(0))

    def encode(text: Text) -> np.ndarray:
        feeds = {model.inputs[name]: array for name, array in text.items()}
        return np.asarray(executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0])

    return encode


def in_onnx_runtime(path: str) -> Encoder:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ht.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda text: session.run(None, text)[0]


def time_passes(encode: Encoder, first: Text, texts: list[Text]) -> tuple[list[float], list[np.ndarray]]:
    """The seconds of a text in each pass, and the results."""
    time.sleep(0.1)  # lets the last one's threads stop spinning
    encode(first)
    seconds, results = [], []
    for _ in PASSES:
        start = time.perf_counter()
        results += [encode(text) for text in texts]
        seconds.append((time.perf_counter() - start) / len(texts))
    return seconds, results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lengths", type=int, default=37, help=f"how many, from {SHORTEST} tokens on")
    parser.add_argument("--rounds", type=int, default=7)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = ht.onnx.import_model(path)
    first, texts = text_of(SHORTEST - 1, rng), [text_of(SHORTEST + n, rng) for n in rng.permutation(options.lengths)]
    ours, theirs = [], []
    for _ in range(options.rounds):
        seconds, results = time_passes(in_hetu(model), first, texts)
        ours.append(seconds)
        seconds, expected = time_passes(in_onnx_runtime(path), first, texts)
        theirs.append(seconds)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-4)

    print(f"{'ms a text':14}{'Hetu':>10}{'ONNX Runtime':>14}{'speed':>8}")
    for name, own, other in zip(PASSES, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        times = f"{1e3 * statistics.median(own):10.2f}{1e3 * statistics.median(other):14.2f}"
        print(f"{name:14}{times}{time_ratio(other, own):8.2f}")


if __name__ == "__main__":
    main()
