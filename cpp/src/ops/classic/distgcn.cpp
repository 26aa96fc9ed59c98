#include "hetu/ops/distgcn.h"

#include <algorithm>

#include "core/parallel.h"
#include "graph/control_primitives.h"
#include "primitives/distributed/communication.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// The rows of one of `blocks` blocks.
int64_t rows_of_block(int64_t block, int64_t blocks, int64_t vertices) {
  const int64_t height = ceil_div(vertices, blocks);
  return std::clamp<int64_t>(vertices - block * height, 0, height);
}

/// The members of `group` from `first` on, `step` apart.
Communicator every(const Communicator& group, int first, int step, int count) {
  std::vector<int> ranks;
  ranks.reserve(static_cast<size_t>(count));
  for (int rank = first; std::ssize(ranks) < count; rank += step) {
    ranks.push_back(group.world_ranks()[static_cast<size_t>(rank)]);
  }
  return Communicator::group(ranks);
}

Value aggregate(Value adjacency, Value x, const Attributes& layout);
Value spread(Value adjacency, Value x, const Attributes& layout);

Values gradient_of_aggregated(const Backward& op) { return Values{{}, {}, spread(op[1], op.gradient, op.attributes)}; }
Values gradient_of_spread(const Backward& op) { return Values{{}, {}, aggregate(op[1], op.gradient, op.attributes)}; }

Values gradient_of_shared(const Backward& op) {
  return Values{all_reduce(op.gradient, Communicator::from_id(op.attributes.integer("weight_group")))};
}

// Each is its first input, with a gradient of its own.
const Primitive kAggregated{"aggregated", PrimitiveKind::View, gradient_of_aggregated,
                            unsharded,    kMemoryBound,        PrecisionClass::Follows,
                            kOutOfPlace};
const Primitive kSpread{"spread",     PrimitiveKind::View,     gradient_of_spread, unsharded,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kShared{"shared",     PrimitiveKind::View,     gradient_of_shared, unsharded,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

/// Zeros that lie in the branch of `x`, so that what reads them is skipped with it.
Value zeros_beside(Value x, const Shape& shape) {
  Guards guards;
  for (Instruction* instruction : x.graph().order) guards.add(*instruction);
  const Value zeros = fill(x.graph(), {x.dtype(), shape}, 0);
  const int guard = guards.of(x);
  return guard == Guards::kNone ? zeros : switched(zeros, guards.decision_of(guard), Guards::side_of(guard));
}

/// This rank's rows of the whole adjacency times the whole of `x`.
Value aggregate(Value adjacency, Value x, const Attributes& layout) {
  const Communicator column = Communicator::from_id(layout.integer("column_group"));
  const Communicator row = Communicator::from_id(layout.integer("row_group"));
  const int stages = column.size() / row.size();
  const Value own = stop_gradient(x);
  Values blocks;
  for (int root = row.rank() * stages; root < (row.rank() + 1) * stages; ++root) {
    const Shape shape{rows_of_block(root, column.size(), layout.integer("vertices")), x.shape()[1]};
    blocks.push_back(broadcast_from(root == column.rank() ? own : zeros_beside(own, shape), column, root));
  }
  const Value part = concat(blocks, 0);
  require_shape(may_match(adjacency.shape(), {x.size(0), part.size(0)}),
                "this rank's part of the adjacency is {}, but must have {} rows and {} columns", adjacency,
                x.shape()[0], part.shape()[0]);
  const Value product = x.graph().emit(kCsrMatmul, {adjacency, part}, {x.type()}, {{"transposed", false}});
  return emit(kAggregated, {all_reduce(product, row), adjacency, x}, x.shape(), layout);
}

/// The same for the transpose of the adjacency: each block of this rank's columns is summed on the rank that has it.
Value spread(Value adjacency, Value x, const Attributes& layout) {
  const Communicator column = Communicator::from_id(layout.integer("column_group"));
  const Communicator row = Communicator::from_id(layout.integer("row_group"));
  const int stages = column.size() / row.size();
  const TensorType part{x.dtype(), {adjacency.shape()[1], x.shape()[1]}};
  const Value product = x.graph().emit(kCsrMatmul, {adjacency, stop_gradient(x)}, {part}, {{"transposed", true}});
  Value own = zeros_beside(x, x.shape());
  int64_t first = 0;
  for (int root = row.rank() * stages; root < (row.rank() + 1) * stages; ++root) {
    const int64_t rows = rows_of_block(root, column.size(), layout.integer("vertices"));
    const Value sum = reduce_to_root(slice_axis(product, 0, first, rows), column, root);
    if (root == column.rank()) own = sum;
    first += rows;
  }
  return emit(kSpread, {all_reduce(own, row), adjacency, x}, x.shape(), layout);
}

Value lower_distgcn(Lowering& op) {
  const Attributes& layout = op.node.attributes;
  const Value features = op[1];
  require_shape(features.rank() == 2 && may_equal(features.size(0), op.integer("rows")),
                "the features are {}, but must be a matrix of this rank's {} rows", features, op.integer("rows"));
  if (op.inputs().size() == 2) return aggregate(op[0], features, layout);
  require_shape(op[2].rank() == 2 && may_equal(op[2].size(0), features.size(1)), "cannot multiply {} by {}", features,
                op[2]);
  const Value weight = emit(kShared, {op[2]}, op[2].shape(), layout);
  // The narrower matrix travels.
  if (weight.shape()[1] < weight.shape()[0]) return aggregate(op[0], matmul(features, weight), layout);
  return matmul(aggregate(op[0], features, layout), weight);
}

const Operator kDistGcnOp{"distgcn_15d", {.exact = only(0), .no_gradient = only(0), .sparse = only(0)}, lower_distgcn};

}  // namespace

int64_t GraphPartition::own_rows() const {
  require(group.rank() >= 0, ErrorKind::Value, "rank {} is no member of the group", Communicator::world().rank());
  require(replication >= 1 && group.size() % (int64_t{replication} * replication) == 0, ErrorKind::Value,
          "the replication is {}, but its square must divide the {} rank(s)", replication, group.size());
  require(vertices >= 0 && vertices < INT64_MAX / 2, ErrorKind::Value, "a graph cannot have {} vertices", vertices);
  return rows_of_block(group.rank() / replication, group.size() / replication, vertices);
}

Node distgcn_15d_op(const Node& adjacency, const Node& features, const Node& weight, const GraphPartition& partition,
                    const Site& site) {
  const auto& [group, vertices, copies, weight_group] = partition;
  const int64_t rows = partition.own_rows();
  const int part = group.rank() % copies;
  const Communicator column = every(group, part, copies, group.size() / copies);
  std::vector inputs{adjacency, features};
  if (weight.defined()) inputs.push_back(weight);
  return apply(kDistGcnOp, std::move(inputs),
               {{"rows", rows},
                {"vertices", vertices},
                {"row_group", every(group, group.rank() - part, 1, copies).id()},
                {"column_group", column.id()},
                {"weight_group", weight_group.value_or(column).id()}},
               site);
}

}  // namespace hetu
