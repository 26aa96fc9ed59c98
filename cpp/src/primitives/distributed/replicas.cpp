#include "primitives/distributed/replicas.h"
#include "primitives/tables/embedding.h"

#include <algorithm>

#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Values gradient_of_replica_sum(const Backward& op) { return Values{replica_sum(op.gradient)}; }

}  // namespace

const Primitive kReplicaSum{"replica_sum", PrimitiveKind::Kernel, gradient_of_replica_sum,
                            unsharded,     kMemoryBound,          PrecisionClass::Follows,
                            kOutOfPlace};
const Primitive kReplicaGather{"replica_gather", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                               kMemoryBound,     PrecisionClass::Follows, kOutOfPlace};
const Primitive kMicroBatchMean{"micro_batch_mean", PrimitiveKind::Kernel,   kNoGradientRule, linear_pointwise,
                                kMemoryBound,       PrecisionClass::Follows, kOutOfPlace};

Value averaged(const Replicas& replicas, Value sum) {
  return replicas.average && replicas.count > 1 ? sum / replicas.count : sum;
}

namespace {

/// Gathers lists of `count` rows, which are padded to the longest that any replica has.
class ReplicaLists {
 public:
  ReplicaLists(Replicas& replicas, int64_t count)
      : replicas_(replicas.count),
        count_(count),
        capacity_(replicas.row_capacities.empty() ? count : replicas.row_capacities[replicas.row_counts.size()]) {
    replicas.row_counts.push_back(count);
  }

  int64_t capacity() const { return capacity_; }

  Value operator()(Value x, const Shape& row, double padding) const {
    const Value list = reshape(x, Shape{count_}.followed_by(row));
    const Value padded = embed(list, Section(list.shape()), Shape{capacity_}.followed_by(row), padding);
    return emit(kReplicaGather, {padded}, Shape{capacity_ * replicas_}.followed_by(row));
  }

 private:
  int replicas_;
  int64_t count_;
  int64_t capacity_;
};

Value gather_rows_of(Replicas& replicas, Value gradient) {
  const Shape row = gradient.shape().slice(1);
  const ReplicaLists by_id(replicas, gradient.operand(0).shape().elements());
  const Value ids = by_id(gradient.operand(0), {}, -1);
  const Value rows = gradient.operand(1);
  if (!rows.made_by(kGatherRows) || !rows.operand(1).made_by(kAssignBags))
    return scatter_rows(ids, by_id(averaged(replicas, rows), row, 0), gradient.shape());
  // All ids of a bag have one gradient, which travels once.
  const ReplicaLists by_bag(replicas, rows.operand(0).shape()[0]);
  const Value own = rows.operand(1);
  const Value bags = select(less(own, fill_like(own, 0)), own, own + by_bag.capacity() * replicas.index);
  const Value gradients = by_bag(averaged(replicas, rows.operand(0)), row, 0);
  return scatter_rows(ids, gather_rows(gradients, by_id(bags, {}, -1)), gradient.shape());
}

}  // namespace

Value replica_sum(Value x) { return emit(kReplicaSum, {x}, x.shape()); }

Value noted_seed(Replicas& replicas, Value seed) {
  const auto joins = [](const Instruction* instruction) { return joins_ranks(*instruction); };
  if (replicas.count == 1 || std::ranges::none_of(seed.graph().order, joins)) return seed;
  // A value of its own, which no rule takes for a constant.
  return replicas.seeds.emplace_back(identity(seed));
}

Value micro_batch_mean(Value x) {
  const Value mean = emit(kMicroBatchMean, {for_arithmetic(x)}, x.shape());
  mean.producer->phase = Phase::Update;
  return mean;
}

Value combine_gradients(Replicas& replicas, Value gradient, Value variable) {
  if (gradient.made_by(kScatterRows)) return replicas.count > 1 ? gather_rows_of(replicas, gradient) : gradient;
  Values inputs{for_arithmetic(gradient)};
  if (variable) inputs.push_back(variable);
  Attributes attributes;
  if (replicas.grad_dtype) attributes.add({"dtype", static_cast<int>(*replicas.grad_dtype)});
  return averaged(replicas, emit(kReplicaSum, std::move(inputs), gradient.shape(), attributes));
}

}  // namespace hetu
