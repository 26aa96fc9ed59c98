"""Recurrent layers. On the CPU a layer is one loop, whatever the length. On a GPU it is unrolled."""

from collections.abc import Sequence

from .._arguments import choice
from ..graph._node import Ctx, Op, apply, nodes_of, results_of

__all__ = ["recurrence_op"]


def recurrence_op(
    x: Op,
    weight: Op,
    cell: str = "lstm",
    initial: Sequence[Op] = (),
    reverse: bool = False,
    ctx: Ctx = None,
    *,
    bias: Op | None = None,
) -> list[Op]:
    """Steps a "tanh", "relu", "lstm" or "gru" cell along `x`, (length, batch, gates): the inputs' share of the gates.

    Each step adds the last hidden state times the transpose of `weight`, (gates, hidden). An LSTM's gates are input,
    forget, cell and output, and a GRU's are reset, update and new.
    `bias`, (gates), is added to that product, so a GRU resets it too.
    `initial` is empty, for zeros, or has the hidden state and an LSTM's cell state.
    Returns the hidden states of all steps, (length, batch, hidden), and then the final states, each (batch, hidden).
    """
    kind = choice(cell, "cell", ("tanh", "relu", "lstm", "gru"))
    inputs = [x, weight, *([] if bias is None else [bias]), *nodes_of(initial, "initial")]
    return results_of(apply("recurrence", ctx, inputs, cell=kind, reverse=bool(reverse), biased=bias is not None))
