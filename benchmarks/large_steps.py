"""Training steps of the large models in bf16: their sizes, batches and optimizers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import hetu as ht
from large_models import DLRM, GPT2, Bert, BottleneckResNet, Llama, LlamaSize, Size, ViT


@dataclass(frozen=True)
class Input:
    """Floats are normal. Integers lie below `bound`, with frequencies as in a text if they are `skewed`."""

    shape: tuple[int, ...]
    bound: int | None = None
    skewed: bool = False
    least: int = 0

    @property
    def dtype(self) -> Any:
        return np.float32 if self.bound is None else np.int64

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.bound is None:
            return rng.standard_normal(self.shape, np.float32)
        if self.skewed:
            return rng.zipf(1.2, self.shape) % self.bound
        return rng.integers(self.least, self.bound, self.shape)


@dataclass
class Training:
    """A classifier's step. The last of its inputs has the labels."""

    title: str
    size: tuple[Any, ...]  # what another framework needs to make the same model
    model: Any  # an nn.Module
    inputs: list[Input]
    optimizer: str
    rate: float
    drops_out: bool = False

    def nodes(self) -> tuple[list[ht.Op], list[ht.Op]]:
        """The loss and the update, and a placeholder for each input."""
        fed: list[ht.Op] = [ht.Variable(f"input{n}", dtype=each.dtype) for n, each in enumerate(self.inputs)]
        logits = ht.flatten_op(self.model(*fed[:-1]), 0, -2)
        loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, fed[-1]), 0)
        optimizer = {
            "AdamW": partial(ht.optim.AdamWOptimizer, epsilon=1e-8),
            "SGD with momentum": ht.optim.MomentumOptimizer,
            "SGD": ht.optim.SGDOptimizer,
        }[self.optimizer]
        return [loss, optimizer(self.rate).minimize(loss)], fed  # type: ignore[operator]

    def explain(self, **options: Any) -> Any:
        """Its plan for a GPU, with batches that come from the host."""
        nodes, fed = self.nodes()
        feeds = {node: ht.TensorSpec(each.shape, each.dtype) for node, each in zip(fed, self.inputs, strict=True)}
        return ht.explain(nodes, feeds, **{"ctx": ht.gpu(0), "amp": "bf16", **options})


def text(batch: int, size: Size) -> list[Input]:
    return [Input(shape, size.vocabulary, skewed=True) for shape in [(batch, size.context), (batch * size.context,)]]


def images(batch: int, side: int, classes: int) -> list[Input]:
    return [Input((batch, 3, side, side)), Input((batch,), classes)]


def gpt2(tiny: bool = False, batch: int = 16, dropout: float = 0, padded: bool = True) -> Training:
    """The vocabulary is often padded from 50,257, since tensor cores want multiples of 8."""
    batch, size = (2, Size(64, 16, 1, 2, 32)) if tiny else (batch, Size(50304, 1024, 12, 12, 768))
    size.vocabulary -= 0 if padded else 47
    title = f"GPT-2, {batch} x {size.context:,} tokens of {size.vocabulary:,}{', dropout' if dropout else ''}"
    rate = 3e-3 if tiny else 1e-4
    return Training(title, (size, dropout), GPT2(size, dropout), text(batch, size), "AdamW", rate, dropout > 0)


def llama(tiny: bool = False, batch: int = 8) -> Training:
    batch, size = (
        (2, LlamaSize(64, 16, 1, 4, 32, 2, 48)) if tiny else (batch, LlamaSize(32000, 2048, 22, 32, 2048, 4, 5632))
    )
    title = f"Llama, {batch} x {size.context:,} tokens"
    return Training(title, (size,), Llama(size), text(batch, size), "AdamW", 3e-3 if tiny else 2e-5)


def resnet50(tiny: bool = False, batch: int = 256) -> Training:
    batch, side = (8, 48) if tiny else (batch, 224)
    size = ([1, 1, 1, 1], [8, 8, 8, 8], 16) if tiny else ([3, 4, 6, 3], [64, 128, 256, 512], 1000)
    title, rate = f"ResNet-{3 * sum(size[0]) + 2}, {batch} images", 0.004 if tiny else 0.02
    return Training(title, size, BottleneckResNet(*size), images(batch, side, size[2]), "SGD with momentum", rate)


def vit(tiny: bool = False, batch: int = 256) -> Training:
    batch, size = (2, (32, 1, 2, 32, 16)) if tiny else (batch, (224, 12, 12, 768, 1000))
    return Training(f"ViT, {batch} images", size, ViT(*size), images(batch, size[0], size[4]), "AdamW", 2e-5)


def bert(tiny: bool = False, batch: int = 32, dropout: float = 0.1) -> Training:
    batch, size = (2, Size(61, 16, 1, 2, 32)) if tiny else (batch, Size(30522, 512, 12, 12, 768))
    tokens, segments = Input((batch, size.context), size.vocabulary, skewed=True), Input((batch, size.context), 2)
    inputs = [tokens, segments, Input((batch,), size.context + 1, least=size.context // 4), Input((batch,), 3)]
    title = f"BERT, {batch} x {size.context} tokens with padding{', dropout' if dropout else ''}"
    return Training(title, (size, dropout, 3), Bert(size, dropout, 3), inputs, "AdamW", 2e-6, dropout > 0)


def dlrm(tiny: bool = False, batch: int = 8192) -> Training:
    batch, bag, size = (16, 2, (3, 50, 8, 32)) if tiny else (batch, 8, (26, 200_000, 128, 1024))
    inputs = [Input((batch, 13)), Input((size[0], batch, bag), size[1], skewed=True), Input((batch,), 2)]
    return Training(f"DLRM, {batch:,} samples, {size[0]} tables", size, DLRM(*size), inputs, "SGD", 0.01)


STEPS: dict[str, Callable[..., Training]] = {
    "gpt2": gpt2,
    "gpt2-dropout": partial(gpt2, dropout=0.1),
    "gpt2-50257": partial(gpt2, padded=False),
    "llama": llama,
    "resnet50": resnet50,
    "vit": vit,
    "bert": bert,
    "dlrm": dlrm,
}
