"""Recurrent layers. They are unrolled once the length is known, so they have gradients, and each length has a plan."""

from collections.abc import Sequence

from .._arguments import choice
from ..graph._node import Ctx, Op, apply, nodes_of, results_of

__all__ = ["recurrence_op"]


def recurrence_op(
    x: Op, weight: Op, cell: str = "lstm", initial: Sequence[Op] = (), reverse: bool = False, ctx: Ctx = None
) -> list[Op]:
    """Steps a "tanh", "relu", "lstm" or "gru" cell along `x`, (length, batch, gates): the inputs' share of the gates.

    Each step adds the last hidden state times the transpose of `weight`, (gates, hidden). An LSTM's gates are input,
    forget, cell and output, and a GRU's are reset, update and new.
    `initial` is empty, for zeros, or has the hidden state and an LSTM's cell state.
    Returns the hidden states of all steps, (length, batch, hidden), and then the final states, each (batch, hidden).
    """
    kind = choice(cell, "cell", ("tanh", "relu", "lstm", "gru"))
    inputs = [x, weight, *nodes_of(initial, "initial")]
    return results_of(apply("recurrence", ctx, inputs, cell=kind, reverse=bool(reverse)))
