#include "hetu/ops/recurrence.h"

#include "hetu/graph/apply.h"
#include "primitives/loops/loop.h"
#include "primitives/loops/recurrence.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

size_t state_count(const Attributes& attributes) { return RecurrenceForm::of(attributes).states(); }

/// The inputs before the initial states.
size_t parameter_count(const Attributes& attributes) {
  return static_cast<size_t>(2 + attributes.integer("biased") + attributes.integer("peepholes") +
                             attributes.integer("ragged"));
}

Value lower_recurrence(Lowering& op) {
  const RecurrenceForm form = RecurrenceForm::of(op.attributes);
  const Value x = op[0];
  const Value weight = op[1];
  require_shape(weight.rank() == 2 && may_equal(weight.size(0), form.gates() * weight.size(1)),
                "the weight is {}, but must be ({} * hidden, hidden)", weight, form.gates());
  require_shape(x.rank() == 3 && x.size(0) != 0 && may_equal(x.size(2), weight.size(0)),
                "the input is {}, but must be (length, batch, {}), with at least one step", x, weight.size(0));
  const TensorType state_type{x.dtype(), {x.size(1), weight.size(1)}};
  RecurrenceOperands operands{x, weight};
  size_t next = 2;
  if (op.flag("biased")) operands.bias = reshape(op[next++], {1, weight.size(0)});
  if (op.flag("peepholes")) operands.peepholes = reshape(op[next++], {3, weight.size(1)});
  if (op.flag("ragged")) operands.lengths = reshape(op[next++], {x.size(1), 1});
  operands.states.assign(op.inputs().begin() + static_cast<int64_t>(next), op.inputs().end());
  for (const Value state : operands.states)
    require_shape(may_match(state.shape(), state_type.shape), "an initial state is {}, but must be {}", state,
                  state_type.shape);
  if (op.context.checking_only()) {
    op.more_outputs.assign(form.states(), op.narrowed(stand_in(op.graph, state_type)));
    return stand_in(op.graph, stack_of(state_type, x.size(0)));
  }
  const Values outputs = recurrence(form, std::move(operands));
  for (const Value state : std::span(outputs).subspan(1)) op.more_outputs.push_back(op.narrowed(state));
  return outputs.front();
}

void check_recurrence(const Attributes& attributes, size_t operands) {
  const size_t parameters = parameter_count(attributes);
  require_value(operands >= parameters, "it has {} inputs, but its attributes call for {}", operands, parameters);
  require_value(operands == parameters || operands == parameters + state_count(attributes),
                "it got {} initial states, but its cell has {}", operands - parameters, state_count(attributes));
  const Shape& order = attributes.list("order");
  require_value(
      order.empty() || std::ranges::is_permutation(order, axes_in_order(RecurrenceForm::of(attributes).gates())),
      "the order {} must name each gate once", order);
}

// After the weight come, as the flags say, the bias of its product, an LSTM's peepholes for the input, output and
// forget gates, and each sample's length. Then come the initial states, if any. The "order" says where each gate lies.
const Operator kRecurrenceOp{
    "recurrence(x, weight, more...; cell: tanh|relu|lstm|gru|gru_reset_first, reverse: bool = 0, order: ints = [], "
    "biased: bool = 0, peepholes: bool = 0, ragged: bool = 0)",
    {.check = check_recurrence, .results = [](const Attributes& attributes) { return 1 + state_count(attributes); }},
    lower_recurrence};

}  // namespace

std::vector<Node> recurrence_op(const Node& x, const Node& weight, Cell cell, const std::vector<Node>& initial,
                                bool reverse, const Site& site) {
  std::vector inputs{x, weight};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  return results_of(apply(kRecurrenceOp, std::move(inputs), {{"cell", cell}, {"reverse", reverse}}, site), site);
}

std::vector<Node> recurrence_op(const Node& x, const Node& weight, const Node& bias, Cell cell,
                                const std::vector<Node>& initial, bool reverse, const Site& site) {
  std::vector inputs{x, weight, bias};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  const Attributes attributes{{"cell", cell}, {"reverse", reverse}, {"biased", true}};
  return results_of(apply(kRecurrenceOp, std::move(inputs), attributes, site), site);
}

}  // namespace hetu
