#include "primitives/distributed/replicas.h"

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

Value gather_rows_of(Replicas& replicas, Value gradient) {
  const int64_t count = gradient.operand(0).shape().elements();
  const size_t number = replicas.row_counts.size();
  const int64_t capacity = replicas.row_capacities.empty() ? count : replicas.row_capacities[number];
  replicas.row_counts.push_back(count);
  const auto gathered = [&](Value x, const Shape& row, double padding) {
    const Value list = reshape(x, Shape{count}.followed_by(row));
    const Value padded = embed(list, Section(list.shape()), Shape{capacity}.followed_by(row), padding);
    return emit(kReplicaGather, {padded}, Shape{capacity * replicas.count}.followed_by(row));
  };
  const Value ids = gathered(gradient.operand(0), {}, -1);
  const Value rows = gathered(gradient.operand(1), gradient.shape().slice(1), 0);
  return scatter_rows(ids, averaged(replicas, rows), gradient.shape());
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
