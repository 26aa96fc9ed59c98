#include "primitives/tables/embedding.h"

#include "primitives/along_axis.h"
#include "primitives/evaluation.h"
#include "primitives/inference/packed.h"

namespace hetu {
namespace {

Error explain_bad_offset(const Attributes& /*attributes*/, int64_t position) {
  return {ErrorKind::Index,
          message("the offsets are wrong at position {}. They must start at 0, never fall, and never pass the count of "
                  "ids. With include_last_offset they must end with that count",
                  position)};
}

Value flat_ids(Value scattered) { return reshape(scattered.operand(0), {scattered.operand(0).shape().elements()}); }

Value flat_rows(Value scattered) {
  return reshape(scattered.operand(1),
                 Shape{scattered.operand(0).shape().elements()}.followed_by(scattered.shape().slice(1)));
}

AxisLabels labels_of_rows(const Instruction& instruction) {
  const bool gathers = instruction.is(kGatherRows);
  const int ids = gathers ? 1 : 0;
  const Shape table = axes_in_order(gathers ? instruction.inputs[0].rank() : instruction.types[0].shape.rank());
  Shape places;
  for (int axis = 0; axis < instruction.inputs[static_cast<size_t>(ids)].rank(); ++axis) {
    places.push_back(instruction.is(kAssignRows) ? AxisLabels::kWhole : table.rank() + axis);
  }
  const Shape rows = places.followed_by(table.slice(1));
  if (gathers) return {{table, places}, {rows}, true, false, ids, 0};
  return {{places, rows}, {table}, true, false, ids, 0, false, instruction.is(kScatterRows) ? 1 : -1};
}

AxisLabels labels_of_one_hot(const Instruction& instruction) {
  return leading_axes(instruction, instruction.inputs[0].rank());
}

AxisLabels labels_of_strings(const Instruction& instruction) {
  return leading_axes(instruction, instruction.types[0].shape.rank());
}

AxisLabels labels_of_merge(const Instruction& instruction) {
  return by_position(instruction, [](int axis) { return axis > 0; });
}

Values gradient_of_gather_rows(const Backward& op) { return Values{scatter_rows(op[1], op.gradient, op[0].shape())}; }

Values gradient_of_scatter_rows(const Backward& op) { return Values{{}, gather_rows(op.gradient, op[0])}; }

}  // namespace

const Primitive kAssignBags{"assign_bags", PrimitiveKind::Kernel,   no_gradient, unsharded,
                            kMemoryBound,  PrecisionClass::Follows, kOutOfPlace, {.explain_fault = explain_bad_offset}};
const Primitive kHashIds{"hash_ids",   PrimitiveKind::Kernel,   no_gradient, pointwise,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kHashStrings{"hash_strings", PrimitiveKind::Kernel,   no_gradient, labels_of_strings,
                             kMemoryBound,   PrecisionClass::Follows, kOutOfPlace};
const Primitive kFindRows{"find_rows",  PrimitiveKind::Kernel,   no_gradient, unsharded,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kOneHot{"one_hot",    PrimitiveKind::Kernel,   no_gradient, labels_of_one_hot,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kMergeRows{"merge_rows", PrimitiveKind::Kernel, kNoGradientRule, labels_of_merge,
                           kMemoryBound, PrecisionClass::Full,  kOutOfPlace};
const Primitive kUpdateRows{"update_rows", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Follows, kOutOfPlace};
const Primitive kAssignRows{"assign_rows", PrimitiveKind::Kernel,   kNoGradientRule, labels_of_rows,
                            kMemoryBound,  PrecisionClass::Follows, kOutOfPlace};

const Primitive kGatherRows{
    "gather_rows",           PrimitiveKind::Kernel, gradient_of_gather_rows,           labels_of_rows, kMemoryBound,
    PrecisionClass::Follows, kOutOfPlace,           {.evaluate = evaluate_gather_rows}};

const Primitive kScatterRows{"scatter_rows", PrimitiveKind::Partial, gradient_of_scatter_rows,
                             labels_of_rows, kMemoryBound,           PrecisionClass::Full,
                             kOutOfPlace,    {.row_sparse = true}};

Value gather_rows(Value table, Value ids) {
  if (const Value rows = packed_rows(table, ids)) return rows;
  return emit(kGatherRows, {table, ids}, ids.shape().followed_by(table.shape().slice(1)));
}

Value scatter_rows(Value ids, Value rows, const Shape& table) {
  const Shape expected = ids.shape().followed_by(table.slice(1));
  require_shape(may_match(rows.shape(), expected), "the ids {} into a table {} need rows of shape {}, not {}", ids,
                table, expected, rows);
  // Rows are added, which half-precision types cannot be.
  const DType dtype = arithmetic_dtype(rows.dtype());
  return ids.graph().emit(kScatterRows, {ids, cast(rows, dtype)}, {{dtype, table}});
}

void assign_rows(Value state, Value ids, Value rows) {
  Instruction& write = *state.graph().emit(kAssignRows, {ids, cast(rows, state.dtype())}, {state.type()}).producer;
  write.targets = {state};
  write.origin.device = state.producer->origin.device;
}

std::pair<Value, Value> merge_rows(Value scattered) {
  Graph& graph = scattered.graph();
  const int64_t count = scattered.shape()[0];
  // The batch of a large job has more ids than the table has rows, so it is the table's gradient that should travel.
  if (const Value all = scattered.operand(0); graph.will_be_sharded && all.shape().elements() > count) {
    const Value reads = identity(scatter_rows(all, fill(graph, {DType::Float32, all.shape()}, 1), {count}));
    const Value ids = iota(graph, count, DType::Int64);
    return {select(cast(less(fill_like(reads, 0), reads), DType::Int64), ids, fill_like(ids, -1)), identity(scattered)};
  }
  const Value ids = flat_ids(scattered);
  const Value rows = flat_rows(scattered);
  const Value merged = graph.emit(kMergeRows, {ids, rows}, {ids.type(), rows.type()}, {{"rows", count}});
  return {merged, merged.sibling(1)};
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

}  // namespace hetu
