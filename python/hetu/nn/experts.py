"""A mixture of experts."""

from fractions import Fraction

from .. import ops
from .._arguments import Number, number, size
from ..errors import HetuValueError
from ..graph._node import Op
from ._common import uniform
from .layers import Linear
from .module import Layer

__all__ = ["MixtureOfExperts"]


def _rows(table: Op, ids: Op) -> Op:
    """For each sample, those rows of its table."""
    shape = (ids.size(0), ids.size(1), table.size(2))
    return ops.gather_op(table, 1, ops.broadcast_shape_op(ids.unsqueeze(-1), shape))


class MixtureOfExperts(Layer):
    """Sends each token of (batch, length, features) to its `top_k` of `num_experts` gated MLPs, as Mixtral does.

    Of each sequence an expert takes `capacity_factor` times its even share, the earliest tokens first, and adds nothing
    to the others. With None it takes them all. `Parallel(expert=...)` places the experts on different workers.
    """

    def __init__(
        self, embed_dim: int, hidden_dim: int, num_experts: int, top_k: int = 2, capacity_factor: Number | None = 1.25
    ) -> None:
        self.embed_dim, self.hidden_dim = size(embed_dim, "embed_dim"), size(hidden_dim, "hidden_dim")
        self.num_experts, self.top_k = size(num_experts, "num_experts"), size(top_k, "top_k")
        self.capacity_factor = None if capacity_factor is None else number(capacity_factor, "capacity_factor")
        if top_k > num_experts:
            raise HetuValueError(f"top_k is {top_k}, but there are only {num_experts} experts")
        if self.capacity_factor is not None and not 0 < self.capacity_factor < float("inf"):
            raise HetuValueError(f"capacity_factor is {capacity_factor}, but must be above 0 and finite, or None")
        self.router = Linear(embed_dim, num_experts, bias=False)
        self.gate_weight = uniform((num_experts, embed_dim, hidden_dim), embed_dim)
        self.up_weight = uniform((num_experts, embed_dim, hidden_dim), embed_dim)
        self.down_weight = uniform((num_experts, hidden_dim, embed_dim), hidden_dim)

    def _capacity(self, length: Op) -> Op:
        if self.capacity_factor is None:
            return length
        share = min(Fraction(str(round(self.capacity_factor, 6))) * self.top_k / self.num_experts, Fraction(1))
        return (length * share.numerator + (share.denominator - 1)) // share.denominator

    def _apply_experts(self, queues: Op, capacity: Op) -> Op:
        batch, width = queues.size(0), self.embed_dim
        x = queues.reshape(batch, self.num_experts, capacity, width).swapaxes(0, 1)
        x = x.reshape(self.num_experts, batch * capacity, width)
        hidden = ops.silu_op(ops.batch_matmul_op(x, self.gate_weight)) * ops.batch_matmul_op(x, self.up_weight)
        y = ops.batch_matmul_op(hidden, self.down_weight).reshape(self.num_experts, batch, capacity, width)
        return y.swapaxes(0, 1).reshape(batch, self.num_experts * capacity, width)

    def forward(self, x: Op) -> tuple[Op, Op]:
        """Returns the output, and the Switch Transformer's loss for balance, which is 1 if the load is even."""
        batch, length = x.size(0), x.size(1)
        capacity, choices = self._capacity(length), length * self.top_k
        probabilities = ops.softmax_op(self.router(x))
        experts = ops.topk_idx_op(probabilities, self.top_k)
        gates = ops.topk_val_op(probabilities, experts)
        if self.top_k > 1:
            gates = gates / gates.sum(-1, keepdims=True)

        experts = experts.reshape(batch, choices)
        chosen = ops.one_hot_op(experts, self.num_experts)
        places = (ops.cumsum_op(chosen, 1, exclusive=True) * chosen).sum(-1).astype("int64")
        fits = places < capacity
        slots = (experts * capacity + places) * fits
        # Tokens count from 1, so that an empty slot reads the row of zeros before them.
        tokens = (ops.arange_op(0, choices, dtype="int64") // self.top_k + 1).astype("float32") * fits
        holders = ops.scatter_add_op(ops.full_op((batch, self.num_experts * capacity), 0), 1, slots, tokens)
        queues = _rows(ops.pad_op(x, [[1, 0], [0, 0]]), holders)

        terms = _rows(self._apply_experts(queues, capacity), slots) * (gates.reshape(batch, choices) * fits).unsqueeze(
            -1
        )
        # Each sequence is balanced by itself, so that no worker needs another's routes.
        balance = (chosen.mean(1) * probabilities.mean(1)).sum(-1).mean() * self.num_experts
        return terms.reshape(batch, length, self.top_k, self.embed_dim).sum(2), balance
