"""Times a training step of GPT-2 small or ResNet-50 in bf16 on a GPU, beside PyTorch.

    python benchmarks/bf16_training.py gpt2|resnet50 [--compile] [--tiny]

PyTorch runs the models of transformers and timm under autocast, with fused optimizers and channels last. Both start
from the same float32 weights, keep one batch on the GPU, and read the loss back at each step. They take turns in short
rounds. If their first losses differ, the times are not valid and the exit status is 1.
"""

import argparse
import statistics
import sys
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hetu as ht
from hetu import nn
from rounds import take_turns, time_ratio

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from gpt import GPT, Size
from resnet import ResNet18

Step = Callable[[], float]

CHECKED_STEPS = 5
# Of the first loss. PyTorch also rounds what lies between the products to bf16, whose roundoff is 0.4%.
LOSS_TOLERANCE = 0.01
FALLBACKS_SHOWN = 4


@dataclass
class Pair:
    """One model in both frameworks, with the same names for its parameters, and a batch."""

    title: str
    ours: nn.Module
    our_logits: Callable[[ht.Op], ht.Op]
    our_optimizer: ht.optim.Optimizer
    theirs: torch.nn.Module
    their_logits: Callable[[torch.Tensor], torch.Tensor]
    their_optimizer: Callable[[Any], torch.optim.Optimizer]
    inputs: np.ndarray
    labels: np.ndarray


def gpt2(tiny: bool) -> Pair:
    import transformers

    # The vocabulary is padded from 50,257 as is usual in training, since tensor cores want multiples of 8.
    batch, size = (2, Size(64, 16, 1, 2, 32)) if tiny else (8, Size(50304, 1024, 12, 12, 768))
    config = transformers.GPT2Config(
        vocab_size=size.vocabulary,
        n_positions=size.context,
        n_layer=size.layers,
        n_head=size.heads,
        n_embd=size.width,
        activation_function="gelu_pytorch_tanh",
        use_cache=False,
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop", "bos_token_id", "eos_token_id"], 0),
    )
    ours, theirs = GPT(size), transformers.GPT2Model(config)
    positions = ht.Variable("positions", value=np.arange(size.context), trainable=False, dtype=np.int64)
    # Frequencies as in a text, so that there is something to learn in a few steps.
    tokens = np.random.default_rng(0).zipf(1.2, (batch, size.context + 1)) % size.vocabulary
    rate = 3e-3 if tiny else 1e-4
    return Pair(
        f"GPT-2, {size.layers} layers of width {size.width}, {batch} x {size.context} tokens, Adam",
        ours,
        lambda x: ht.array_reshape_op(ours(x, positions), (-1, size.vocabulary)),
        ht.optim.AdamOptimizer(rate, epsilon=1e-8),
        theirs,
        lambda x: theirs(x).last_hidden_state.flatten(0, 1) @ theirs.wte.weight.T,
        lambda parameters: torch.optim.Adam(parameters, rate, fused=True),
        np.ascontiguousarray(tokens[:, :-1]),
        tokens[:, 1:].flatten(),
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        outputs = 4 * width
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection) if stride > 1 or inputs != outputs else nn.Sequential()

    def forward(self, x: ht.Op) -> ht.Op:
        y = ht.relu_op(self.bn2(self.conv2(ht.relu_op(self.bn1(self.conv1(x))))))
        return ht.relu_op(self.bn3(self.conv3(y)) + self.downsample(x))


class BottleneckResNet(ResNet18):
    """ResNet-18's stem and head around other stages."""

    def __init__(self, depths: list[int], widths: list[int], classes: int) -> None:
        super().__init__()
        stages, inputs = [], 64
        for depth, width, stride in zip(depths, widths, [1, 2, 2, 2], strict=True):
            later = [Bottleneck(4 * width, width, 1) for _ in range(depth - 1)]
            stages.append(nn.Sequential(Bottleneck(inputs, width, stride), *later))
            inputs = 4 * width
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, classes)


def resnet50(tiny: bool) -> Pair:
    from timm.models import resnet

    batch, side, classes = (8, 48, 16) if tiny else (128, 224, 1000)
    depths, widths = ([1, 1, 1, 1], [8, 8, 8, 8]) if tiny else ([3, 4, 6, 3], [64, 128, 256, 512])
    ours = BottleneckResNet(depths, widths, classes)
    theirs = resnet.ResNet(resnet.Bottleneck, depths, classes, channels=widths).to(memory_format=torch.channels_last)
    # With timm's zeros the losses would hardly depend on the blocks, and with ones they amplify any rounding.
    for name, parameter in theirs.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.1)
    rng, rate = np.random.default_rng(0), 0.004 if tiny else 0.02
    return Pair(
        f"ResNet, {3 * sum(depths) + 2} layers, {batch} images of {side} x {side}, SGD with momentum",
        ours,
        ours,
        ht.optim.MomentumOptimizer(rate, 0.9),
        theirs,
        theirs,
        lambda parameters: torch.optim.SGD(parameters, rate, 0.9, fused=True),
        rng.standard_normal((batch, 3, side, side), np.float32),
        rng.integers(classes, size=batch),
    )


def hetu_step(pair: Pair, ctx: ht.DLContext) -> tuple[Step, list[str]]:
    """Also returns the plan's fallbacks."""
    inputs, labels = ht.Variable("inputs", dtype=pair.inputs.dtype), ht.Variable("labels", dtype=np.int64)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(pair.our_logits(inputs), labels), 0)
    executor = ht.Executor([loss, pair.our_optimizer.minimize(loss)], ctx=ctx, amp="bf16")
    pair.ours.load_state_dict(executor, {name: value.numpy() for name, value in pair.theirs.state_dict().items()})
    feeds = {node: ht.array(array, ctx, array.dtype) for node, array in [(inputs, pair.inputs), (labels, pair.labels)]}
    return lambda: float(executor.run(feed_dict=feeds)[0]), executor.explain(feed_dict=feeds).fallbacks


def torch_step(pair: Pair, device: str, compiled: bool) -> Step:
    torch.backends.cudnn.benchmark = True
    optimizer = pair.their_optimizer(pair.theirs.to(device).parameters())
    inputs, labels = (torch.from_numpy(array).to(device) for array in (pair.inputs, pair.labels))
    if inputs.ndim == 4:
        inputs = inputs.to(memory_format=torch.channels_last)

    def eager_loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            return torch.nn.functional.cross_entropy(pair.their_logits(inputs), labels)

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
    models = {make.__name__: make for make in (gpt2, resnet50)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=models)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--tiny", action="store_true", help="only try this script: a toy, with PyTorch on the CPU")
    args = parser.parse_args()
    ht.empty([1], ht.gpu(0))  # Without a GPU, this names the reason.
    torch.manual_seed(0)
    pair = models[args.model](args.tiny)
    print(pair.title)

    ours, fallbacks = hetu_step(pair, ht.gpu(0))
    print(f"Fallbacks: {len(fallbacks)}")
    for line in fallbacks[:FALLBACKS_SHOWN]:
        print("-", textwrap.shorten(line, 250))
    theirs = torch_step(pair, "cpu" if args.tiny else "cuda", args.compile)
    our_losses, their_losses = first_losses("Hetu", ours), first_losses("PyTorch", theirs)

    our_times, their_times = take_turns([ours, theirs], *((1, 0) if args.tiny else (7, 0.4)))
    for name, times in ("Hetu", our_times), (f"{'Compiled' if args.compile else 'Eager'} PyTorch", their_times):
        print(f"{name}: {1e3 * statistics.median(times):.1f} ms ({1e3 * min(times):.1f} to {1e3 * max(times):.1f})")
    print(f"Hetu is {time_ratio(their_times, our_times):.2f} times as fast")

    difference = np.abs(our_losses - their_losses).max() / their_losses[0]
    agree = difference <= LOSS_TOLERANCE
    print(f"The losses {'agree' if agree else 'DIFFER'}: by {difference:.2%} of the first at most")
    with ht.profile() as profile:
        ours()
    print(profile, *fallbacks[FALLBACKS_SHOWN:], sep="\n")
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
