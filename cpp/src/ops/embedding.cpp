#include "hetu/ops/embedding.h"

#include <algorithm>

#include "ops/primitives.h"

namespace hetu {
namespace {

/// From here on a float may be the rounding of another id.
int64_t exact_ids(DType dtype) {
  switch (dtype) {
    case DType::Float32: return int64_t{1} << 24;
    case DType::Float16: return int64_t{1} << 11;
    case DType::BFloat16: return int64_t{1} << 8;
    default: return INT64_MAX;
  }
}

Value checked_ids(Value ids, const Shape& table) {
  require_shape(!table.empty(), "a table needs an axis of rows");
  require(table[0] > 0 || ids.shape().elements() == 0, ErrorKind::Index, "no id is in range: the table has 0 rows");
  return ids.graph().emit(kCheckIds, {ids}, {{DType::Int64, ids.shape()}},
                          {{"rows", std::min(table[0], exact_ids(ids.dtype()))}, {"table_rows", table[0]}});
}

Error explain_bad_id(const Attributes& attributes, int64_t id) {
  const int64_t rows = attributes.integer("table_rows");
  if (id >= 0 && id < rows) {
    return {
        ErrorKind::Index,
        message("the id {} is a float too large to be exact, and may stand for another row. Give the ids as integers",
                id)};
  }
  return {ErrorKind::Index, message("the id {} is out of range. The table has {} rows, so ids run from 0 to {}",
                                    id == kFaultyNumber ? "nan" : std::to_string(id), rows, rows - 1)};
}

Value scatter_rows(Value ids, Value rows, const Shape& table) {
  const Shape expected = ids.shape().followed_by(table.slice(1));
  require_shape(rows.shape() == expected, "the ids {} into a table {} need rows of shape {}, not {}", ids, table,
                expected, rows);
  // Rows are added, which half-width types cannot be.
  const DType dtype = arithmetic_dtype(rows.dtype());
  return ids.graph().emit(kScatterRows, {ids, cast(rows, dtype)}, {{dtype, table}});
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

const Primitive kCheckIds{.name = "check_ids", .gradient = no_gradient, .explain_fault = explain_bad_id};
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
