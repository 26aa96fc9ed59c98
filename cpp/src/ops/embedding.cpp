#include "hetu/ops/embedding.h"

#include "ops/along_axis.h"

namespace hetu {
namespace {

Value checked_ids(Value ids, const Shape& table) {
  require_shape(!table.empty(), "a table needs an axis of rows");
  require(table[0] > 0 || ids.shape().elements() == 0, ErrorKind::Index, "no id is in range: the table has 0 rows");
  return check_range(kCheckIds, ids, table[0], {});
}

Value flat_ids(Value scattered) { return reshape(scattered.operand(0), {scattered.operand(0).shape().elements()}); }

Value flat_rows(Value scattered) {
  return reshape(scattered.operand(1),
                 Shape{scattered.operand(0).shape().elements()}.followed_by(scattered.shape().slice(1)));
}

const Operator kLookupOp{"embedding_lookup", {.exact = kAllInputs, .no_gradient = only(1)}, [](Lowering& op) {
  return gather_rows(op[0], checked_ids(op[1], op[0].shape()));
}};

const Operator kLookupGradientOp{
    "embedding_lookup_gradient", {.exact = kAllInputs, .no_gradient = only(1)}, [](Lowering& op) {
  return scatter_rows(checked_ids(op[1], op.list("shape")), op[0], op.list("shape"));
}};

const Operator kOneHotOp{"one_hot", {.exact = kAllInputs, .no_gradient = kAllInputs}, [](Lowering& op) {
  const Shape shape = op[0].shape().followed_by({op.integer("classes")});
  return op.graph.emit(kOneHot, {cast(op[0], DType::Int64)}, {{DType::Float32, shape}});
}};

}  // namespace

const Primitive kOneHot{"one_hot", PrimitiveKind::Kernel, no_gradient};
const Primitive kMergeRows{"merge_rows"};
const Primitive kAssignRows{"assign_rows"};

const Primitive kGatherRows{"gather_rows", PrimitiveKind::Kernel,
                            [](const Backward& op) { return Values{scatter_rows(op[1], op.gradient, op[0].shape())}; }};

const Primitive kScatterRows{
    .name = "scatter_rows",
    .kind = PrimitiveKind::Partial,
    .gradient = [](const Backward& op) { return Values{{}, gather_rows(op.gradient, op[0])}; },
    .row_sparse = true,
};

Value gather_rows(Value table, Value ids) {
  return emit(kGatherRows, {table, ids}, ids.shape().followed_by(table.shape().slice(1)));
}

Value scatter_rows(Value ids, Value rows, const Shape& table) {
  const Shape expected = ids.shape().followed_by(table.slice(1));
  require_shape(rows.shape() == expected, "the ids {} into a table {} need rows of shape {}, not {}", ids, table,
                expected, rows);
  // Rows are added, which half-width types cannot be.
  const DType dtype = arithmetic_dtype(rows.dtype());
  return ids.graph().emit(kScatterRows, {ids, cast(rows, dtype)}, {{dtype, table}});
}

void assign_rows(Value state, Value ids, Value rows) {
  Instruction& write = *state.graph().emit(kAssignRows, {ids, cast(rows, state.dtype())}, {state.type()}).producer;
  write.targets = {state};
  write.origin.device = state.producer->origin.device;
}

Value merge_rows(Value scattered) {
  const Value ids = flat_ids(scattered);
  const Value rows = flat_rows(scattered);
  return ids.graph().emit(kMergeRows, {ids, rows}, {ids.type(), rows.type()}, {{"rows", scattered.shape()[0]}});
}

Value join_scatters(const Values& scatters) {
  Values ids;
  Values rows;
  for (const Value scattered : scatters) {
    ids.push_back(flat_ids(scattered));
    rows.push_back(flat_rows(scattered));
  }
  return scatter_rows(concat(ids, 0), concat(rows, 0), scatters.front().shape());
}

Node embedding_lookup_op(const Node& table, const Node& ids, const Site& site) {
  return apply(kLookupOp, {table, ids}, {}, site);
}

Node embedding_lookup_gradient_op(const Node& gradient, const Node& ids, const Shape& table_shape, const Site& site) {
  return apply(kLookupGradientOp, {gradient, ids}, {{"shape", table_shape}}, site);
}

Node one_hot_op(const Node& ids, int64_t classes, const Site& site) {
  require_argument(classes >= 0, kOneHotOp, site, "there cannot be {} classes", classes);
  return apply(kOneHotOp, {ids}, {{"classes", classes}}, site);
}

}  // namespace hetu
