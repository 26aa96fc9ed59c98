"""Operators that take ids. Integer ids are exact, and floats are truncated."""

from .._arguments import Integers, choice, integer, integers, seed_bits
from ..graph._node import Attribute, Ctx, Op, apply, size_of

__all__ = [
    "embedding_bag_op",
    "embedding_lookup_gradient_op",
    "embedding_lookup_op",
    "hash_ids_op",
    "hash_strings_op",
    "one_hot_op",
]


def _padding(padding_idx: int | None) -> dict[str, Attribute]:
    return {} if padding_idx is None else {"padded": True, "padding": integer(padding_idx, "padding_idx")}


def embedding_lookup_op(embedding: Op, index: Op, ctx: Ctx = None, padding_idx: int | None = None) -> Op:
    """The rows of a table at `index`. An id out of range refuses the run. The table's gradient is row-sparse.

    The id `padding_idx` reads zeros, and its row is never updated. A negative one counts from the end. If the ids come
    from `hash_ids_op`, it is the id before hashing.
    """
    return apply("embedding_lookup", ctx, [embedding, index], **_padding(padding_idx))


def embedding_bag_op(
    embedding: Op,
    index: Op,
    offsets: Op | None = None,
    mode: str = "sum",
    weights: Op | None = None,
    padding_idx: int | None = None,
    include_last_offset: bool = False,
    ctx: Ctx = None,
) -> Op:
    """The "sum" or "mean" of the table's rows for each bag of ids. A sum may have `weights`, one for each id.

    `offsets` has the position in the vector `index` where each bag starts, and with `include_last_offset` also the end
    of the last. Without offsets, the bags are the last axis of `index`. `padding_idx` is left out, and an empty bag
    gives zeros. The table's gradient is row-sparse. Fed ids and weights may differ in length from run to run without
    a new plan, if nothing reads them but bags and `hash_ids_op`.
    """
    inputs = [embedding, index, *(node for node in (offsets, weights) if node is not None)]
    options = {"mean": choice(mode, "mode", ("sum", "mean")) == "mean", "last_offset": bool(include_last_offset)}
    return apply(
        "embedding_bag" if offsets is None else "ragged_embedding_bag", ctx, inputs, **options, **_padding(padding_idx)
    )


def hash_ids_op(node: Op, num_buckets: int, seed: int = 0, ctx: Ctx = None) -> Op:
    """Spreads any integers evenly over the int64 ids below `num_buckets`, alike on all devices and releases."""
    signed = (seed_bits(seed) ^ 2**63) - 2**63
    return apply("hash_ids", ctx, [node], buckets=integer(num_buckets, "num_buckets"), seed=signed)


def hash_strings_op(node: Op, ctx: Ctx = None) -> Op:
    """The int64 key of each string, alike on all devices and releases. The empty string gives -1.

    Strings are uint8 with a last axis for their bytes, as `ht.encode_strings` makes them. A placeholder that this
    reads may also be fed lists or arrays of str.
    """
    keys = apply("hash_strings", ctx, [node])
    vars(node)["_holds_strings"] = True
    return keys


def embedding_lookup_gradient_op(vectors: Op, index: Op, embed_shape: Integers, ctx: Ctx = None) -> Op:
    """The gradient of a table of `embed_shape`, given that of its rows. It is fetched as IndexedSlices."""
    return apply("embedding_lookup_gradient", ctx, [vectors, index], shape=integers(embed_shape, "embed_shape"))


def one_hot_op(node: Op, num_classes: int | Op, ctx: Ctx = None, *, out_of_range: str = "error") -> Op:
    """Appends an axis that is 1 at each id. The id -1 gives zeros.

    Any other id out of range refuses the run, unless `out_of_range` is "zeros", as routing by capacity needs.
    """
    lenient = choice(out_of_range, "out_of_range", ("error", "zeros")) == "zeros"
    return apply("one_hot", ctx, [node], classes=size_of(num_classes, "num_classes"), lenient=lenient)
