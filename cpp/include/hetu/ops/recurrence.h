// Recurrent layers. On the CPU a layer is one loop, whatever the length. On a GPU it is unrolled.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

enum class Cell : uint8_t { Tanh, Relu, Lstm, Gru, GruResetFirst };

/// Steps `cell` along `x`, (length, batch, gates): the inputs' share of the gates, with all biases. Each step adds the
/// last hidden state times the transpose of `weight`, (gates, hidden). An LSTM's gates are input, forget, cell and
/// output, and a GRU's reset, update and new. `GruResetFirst` resets the state before that product. `initial` is empty,
/// for zeros, or has the hidden state and an LSTM's cell state, each (batch, hidden). Returns the hidden states of all
/// steps, (length, batch, hidden), and then the final states.
std::vector<Node> recurrence_op(const Node& x, const Node& weight, Cell cell = Cell::Lstm,
                                const std::vector<Node>& initial = {}, bool reverse = false, const Site& site = {});

/// The same with a `bias`, (gates), that is added to the state's product. A GRU resets it along with that product.
std::vector<Node> recurrence_op(const Node& x, const Node& weight, const Node& bias, Cell cell,
                                const std::vector<Node>& initial = {}, bool reverse = false, const Site& site = {});

}  // namespace hetu
