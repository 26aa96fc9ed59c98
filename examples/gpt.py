"""GPT-2's architecture, with its parameter names, and generation over a key-value cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hetu as ht
from hetu import nn

# Mixes the values, given queries, keys and values of shape (batch, heads, length, width).
Attend = Callable[[ht.Op, ht.Op, ht.Op], ht.Op]


@dataclass
class Size:
    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int


def causal(q: ht.Op, k: ht.Op, v: ht.Op) -> ht.Op:
    return ht.attention_op(q, k, v, causal=True)


def normal(rows: int, columns: int, deviation: float = 0.02) -> nn.Parameter:
    return nn.Parameter(ht.init.random_normal((rows, columns), stddev=deviation))


class Dense(nn.Module):
    """GPT-2 stores a weight as (inputs, outputs), the transpose of nn.Linear's."""

    def __init__(self, inputs: int, outputs: int, deviation: float = 0.02) -> None:
        self.weight = normal(inputs, outputs, deviation)
        self.bias = nn.Parameter(ht.init.zeros((outputs,)))

    def forward(self, x: ht.Op) -> ht.Op:
        return ht.linear_op(x, self.weight, self.bias)


class Attention(nn.Module):
    def __init__(self, size: Size, residual_deviation: float) -> None:
        self.heads = size.heads
        self.c_attn = Dense(size.width, 3 * size.width)
        self.c_proj = Dense(size.width, size.width, residual_deviation)

    def forward(self, x: ht.Op, attend: Attend) -> ht.Op:
        qkv = ht.unflatten_op(self.c_attn(x), -1, (3, self.heads, -1))
        mixed = attend(*(ht.transpose_op(qkv[:, :, part], (0, 2, 1, 3)) for part in range(3)))
        return self.c_proj(ht.flatten_op(ht.transpose_op(mixed, (0, 2, 1, 3)), 2))


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        residual_deviation = 0.02 / (2 * size.layers) ** 0.5
        self.ln_1, self.ln_2 = nn.LayerNorm(size.width), nn.LayerNorm(size.width)
        self.attn = Attention(size, residual_deviation)
        widen, narrow = Dense(size.width, 4 * size.width), Dense(4 * size.width, size.width, residual_deviation)
        self.mlp = nn.Sequential({"c_fc": widen, "gelu": nn.GELU("tanh"), "c_proj": narrow})

    def forward(self, x: ht.Op, attend: Attend) -> ht.Op:
        x = x + self.attn(self.ln_1(x), attend)
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self, size: Size) -> None:
        self.size = size
        self.wte, self.wpe = nn.Embedding(size.vocabulary, size.width), nn.Embedding(size.context, size.width)
        self.wte.weight, self.wpe.weight = normal(size.vocabulary, size.width), normal(size.context, size.width)
        self.h = nn.ModuleList(Block(size) for _ in range(size.layers))
        self.ln_f = nn.LayerNorm(size.width)

    def forward(self, tokens: ht.Op, positions: ht.Op, attend: Attend = causal) -> ht.Op:
        """The logits of each next token, for tokens of shape (batch, length) at positions of shape (length,)."""
        x = self.wte(tokens) + self.wpe(positions)
        for block in self.h:
            x = block(x, attend)
        return self.ln_f(x) @ ht.transpose_op(self.wte.weight)


class Decoder:
    """Reads one token at a time. The cache has a fixed size and the position is fed, so one plan serves them all."""

    def __init__(self, model: GPT, weights: dict[str, Any], capacity: int, ctx: Any = None) -> None:
        self.size, self.capacity = model.size, min(capacity, model.size.context)
        self.token, self.position = ht.Variable("token"), ht.Variable("position")
        self.executor = ht.Executor([model(self.token, self.position, self.attend)], ctx=ctx)
        model.load_state_dict(self.executor, weights)
        self.cached: list[int] = []

    def attend(self, q: ht.Op, k: ht.Op, v: ht.Op) -> ht.Op:
        slots = ht.arange_op(0, self.capacity)

        def remember(new: ht.Op) -> ht.Op:
            shape = 1, self.size.heads, self.capacity, self.size.width // self.size.heads
            cache = ht.init.zeros(shape, name="cache", trainable=False)
            return ht.assign_op(cache, ht.where_op(ht.equal_op(slots, self.position)[:, None], new, cache))

        mask = ht.masked_fill_op(ht.zeroslike_op(slots), ht.greater_op(slots, self.position), -np.inf)
        return ht.attention_op(q, remember(k), remember(v), mask)

    def read(self, token: int) -> NDArray[np.float32]:
        """The logits of the next token. A full cache starts again from the later half of its text."""
        if len(self.cached) == self.capacity:
            recent, self.cached = self.cached[(self.capacity + 1) // 2 :], []
            for earlier in recent:
                self.read(earlier)
        feeds = {self.token: [[token]], self.position: [len(self.cached)]}
        self.cached.append(token)
        return np.ravel(self.executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0])


@dataclass
class Sampler:
    """Draws among the `top_k` likeliest tokens, and of those among the fewest that hold `top_p` of the probability."""

    rng: np.random.Generator
    temperature: float = 1
    top_k: int | None = None
    top_p: float = 1

    def draw(self, logits: NDArray[np.float32]) -> int:
        likeliest = np.argsort(-logits, kind="stable")[: self.top_k]
        if self.temperature == 0:
            return int(likeliest[0])
        shares = ht.softmax_func(logits[likeliest].astype(np.float64) / self.temperature)
        kept = shares[: np.searchsorted(np.cumsum(shares), self.top_p) + 1]
        return int(self.rng.choice(likeliest[: len(kept)], p=kept / kept.sum()))


def generate(decoder: Decoder, sampler: Sampler, prompt: Sequence[int], count: int) -> Iterator[int]:
    *earlier, token = prompt
    for each in earlier:
        decoder.read(each)
    for _ in range(count):
        token = sampler.draw(decoder.read(token))
        yield token
