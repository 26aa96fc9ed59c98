"""Multi-head attention."""

import operator
from functools import reduce
from types import MappingProxyType

from .. import ops
from .._arguments import Number, size
from ..errors import HetuValueError
from ..graph._node import Op, apply
from ..initializers import xavier_uniform, zeros
from ._common import drop_rate, equal_share, flag, linear
from .layers import Linear
from .module import Layer
from .parameter import Parameter

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Layer):
    """Attention over (length, batch, features), or with `batch_first` over (batch, length, features)."""

    _settings = MappingProxyType({"dropout": drop_rate, "batch_first": flag})

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: Number = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        self.head_dim = equal_share(embed_dim, "embed_dim", num_heads, "num_heads")
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.dropout = drop_rate(dropout, "dropout")
        widths = [embed_dim, *(embed_dim if dim is None else size(dim, "kdim or vdim") for dim in (kdim, vdim))]
        self.in_proj_weight = Parameter(xavier_uniform((3 * embed_dim, embed_dim))) if len(set(widths)) == 1 else None
        if self.in_proj_weight is None:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                Parameter(xavier_uniform((embed_dim, width))) for width in widths
            )
        self.in_proj_bias = Parameter(zeros((3 * embed_dim,))) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = Parameter(zeros((embed_dim,))) if bias else None

    def _projected(self, inputs: list[Op]) -> list[Op]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        thirds = [slice(part * self.embed_dim, (part + 1) * self.embed_dim) for part in range(3)]
        if packed is None:
            weights: list[Op] = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif inputs[0] is inputs[1] is inputs[2]:
            together = linear(inputs[0], packed, bias)
            return [together[..., third] for third in thirds]
        else:
            weights = [packed[third] for third in thirds]
        biases = [None if bias is None else bias[third] for third in thirds]
        return list(map(linear, inputs, weights, biases))

    def forward(
        self,
        query: Op,
        key: Op,
        value: Op,
        key_padding_mask: Op | None = None,
        need_weights: bool = False,
        attn_mask: Op | None = None,
        *,
        is_causal: bool = False,
    ) -> tuple[Op, None]:
        """Returns `output, None`: the weights are never held whole.

        Keys are hidden where `key_padding_mask`, (batch, keys), is not zero. `attn_mask` broadcasts to (batch, heads,
        queries, keys): floats are added to the scores, and True hides a key. `is_causal` needs no mask.
        """
        if need_weights:
            raise HetuValueError("need_weights must be False: attention works in tiles, and never holds its weights")
        to_heads, back = ((0, 2, 1, 3), (0, 2, 1, 3)) if self.batch_first else ((1, 2, 0, 3), (2, 0, 1, 3))
        q, k, v = (
            ops.transpose_op(ops.unflatten_op(x, -1, (self.num_heads, self.head_dim)), to_heads)
            for x in self._projected([query, key, value])
        )
        masks = [] if attn_mask is None else [attn_mask]
        if key_padding_mask is not None:
            masks.append(ops.not_equal_op(key_padding_mask, 0)[:, None, None, :])
        terms = [apply("additive_mask", None, [mask], true_shows=False) for mask in masks]
        mixed = ops.attention_op(
            q, k, v, reduce(operator.add, terms) if terms else None, is_causal, keep_prob=1 - self.dropout
        )
        return self.out_proj(ops.flatten_op(ops.transpose_op(mixed, back), -2)), None
