"""A two-convolution classifier of 28x28 grey images, which mnist.py and fashion_mnist.py train."""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import hetu as ht

SIDE = 28
CLASSES = 10
BATCH_SIZE = 64

# The Executor's options for each.
PRECISIONS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bf16": {"amp": "bf16"},
    "fp16": {"amp": "fp16"},
    "flex16": {"numerics": "flex16"},
}


class Dataset(NamedTuple):
    images: NDArray[np.uint8]  # (count, SIDE, SIDE)
    labels: NDArray[np.uint8]  # (count,)


def conv_and_pool(x: ht.Op, inputs: int, outputs: int, name: str) -> ht.Op:
    filters = ht.init.he_normal((outputs, inputs, 3, 3), name=f"{name}_filters")
    bias = ht.init.zeros((outputs, 1, 1), name=f"{name}_bias")
    x = ht.relu_op(ht.conv2d_op(x, filters, padding=1) + bias)
    return ht.max_pool2d_op(x, 2, 2, padding=0, stride=2)


def dense(x: ht.Op, inputs: int, outputs: int, name: str) -> ht.Op:
    weight = ht.init.xavier_normal((inputs, outputs), name=f"{name}_weight")
    bias = ht.init.zeros((outputs,), name=f"{name}_bias")
    return x @ weight + bias


def classify(images: ht.Op) -> ht.Op:
    """The logits of a batch of images."""
    x = ht.array_reshape_op(images / 255, (-1, 1, SIDE, SIDE))
    x = conv_and_pool(x, 1, 32, "conv1")
    x = conv_and_pool(x, 32, 64, "conv2")
    features = 64 * (SIDE // 4) ** 2
    x = ht.dropout_op(ht.array_reshape_op(x, (-1, features)), keep_prob=0.7)
    x = ht.relu_op(dense(x, features, 128, "hidden"))
    return dense(x, 128, CLASSES, "output")


def batches(train: NDArray[np.uint8], test: NDArray[np.uint8]) -> ht.Op:
    """A node that yields training or test rows, according to the group that runs."""
    return ht.dataloader_op(
        [ht.Dataloader(train, BATCH_SIZE, "train", shuffle=True), ht.Dataloader(test, 250, "test", drop_last=False)]
    )


def train_and_test(train: Dataset, test: Dataset, epochs: int, seed: int, precision: str = "float32") -> None:
    """Trains, and only then looks at the test set. Prints the speed and the accuracy."""
    logits = classify(batches(train.images, test.images))
    labels = ht.one_hot_op(batches(train.labels, test.labels), CLASSES)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(logits, labels), [0])
    schedule = ht.lr.ExponentialScheduler(0.002, gamma=0.1 ** (1 / epochs))
    update = ht.optim.AdamOptimizer(schedule).minimize(loss)
    executor = ht.Executor({"train": [loss, update], "test": [logits]}, seed=seed, **PRECISIONS[precision])

    steps = executor.get_batch_num("train")
    assert steps is not None
    start = time.perf_counter()
    with tqdm(total=epochs * steps, unit="step") as progress:
        for epoch in range(1, epochs + 1):
            for _ in range(steps):
                batch_loss, _ = executor.run("train")
                progress.set_postfix(epoch=epoch, loss=f"{float(batch_loss):.3f}", refresh=False)
                progress.update()
            schedule.step()
    seconds = time.perf_counter() - start
    images = epochs * steps * min(BATCH_SIZE, len(train.images))
    print(f"Trained for {seconds:.1f} s, at {images / seconds:,.0f} images a second")

    predictions: list[int] = []
    while len(predictions) < len(test.labels):
        (scores,) = executor.run("test", convert_to_numpy_ret_vals=True)
        predictions.extend(scores.argmax(axis=1))
    print(f"Held-out accuracy: {np.mean(test.labels == predictions):.2%} of {len(test.labels):,} images")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser(description: str, epochs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--epochs", type=positive, default=epochs, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the initial weights, dropout and shuffling")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="default: %(default)s")
    return parser
