"""Times a training step of a large model in bf16 on a GPU, beside PyTorch.

    python benchmarks/bf16_training.py MODEL [--compile] [--batch N] [--tiny]

PyTorch runs the models of transformers and timm under autocast, with fused optimizers and channels last. Both start
from the same float32 weights, keep one batch on the GPU, and read the loss back at each step. They take turns in short
rounds, so both must fit the GPU at once. If their first losses differ, no time is valid and the exit status is 1.
"""

import argparse
import statistics
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import hetu as ht
from large_steps import STEPS, Training
from large_torch import Twin, optimizer_of, twin_of
from rounds import take_turns, time_ratio

Step = Callable[[], float]

CHECKED_STEPS = 5
# Of the first loss. PyTorch also rounds what lies between the products to bf16, whose roundoff is 0.4%.
LOSS_TOLERANCE = 0.01
# The two drop different elements.
LOSS_TOLERANCE_WITH_DROPOUT = 0.1
FALLBACKS_SHOWN = 4


def hetu_step(training: Training, twin: Twin, batch: list[np.ndarray]) -> tuple[Step, Any]:
    """Also returns its plan."""
    nodes, fed = training.nodes()
    executor = ht.Executor(nodes, ctx=ht.gpu(0), amp="bf16")
    training.model.load_state_dict(executor, {name: value.numpy() for name, value in twin.module.state_dict().items()})
    feeds = {node: ht.array(array, ht.gpu(0), array.dtype) for node, array in zip(fed, batch, strict=True)}
    return lambda: float(executor.run(feed_dict=feeds)[0]), executor.explain(feed_dict=feeds)


def torch_step(training: Training, twin: Twin, batch: list[np.ndarray], device: str, compiled: bool) -> Step:
    torch.backends.cudnn.benchmark = True
    optimizer = optimizer_of(training, twin.module.to(device))
    *inputs, labels = (torch.from_numpy(array).to(device) for array in batch)
    inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]

    def eager_loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            return torch.nn.functional.cross_entropy(twin.logits(*inputs).flatten(0, -2), labels)

    compute_loss = torch.compile(eager_loss) if compiled else eager_loss

    def step() -> float:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def first_losses(name: str, step: Step) -> np.ndarray:
    start = time.perf_counter()
    losses = np.array([step() for _ in range(CHECKED_STEPS)])
    print(f"{name}'s first losses:", *(f"{loss:.4f}" for loss in losses), f"in {time.perf_counter() - start:.1f} s")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=STEPS)
    parser.add_argument("--batch", type=int, help="in place of the model's own")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--tiny", action="store_true", help="only try this script: a toy, with PyTorch on the CPU")
    args = parser.parse_args()
    ht.empty([1], ht.gpu(0))  # Without a GPU, this names the reason.
    torch.manual_seed(0)
    training = STEPS[args.model](args.tiny, **({"batch": args.batch} if args.batch else {}))
    print(f"Model: {training.title}, {training.optimizer}")

    rng = np.random.default_rng(0)
    twin, batch = twin_of(training), [each.draw(rng) for each in training.inputs]
    ours, plan = hetu_step(training, twin, batch)
    print(f"Fallbacks: {len(plan.fallbacks)}")
    for line in plan.fallbacks[:FALLBACKS_SHOWN]:
        print("-", textwrap.shorten(line, 250))
    theirs = torch_step(training, twin, batch, "cpu" if args.tiny else "cuda", args.compile)
    our_losses, their_losses = first_losses("Hetu", ours), first_losses("PyTorch", theirs)

    our_times, their_times = take_turns([ours, theirs], *((1, 0) if args.tiny else (7, 0.4)))
    for name, times in ("Hetu", our_times), (f"{'Compiled' if args.compile else 'Eager'} PyTorch", their_times):
        print(f"{name}: {1e3 * statistics.median(times):.1f} ms ({1e3 * min(times):.1f} to {1e3 * max(times):.1f})")
    print(f"Hetu is {time_ratio(their_times, our_times):.2f} times as fast")
    seconds = statistics.median(our_times)
    print(f"Hetu reaches {plan.flops / seconds / 1e12:.0f} TFLOP/s and {plan.bytes_moved / seconds / 1e9:.0f} GB/s")

    difference = np.abs(our_losses - their_losses).max() / their_losses[0]
    agree = difference <= (LOSS_TOLERANCE_WITH_DROPOUT if training.drops_out else LOSS_TOLERANCE)
    print(f"The losses {'agree' if agree else 'DIFFER'}: by {difference:.2%} of the first at most")
    with ht.profile() as profile:
        ours()
    print(profile, *plan.fallbacks[FALLBACKS_SHOWN:], sep="\n")
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
