"""Recurrent layers. They are unrolled once the length is known, so they have gradients, and each length has a plan."""

from collections.abc import Sequence

from .. import _core
from .._arguments import choice
from ..graph._node import Ctx, Op, handle_of, handles_of, nodes_of, site_for

__all__ = ["recurrence_op"]


def recurrence_op(
    x: Op, weight: Op, cell: str = "lstm", initial: Sequence[Op] = (), reverse: bool = False, ctx: Ctx = None
) -> list[Op]:
    """Steps a "tanh", "relu" or "lstm" cell along `x`, (length, batch, gates): the inputs' share of the gates.

    Each step adds the last hidden state times the transpose of `weight`, (gates, hidden). An LSTM's gates are input,
    forget, cell and output. `initial` is empty, for zeros, or has the hidden state and an LSTM's cell state.
    Returns the hidden states of all steps, (length, batch, hidden), and then the final states, each (batch, hidden).
    """
    kind, states = _core.Cell[choice(cell, "cell", _core.Cell.__members__)], nodes_of(initial, "initial")
    site, group = site_for(ctx)
    operands = handle_of(x, "x"), handle_of(weight, "weight")
    handles = _core.recurrence_op(*operands, kind, handles_of(states), bool(reverse), site)
    return [Op(handle, [x, weight, *states], group) for handle in handles]
