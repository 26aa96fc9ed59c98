#include <algorithm>

#include "graph/control_primitives.h"
#include "hetu/ops/control.h"
#include "ops/variable.h"
#include "primitives/along_axis.h"
#include "primitives/distributed/replicas.h"
#include "primitives/ordering.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Value lower_assignment(Lowering& op, Value value) {
  const NodeData& variable = op.node.inputs[0].data();
  const Value state = op.state(variable, 0, variable.types.front());
  const Value next = broadcast(cast(value, state.dtype()), state.shape());
  assign(state, next);
  return next;
}

/// The value to assign. A training step keeps a trainable variable equal on all replicas: it takes their mean of what
/// follows from their own data, and otherwise the first one's random draw, which a mean would narrow.
Value common_value(const Lowering& op) {
  const Replicas* replicas = op.context.replicas;
  const Node& variable = op.node.inputs[0];
  if (replicas == nullptr || replicas->count == 1 || !variable.trainable() || !replicas->keeps_equal(variable.data()))
    return op[1];
  const std::vector<Node> sources = topological_order({op.node.inputs[1]});
  const bool from_data = std::ranges::any_of(sources, [&](const Node& node) {
    return node.data().op.traits.fed || (is_variable(node.data()) && replicas->per_rank(node.data()));
  });
  const auto draws = [](const Node& node) { return node.data().op.traits.random; };
  if (!from_data && std::ranges::none_of(sources, draws)) return op[1];
  const double first_only = replicas->index == 0 ? 1 : 0;
  const Value own = cast(op[1], arithmetic_dtype(op[0].dtype()));
  const Value share =
      fill(op.graph, {own.dtype(), {}}, from_data ? replicas->batch_share.value_or(1) / replicas->count : first_only);
  // What follows from an empty batch may be NaN.
  return replica_sum(select(share, own * share, fill_like(share, 0)));
}

void require_variable(NodeData& node) {
  const NodeData& variable = node.inputs[0].data();
  require_value(is_variable(variable) && !is_constant(variable), "{} is no variable with a value", variable);
}

constexpr OperatorTraits kAssigns{
    .exact = kAllInputs, .no_gradient = kAllInputs, .writes = only(0), .assigns = true, .prepare = require_variable};

const Operator kAssignOp{"assign(variable, value)", kAssigns,
                         [](Lowering& op) { return lower_assignment(op, common_value(op)); }};

const Operator kFillOp{"fill(variable; value: number)", kAssigns, [](Lowering& op) {
  const Value value = fill_like(op[0], op.scalar("value"));
  // In a branch, so is the variable; the constant follows it there.
  const Value read = op.outputs_of(0).front();
  return lower_assignment(
      op, read.made_by(kSwitch) ? switched(value, read.operand(1), read.producer->attributes.flag("side")) : value);
}};

/// The ids in order, with no row in the place of each that comes again later, and where they were.
std::pair<Value, Value> last_of_each(Value targets) {
  const int64_t count = targets.shape()[0];
  const Value order = flattened(emit(kArgsort, {reshape(targets, {1, count})}, {1, count}, {{"descending", false}}));
  const Value sorted = gather_rows(targets, order);
  const Value next = concat({slice_axis(sorted, 0, 1, count - 1), fill(targets.graph(), {DType::Int64, {1}}, -1)}, 0);
  return {select(equal(sorted, next), fill_like(sorted, -1), sorted), order};
}

Value lower_row_assignment(Lowering& op) {
  const NodeData& variable = op.node.inputs[0].data();
  const Value state = op.state(variable, 0, variable.types.front());
  require_shape(state.rank() > 0, "{} has no rows", state);
  const Replicas* replicas = op.context.replicas;
  require_value(
      replicas == nullptr || replicas->count == 1 || !op.node.inputs[0].trainable(),
      "replicas would each write their own rows to a trainable variable. Use assign_op, which keeps it equal");
  const Shape row = state.shape().slice(1);
  const Value given = broadcast(cast(op[2], state.dtype()), op[1].shape().followed_by(row));
  const Value ids = flattened(check_range(kCheckIds, op[1], state.shape()[0], -1));
  if (op.context.checking_only() || ids.count() == 0) return given;
  const Value rows = reshape(given, ids.shape().followed_by(row));
  if (ids.count() == 1) {
    assign_rows(state, ids, rows);
  } else {
    const auto [distinct, order] = last_of_each(ids);
    assign_rows(state, distinct, gather_rows(rows, order));
  }
  return given;
}

const Operator kAssignRowsOp{"assign_rows(variable, ids, rows)", kAssigns, lower_row_assignment};

}  // namespace

Node assign_op(const Node& variable, const Node& value, const Site& site) {
  return apply(kAssignOp, {variable, value}, {}, site);
}

Node fill_op(const Node& variable, const Scalar& value, const Site& site) {
  return apply(kFillOp, {variable}, {{"value", value}}, site);
}

}  // namespace hetu
