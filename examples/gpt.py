"""GPT-2's architecture, with its parameter names."""

from collections.abc import Callable
from dataclasses import dataclass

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

    def body(self, tokens: ht.Op, positions: ht.Op, attend: Attend = causal) -> ht.Op:
        x = self.wte(tokens) + self.wpe(positions)
        for block in self.h:
            x = block(x, attend)
        return x

    def head(self, x: ht.Op) -> ht.Op:
        return self.ln_f(x) @ ht.transpose_op(self.wte.weight)

    def forward(self, tokens: ht.Op, positions: ht.Op) -> ht.Op:
        """The logits of each next token, for tokens of shape (batch, length) at positions of shape (length,)."""
        return self.head(self.body(tokens, positions))
