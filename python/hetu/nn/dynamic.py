"""Embeddings that need no vocabulary."""

from typing import Any

from .. import _core, ops
from .._arguments import byte_count, choice, instance, integer, refuse, size
from ..graph._node import Op, site_for
from ..graph._variable import PlaceholderOp, Variable, new_variable
from ..initializers import random_normal
from ..runtime._executor import Executor
from .module import Layer
from .parameter import Parameter

__all__ = ["DynamicEmbedding"]


def _key(value: int | None, name: str) -> int | None:
    """A uint64 key has the bits of an int64."""
    return (
        None
        if value is None
        else integer(value - 2**64 if isinstance(value, int) and 2**63 <= value < 2**64 else value, name)
    )


def _mode(value: str | None, name: str) -> str | None:
    return None if value is None else choice(value, name, ("sum", "mean"))


class DynamicEmbedding(Layer):
    """A table with a row for each 64-bit key that training has met. A key without a row reads zeros.

    A key gets its row once it has occurred `min_count` times, and loses it after `max_age` steps without it. Past
    `max_rows` or `max_bytes`, the least recently used keys go. A row starts as `initializer` would, a result of
    `ht.init` with the shape of one row: by default normal, with a deviation of 0.01. The key `padding_idx` reads zeros.
    With a `mode`, "sum" or "mean", it pools bags of keys, as `embedding_bag_op` does.
    """

    _settings = {"padding_idx": _key, "mode": _mode}  # noqa: RUF012

    def __init__(
        self,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        mode: str | None = None,
        min_count: int = 1,
        max_age: int | None = None,
        max_rows: int | None = None,
        max_bytes: int | None = None,
        initializer: PlaceholderOp | None = None,
        dtype: Any = None,
    ) -> None:
        self.embedding_dim = size(embedding_dim, "embedding_dim")
        self.padding_idx, self.mode = _key(padding_idx, "padding_idx"), _mode(mode, "mode")
        self.min_count = integer(min_count, "min_count")
        self.max_age = None if max_age is None else integer(max_age, "max_age")
        self.max_rows = None if max_rows is None else integer(max_rows, "max_rows")
        self.max_bytes = None if max_bytes is None else byte_count(max_bytes, "max_bytes")
        start = random_normal((embedding_dim,), stddev=0.01) if initializer is None else initializer
        row = Variable("row", initializer=start, dtype=dtype)
        if row.shape != (embedding_dim,):
            refuse(initializer, "the initializer", f"a result of ht.init with the shape of one row, ({embedding_dim},)")
        site, group = site_for(None)
        limits = self.min_count, self.max_age, self.max_rows, self.max_bytes
        self.weight = Parameter(new_variable(_core.dynamic_table("table", row.handle, *limits, site), group))

    def forward(self, keys: Op, offsets: Op | None = None, weights: Op | None = None) -> Op:
        """Bags with `offsets` or `weights` are summed, unless the mode is "mean"."""
        if self.mode is None and offsets is None and weights is None:
            return ops.embedding_lookup_op(self.weight, keys, padding_idx=self.padding_idx)
        return ops.embedding_bag_op(self.weight, keys, offsets, self.mode or "sum", weights, self.padding_idx)

    def num_rows(self, executor: Executor) -> int:
        """How many keys have a row in `executor`, or on its servers."""
        return instance(executor, Executor, "executor").config._state.row_count(self.weight.handle)
