#include "hetu/ops/recurrence.h"

#include "hetu/graph/apply.h"
#include "primitives/primitives.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Cell cell_of(const Attributes& attributes) { return static_cast<Cell>(attributes.integer("cell")); }
size_t state_count(const Attributes& attributes) { return cell_of(attributes) == Cell::Lstm ? 2 : 1; }

int gate_count(const Attributes& attributes) {
  if (cell_of(attributes) <= Cell::Relu) return 1;
  return cell_of(attributes) == Cell::Lstm ? 4 : 3;
}

/// The inputs before the initial states.
size_t parameter_count(const Attributes& attributes) {
  return static_cast<size_t>(2 + attributes.integer("biased") + attributes.integer("peepholes") +
                             attributes.integer("ragged"));
}

/// One layer in one direction, unrolled.
class Recurrence {
 public:
  explicit Recurrence(Lowering& op) : op_(op), cell_(cell_of(op.attributes)), gates_(gate_count(op.attributes)) {
    const Value x = op[0];
    const Value weight = op[1];
    require_shape(weight.rank() == 2 && may_equal(weight.size(0), gates_ * weight.size(1)),
                  "the weight is {}, but must be ({} * hidden, hidden)", weight, gates_);
    require_shape(x.rank() == 3 && x.size(0) != 0 && may_equal(x.size(2), weight.size(0)),
                  "the input is {}, but must be (length, batch, {}), with at least one step", x, weight.size(0));
    state_type_ = {x.dtype(), {x.size(1), weight.size(1)}};
    size_t next = 2;
    if (op.flag("biased")) bias_ = reshape(op[next++], {1, weight.size(0)});
    if (op.flag("peepholes")) peepholes_ = reshape(op[next++], {3, weight.size(1)});
    if (op.flag("ragged")) lengths_ = reshape(op[next++], {x.size(1), 1});
    states_.assign(op.inputs().begin() + static_cast<int64_t>(next), op.inputs().end());
    for (const Value state : states_)
      require_shape(may_match(state.shape(), state_type_.shape), "an initial state is {}, but must be {}", state,
                    state_type_.shape);
  }

  Value run() {
    const Size length = op_[0].size(0);
    const TensorType type{state_type_.dtype, Shape{length}.followed_by(state_type_.shape)};
    if (op_.context.checking_only()) {
      op_.more_outputs.assign(state_count(op_.attributes), op_.narrowed(stand_in(op_.graph, state_type_)));
      return stand_in(op_.graph, type);
    }
    // Zeros need no arithmetic in the plain cells.
    if (states_.empty() && (bias_ || peepholes_ || lengths_ || cell_ >= Cell::Gru))
      states_.assign(state_count(op_.attributes), fill(op_.graph, state_type_, 0));
    Values outputs(static_cast<size_t>(length));
    for (int64_t count = 0; count < length; ++count) {
      const int64_t time = op_.flag("reverse") ? int64_t{length} - 1 - count : count;
      outputs[static_cast<size_t>(time)] = step(time);
    }
    for (const Value state : states_) op_.more_outputs.push_back(op_.narrowed(state));
    return reshape(concat(outputs, 0), type.shape);
  }

 private:
  Value step(int64_t time) {
    const Value x = reshape(slice_axis(op_[0], 0, time, 1), op_[0].shape().slice(1));
    Values next = cell_ >= Cell::Gru ? gru(x) : plain(states_.empty() ? x : x + recur(states_[0]));
    if (!lengths_) return (states_ = std::move(next)).front();
    const Value running = less(fill_like(lengths_, time), lengths_);
    for (size_t i = 0; i < next.size(); ++i) states_[i] = select(running, next[i], states_[i]);
    return select(running, next[0], fill_like(next[0], 0));
  }

  /// One gate's columns, by its number in PyTorch's order.
  Value gate(Value all, int number) const {
    const int64_t hidden = state_type_.shape[1];
    return slice_axis(all, 1, (op_.list("order").empty() ? number : op_.list("order")[number]) * hidden, hidden);
  }

  Value recur(Value h, std::optional<int> only_gate = {}) const {
    const auto part = [&](Value all) { return only_gate ? gate(all, *only_gate) : all; };
    const Value product = matmul(h, part(swap_axes(op_[1])));
    return bias_ ? product + part(bias_) : product;
  }

  Values plain(Value gates) const {
    if (cell_ != Cell::Lstm) return {elementwise(cell_ == Cell::Tanh ? Elementwise::Tanh : Elementwise::Relu, {gates})};
    const auto opened = [&](int number, int64_t peephole, Value memory) {
      return sigmoid(peepholes_ ? gate(gates, number) + slice_axis(peepholes_, 0, peephole, 1) * memory
                                : gate(gates, number));
    };
    const Value old = states_.empty() ? Value{} : states_[1];
    Value memory = opened(0, 0, old) * tanh(gate(gates, 2));
    if (old) memory = opened(1, 2, old) * old + memory;
    return {opened(3, 1, memory) * tanh(memory), memory};
  }

  Values gru(Value x) const {
    const Value h = states_[0];
    const Value all = cell_ == Cell::Gru ? recur(h) : Value{};
    const auto past = [&](int number) { return all ? gate(all, number) : recur(h, number); };
    const Value reset = sigmoid(gate(x, 0) + past(0));
    const Value update = sigmoid(gate(x, 1) + past(1));
    return {(1 - update) * tanh(gate(x, 2) + (all ? reset * past(2) : recur(reset * h, 2))) + update * h};
  }

  Lowering& op_;
  Cell cell_;
  int gates_;
  TensorType state_type_;
  Value bias_, peepholes_, lengths_;
  Values states_;  // empty for zeros
};

void check_recurrence(const Attributes& attributes, size_t operands) {
  const size_t parameters = parameter_count(attributes);
  require_value(operands >= parameters, "it has {} inputs, but its attributes call for {}", operands, parameters);
  require_value(operands == parameters || operands == parameters + state_count(attributes),
                "it got {} initial states, but its cell has {}", operands - parameters, state_count(attributes));
  const Shape& order = attributes.list("order");
  require_value(order.empty() || std::ranges::is_permutation(order, axes_in_order(gate_count(attributes))),
                "the order {} must name each gate once", order);
}

// After the weight come, as the flags say, the bias of its product, an LSTM's peepholes for the input, output and
// forget gates, and each sample's length. Then come the initial states, if any. The "order" says where each gate lies.
const Operator kRecurrenceOp{
    "recurrence(x, weight, more...; cell: tanh|relu|lstm|gru|gru_reset_first, reverse: bool = 0, order: ints = [], "
    "biased: bool = 0, peepholes: bool = 0, ragged: bool = 0)",
    {.check = check_recurrence, .results = [](const Attributes& attributes) { return 1 + state_count(attributes); }},
    [](Lowering& op) { return Recurrence(op).run(); }};

}  // namespace

std::vector<Node> recurrence_op(const Node& x, const Node& weight, Cell cell, const std::vector<Node>& initial,
                                bool reverse, const Site& site) {
  std::vector inputs{x, weight};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  return results_of(apply(kRecurrenceOp, std::move(inputs), {{"cell", cell}, {"reverse", reverse}}, site), site);
}

}  // namespace hetu
