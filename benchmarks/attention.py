"""Times attention, forward and backward, beside PyTorch's scaled_dot_product_attention, and shows its memory.

    python benchmarks/harness.py python benchmarks/attention.py

The two take turns, and each figure is the median of the rounds.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import hetu as ht
from rounds import take_turns, time_ratio

Step = Callable[[], list[np.ndarray]]


class Sizes(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    backward: bool = True


TIMED = [
    *(Sizes(8, 8, 128, 128, 64, causal) for causal in (False, True)),
    *(Sizes(1, 8, 1024, 1024, 64, causal) for causal in (False, True)),
    Sizes(12, 4, 64, 64, 32),
    Sizes(7, 3, 53, 53, 20, True),
    Sizes(1, 16, 1, 1024, 64, backward=False),
]


def draw(sizes: Sizes) -> list[np.ndarray]:
    """q, k, v and the gradient of the output."""
    rng = np.random.default_rng(0)
    lengths = sizes.queries, sizes.keys, sizes.keys, sizes.queries
    return [rng.standard_normal((sizes.batch, sizes.heads, length, sizes.width), np.float32) for length in lengths]


def hetu_executor(sizes: Sizes) -> tuple[ht.Executor, dict[ht.Op, np.ndarray]]:
    q, k, v, gradient = nodes = [ht.Variable(name) for name in ("q", "k", "v", "gradient")]
    out = ht.attention_op(q, k, v, causal=sizes.causal)
    gradients = ht.gradients(out, [q, k, v], insert_grad=gradient) if sizes.backward else []
    return ht.Executor([out, *gradients], ctx=ht.cpu(0)), dict(zip(nodes, draw(sizes), strict=True))


def hetu_step(sizes: Sizes) -> Step:
    executor, feeds = hetu_executor(sizes)
    return lambda: executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)


def torch_step(sizes: Sizes) -> Step:
    *inputs, gradient = (torch.from_numpy(array) for array in draw(sizes))
    for tensor in inputs:
        tensor.requires_grad_(sizes.backward)

    def step() -> list[np.ndarray]:
        out = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=sizes.causal)
        gradients = torch.autograd.grad(out, inputs, gradient) if sizes.backward else []
        return [tensor.detach().numpy() for tensor in (out, *gradients)]

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds

    print("| Batch, heads, queries, keys, width | Causal | Backward | Hetu, ms | PyTorch, ms | Ratio |")
    print("|---|---|---|---|---|---|")
    for sizes in TIMED:
        steps = [hetu_step(sizes), torch_step(sizes)]
        for ours, theirs in zip(steps[0](), steps[1](), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)
        hetu_times, torch_times = take_turns(steps, rounds)
        flags = " | ".join("yes" if flag else "no" for flag in (sizes.causal, sizes.backward))
        times = " | ".join(f"{statistics.median(each) * 1e3:.3g}" for each in (hetu_times, torch_times))
        print(f"| {', '.join(map(str, sizes[:5]))} | {flags} | {times} | {time_ratio(torch_times, hetu_times):.2f} |")

    print("\n| Length (8 heads of width 64) | Arena, MiB | The scores alone would take, MiB |\n|---|---|---|")
    for length in (1024, 2048, 4096, 8192):
        executor, feeds = hetu_executor(Sizes(1, 8, length, length, 64))
        print(f"| {length} | {executor.explain(feed_dict=feeds).arena_bytes / 2**20:.1f} | {8 * length**2 * 4 >> 20} |")


if __name__ == "__main__":
    main()
