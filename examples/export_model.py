"""Trains a classifier of rings, and exports it for examples/cpp/serve.cpp, with some points and their outputs."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import hetu as ht


def rings(count: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    points = rng.uniform(-2, 2, (count, 2)).astype(np.float32)
    return points, np.digitize(np.hypot(*points.T), [1, 1.7])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets rings.hetu and rings.txt")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)

    x, labels = ht.Variable("points"), ht.Variable("labels")
    net = ht.nn.Sequential(ht.nn.Linear(2, 32), ht.nn.BatchNorm1d(32), ht.nn.ReLU(), ht.nn.Linear(32, 3))
    logits = net(x)
    probabilities = ht.softmax_op(logits)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, labels), [0])
    executor = ht.Executor({"train": [ht.optim.AdamOptimizer(0.02).minimize(loss)], "test": [probabilities]}, seed=1)
    for _ in range(500):
        executor.run("train", feed_dict=dict(zip((x, labels), rings(256, rng), strict=True)))

    points, classes = rings(1000, rng)
    (outputs,) = executor.run("test", feed_dict={x: points}, convert_to_numpy_ret_vals=True)
    print(f"Held-out accuracy: {100 * np.mean(outputs.argmax(axis=1) == classes):.1f}%")
    folder.mkdir(parents=True, exist_ok=True)
    executor.export(folder / "rings.hetu", inputs=[x], outputs=[probabilities])
    np.savetxt(folder / "rings.txt", np.hstack([points, outputs]))


if __name__ == "__main__":
    main()
