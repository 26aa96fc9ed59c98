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

void require_variable(NodeData& node) {
  const NodeData& variable = node.inputs[0].data();
  require_value(is_variable(variable) && !is_constant(variable), "{} is no variable with a value", variable);
}

constexpr OperatorTraits kAssigns{
    .exact = kAllInputs, .no_gradient = kAllInputs, .writes = only(0), .assigns = true, .prepare = require_variable};

const Operator kAssignOp{"assign(variable, value)", kAssigns, [](Lowering& op) { return lower_assignment(op, op[1]); }};

const Operator kFillOp{"fill(variable; value: number)", kAssigns, [](Lowering& op) {
  const Value value = fill_like(op[0], op.scalar("value"));
  // In a branch, so is the variable; the constant follows it there.
  const Value read = op.outputs_of(0).front();
  return lower_assignment(
      op, read.made_by(kSwitch) ? switched(value, read.operand(1), read.producer->attributes.flag("side")) : value);
}};

}  // namespace

Node assign_op(const Node& variable, const Node& value, const Site& site) {
  return apply(kAssignOp, {variable, value}, {}, site);
}

Node fill_op(const Node& variable, const Scalar& value, const Site& site) {
  return apply(kFillOp, {variable}, {{"value", value}}, site);
}

}  // namespace hetu
