"""A recurrent classifier's training over sequences of many lengths, in Hetu beside PyTorch.

    python benchmarks/recurrent.py [--layer GRU] [--lengths 200] [--batch 16] [--hidden 128]

Each length comes once in an epoch, in shuffled order. So Hetu plans at every step of its first epoch, and that counts.
PyTorch has the environment of `harness.fair_pytorch`, and an untimed step in which it loads its kernels.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from harness import PAUSE, Process, Worker, fair_pytorch

FEATURES, CLASSES, RATE = 64, 10, 1e-3
STEPS_IN_A_TURN = 20

Step = Callable[[np.ndarray, np.ndarray], float]


def weights(options: argparse.Namespace) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Those of the recurrent layer, and of the linear one that follows."""
    rng, hidden = np.random.default_rng(0), options.hidden
    gates = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[options.layer]

    def drawn(**shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {name: (rng.uniform(-1, 1, shape) / hidden**0.5).astype(np.float32) for name, shape in shapes.items()}

    layer = drawn(
        weight_ih_l0=(gates, FEATURES), weight_hh_l0=(gates, hidden), bias_ih_l0=(gates,), bias_hh_l0=(gates,)
    )
    return layer, drawn(weight=(CLASSES, hidden), bias=(CLASSES,))


def in_hetu(options: argparse.Namespace) -> Step:
    import hetu as ht

    layer, head = getattr(ht.nn, options.layer)(FEATURES, options.hidden), ht.nn.Linear(options.hidden, CLASSES)
    x, labels = ht.Variable("x"), ht.Variable("labels", dtype="int64")
    loss = ht.softmaxcrossentropy_sparse_op(head(layer(x)[0][-1]), labels).mean()
    executor = ht.Executor([loss, ht.optim.AdamOptimizer(RATE, epsilon=1e-8).minimize(loss)], ctx=ht.cpu(0))
    for module, values in zip((layer, head), weights(options), strict=True):
        executor.load_state_dict({getattr(module, name).name: value for name, value in values.items()}, strict=False)
    return lambda data, classes: float(executor.run(feed_dict={x: data, labels: classes})[0])


def in_torch(options: argparse.Namespace) -> Step:
    import torch

    layer, head = getattr(torch.nn, options.layer)(FEATURES, options.hidden), torch.nn.Linear(options.hidden, CLASSES)
    optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], RATE, fused=True)
    layer(torch.zeros(2, options.batch, FEATURES))[0].sum().backward()
    for module, values in zip((layer, head), weights(options), strict=True):
        module.load_state_dict({name: torch.from_numpy(value) for name, value in values.items()})

    def step(data: np.ndarray, classes: np.ndarray) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(head(layer(torch.from_numpy(data))[0][-1]), torch.from_numpy(classes))
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())

    return step


class Trainer(Worker):
    def __init__(self, make: Callable[[argparse.Namespace], Step], options: argparse.Namespace) -> None:
        rng = np.random.default_rng(1)
        self.step = make(options)
        self.data = rng.standard_normal((options.lengths, options.batch, FEATURES), np.float32)
        self.classes = rng.integers(CLASSES, size=options.batch)

    def train(self, lengths: list[int]) -> tuple[float, list[float]]:
        """The seconds that these steps took, and their losses."""
        start = time.perf_counter()
        losses = [self.step(self.data[:length], self.classes) for length in lengths]
        return time.perf_counter() - start, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layer", choices=["LSTM", "GRU", "RNN"], default="LSTM")
    for name, default in {"lengths": 200, "batch": 16, "hidden": 128, "epochs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, rng = parser.parse_args(), np.random.default_rng(2)
    with (
        fair_pytorch() as environment,
        Process(partial(Trainer, in_hetu, options), {}) as ours,
        Process(partial(Trainer, in_torch, options), environment) as theirs,
    ):
        for process in (ours, theirs):
            process.ask("train", [])  # which waits until it has started
        print(f"{'epoch':6}{'Hetu, s':>10}{'PyTorch, s':>12}{'speed':>8}")
        for epoch in range(options.epochs):
            lengths, seconds = (rng.permutation(options.lengths) + 1).tolist(), np.zeros(2)
            for first in range(0, len(lengths), STEPS_IN_A_TURN):
                turns = []
                for process in (ours, theirs):
                    time.sleep(PAUSE)
                    turns.append(process.ask("train", lengths[first : first + STEPS_IN_A_TURN]))
                times, losses = zip(*turns, strict=True)
                seconds += times
                if epoch == first == 0:
                    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-3)
            print(f"{epoch + 1:<6}{seconds[0]:10.3f}{seconds[1]:12.3f}{seconds[1] / seconds[0]:8.2f}", flush=True)


if __name__ == "__main__":
    main()
