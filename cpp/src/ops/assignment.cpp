#include "graph/control_primitives.h"
#include "hetu/ops/control.h"
#include "ops/variable.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value lower_assignment(Lowering& op, Value value) {
  const NodeData& variable = op.node.inputs[0].data();
  const Value state = op.state(variable, 0, variable.types.front());
  const Value next = broadcast(cast(value, state.dtype()), state.shape());
  assign(state, next);
  return next;
}

constexpr OperatorTraits kAssigns{.exact = kAllInputs, .no_gradient = kAllInputs, .assigns = true};

const Operator kAssignOp{"assign", kAssigns, [](Lowering& op) { return lower_assignment(op, op[1]); }};

const Operator kFillOp{"fill", kAssigns, [](Lowering& op) {
  const Value value = fill_like(op[0], op.number("value"));
  // In a branch, so is the variable; the constant follows it there.
  const Value read = op.outputs_of(0).front();
  return lower_assignment(
      op, read.made_by(kSwitch) ? switched(value, read.operand(1), read.producer->attributes.flag("side")) : value);
}};

Node apply_assignment(const Operator& op, std::vector<Node> inputs, Attributes attributes, const Site& site) {
  require_argument(is_variable(inputs[0].data()), op, site, "{} is no variable with a value", inputs[0].data());
  return apply(op, std::move(inputs), std::move(attributes), site);
}

}  // namespace

Node assign_op(const Node& variable, const Node& value, const Site& site) {
  return apply_assignment(kAssignOp, {variable, value}, {}, site);
}

Node fill_op(const Node& variable, double value, const Site& site) {
  return apply_assignment(kFillOp, {variable}, {{"value", value}}, site);
}

}  // namespace hetu
