"""Operators that take ids. Integer ids are exact, and floats are truncated."""

from .. import _core
from .._arguments import Integers, integer, integers
from .._node import Ctx, Op, build

__all__ = ["embedding_lookup_gradient_op", "embedding_lookup_op", "one_hot_op"]


def embedding_lookup_op(embedding: Op, index: Op, ctx: Ctx = None) -> Op:
    """The rows of a table at `index`. An id out of range refuses the run. The table's gradient is row-sparse."""
    return build(_core.embedding_lookup_op, ctx, [embedding, index])


def embedding_lookup_gradient_op(vectors: Op, index: Op, embed_shape: Integers, ctx: Ctx = None) -> Op:
    """The gradient of a table of `embed_shape`, given that of its rows. It is fetched as IndexedSlices."""
    return build(_core.embedding_lookup_gradient_op, ctx, [vectors, index], integers(embed_shape, "embed_shape"))


def one_hot_op(node: Op, num_classes: int, ctx: Ctx = None) -> Op:
    """Appends an axis that is 1 at each id. An id out of range gives zeros."""
    return build(_core.one_hot_op, ctx, [node], integer(num_classes, "num_classes"))
