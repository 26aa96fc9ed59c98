"""Recurrent layers, over (length, batch, features), or with `batch_first` over (batch, length, features)."""

from collections.abc import Sequence
from types import MappingProxyType

from .. import ops
from .._arguments import Number, choice, refuse, size
from ..graph._node import Op
from ._common import drop_rate, flag, linear, uniform
from .module import Layer

__all__ = ["GRU", "LSTM", "RNN"]


def recurrent_layers(
    x: Op,
    initial: Sequence[Op],
    weights: Sequence[Sequence[Sequence[Op]]],
    cell: str,
    dropout: float,
    batch_first: bool,
) -> list[Op]:
    """The last layer's outputs, and then each kind of final state.

    Each direction of each layer has its weights for the input and for the state, and perhaps their biases.
    """
    x = ops.transpose_op(x, (1, 0, 2)) if batch_first else x
    # Refuses states that were made for another count of layers.
    initial = [ops.unflatten_op(state, 0, [sum(map(len, weights))]) for state in initial]
    finals: list[list[Op]] = []
    for layer, directions in enumerate(weights):
        x = ops.dropout_op(x, 1 - dropout) if layer and dropout else x
        outputs = []
        for reverse, (of_input, of_state, *biases) in enumerate(directions):
            into, across = biases or (None, None)
            # Only a GRU tells the two biases apart.
            if biases and cell != "gru":
                into, across = biases[0] + biases[1], None
            gates, states = linear(x, of_input, into), [state[len(finals)] for state in initial]
            output, *final = ops.recurrence_op(gates, of_state, cell, states, bool(reverse), bias=across)
            outputs.append(output)
            finals.append(final)
        x = ops.concatenate_op(outputs, -1)
    stacked = [ops.concatenate_op([state[None] for state in kind]) for kind in zip(*finals, strict=True)]
    return [ops.transpose_op(x, (1, 0, 2)) if batch_first else x, *stacked]


class _Recurrent(Layer):
    _cell = "lstm"
    _settings = MappingProxyType({"dropout": drop_rate, "batch_first": flag})

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: Number = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.input_size, self.hidden_size = size(input_size, "input_size"), size(hidden_size, "hidden_size")
        self.num_layers, self.dropout = size(num_layers, "num_layers"), drop_rate(dropout, "dropout")
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self._directions = ["", "_reverse"] if bidirectional else [""]
        gates = hidden_size * {"lstm": 4, "gru": 3}.get(self._cell, 1)
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            shapes = {"weight_ih": [gates, inputs], "weight_hh": [gates, hidden_size]}
            shapes |= {"bias_ih": [gates], "bias_hh": [gates]} if bias else {}
            for direction in self._directions:
                for name, shape in shapes.items():
                    setattr(self, f"{name}_l{layer}{direction}", uniform(shape, hidden_size))

    def _layers(self, x: Op, initial: Sequence[Op]) -> list[Op]:
        names = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] if self.bias else [])]
        weights = [
            [[vars(self)[f"{name}_l{layer}{direction}"] for name in names] for direction in self._directions]
            for layer in range(self.num_layers)
        ]
        return recurrent_layers(x, initial, weights, self._cell, self.dropout, self.batch_first)


class LSTM(_Recurrent):
    """Returns `output, (h_n, c_n)`. States are (layers * directions, batch, hidden), and start at zero or at `hx`."""

    def forward(self, x: Op, hx: tuple[Op, Op] | None = None) -> tuple[Op, tuple[Op, Op]]:
        if hx is not None and (not isinstance(hx, Sequence) or len(hx) != 2):
            refuse(hx, "hx", "a pair of nodes: the hidden state and the cell state")
        output, hidden, cell = self._layers(x, hx or ())
        return output, (hidden, cell)


class GRU(_Recurrent):
    """Returns `output, h_n`. The state, (layers * directions, batch, hidden), starts at zero or at `hx`."""

    _cell = "gru"

    def forward(self, x: Op, hx: Op | None = None) -> tuple[Op, Op]:
        output, hidden = self._layers(x, () if hx is None else [hx])
        return output, hidden


class RNN(_Recurrent):
    """Elman's net. Returns `output, h_n`. The state, (layers * directions, batch, hidden), starts at 0 or `hx`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: Number = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self._cell = self.nonlinearity = choice(nonlinearity, "nonlinearity", ("tanh", "relu"))
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)

    def forward(self, x: Op, hx: Op | None = None) -> tuple[Op, Op]:
        output, hidden = self._layers(x, () if hx is None else [hx])
        return output, hidden
