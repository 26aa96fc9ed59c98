#include "hetu/ops/recurrence.h"

#include "graph/outputs.h"
#include "primitives/primitives.h"
#include "primitives/section.h"

namespace hetu {
namespace {

size_t state_count(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }

/// The states after one step. Empty `states` stand for zeros, which need no arithmetic.
Values next_states(Cell cell, Value gates, Value weight, const Values& states) {
  if (!states.empty()) gates = gates + matmul(states[0], swap_axes(weight));
  if (cell != Cell::Lstm) return {elementwise(cell == Cell::Tanh ? Elementwise::Tanh : Elementwise::Relu, {gates})};
  const int64_t hidden = weight.shape()[1];
  const auto part = [&](int64_t number) { return slice_axis(gates, 1, number * hidden, hidden); };
  Value memory = sigmoid(part(0)) * tanh(part(2));
  if (!states.empty()) memory = sigmoid(part(1)) * states[1] + memory;
  return {sigmoid(part(3)) * tanh(memory), memory};
}

Value lower_recurrence(Lowering& op) {
  const auto cell = static_cast<Cell>(op.integer("cell"));
  const Value x = op[0];
  const Value weight = op[1];
  const int64_t gates = cell == Cell::Lstm ? 4 : 1;
  require_shape(weight.rank() == 2 && weight.shape()[0] == gates * weight.shape()[1],
                "the weight is {}, but must be ({} * hidden, hidden)", weight, gates);
  require_shape(x.rank() == 3 && x.shape()[0] > 0 && x.shape()[2] == weight.shape()[0],
                "the input is {}, but must be (length, batch, {}), with at least one step", x, weight.shape()[0]);
  const int64_t length = x.shape()[0];
  const Shape state_shape{x.shape()[1], weight.shape()[1]};
  Values states(op.inputs().begin() + 2, op.inputs().end());
  for (const Value state : states)
    require_shape(state.shape() == state_shape, "an initial state is {}, but must be {}", state, state_shape);

  Values steps(static_cast<size_t>(length));
  for (int64_t count = 0; count < length; ++count) {
    const int64_t time = op.flag("reverse") ? length - 1 - count : count;
    states = next_states(cell, reshape(slice_axis(x, 0, time, 1), x.shape().slice(1)), weight, states);
    steps[static_cast<size_t>(time)] = states[0];
  }
  for (const Value state : states) op.more_outputs.push_back(op.narrowed(state));
  return reshape(concat(steps, 0), Shape{length}.followed_by(state_shape));
}

const Operator kRecurrenceOp{"recurrence", lower_recurrence};

}  // namespace

std::vector<Node> recurrence_op(const Node& x, const Node& weight, Cell cell, const std::vector<Node>& initial,
                                bool reverse, const Site& site) {
  require_argument(initial.empty() || initial.size() == state_count(cell), kRecurrenceOp, site,
                   "it got {} initial states, but its cell has {}", initial.size(), state_count(cell));
  std::vector inputs{x, weight};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  const Attributes attributes{{"cell", static_cast<int64_t>(cell)}, {"reverse", reverse}};
  return outputs_of(apply(kRecurrenceOp, std::move(inputs), attributes, site), 1 + state_count(cell), site);
}

}  // namespace hetu
