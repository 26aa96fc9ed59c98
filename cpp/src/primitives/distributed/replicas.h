// What a lowering does with the other replicas and micro-batches. These primitives are placeholders: partitioning
// replaces the first two by collectives, and splitting a step into phases the last.
#pragma once

#include <map>

#include "graph/lowering.h"

namespace hetu {

/// The part of one specialisation's context that concerns them.
struct Replicas {
  int count = 1;
  int index = 0;
  bool average = false;  ///< Whether gradients are averaged over the replicas, and not summed.
  bool sync_batch_norm = false;
  bool average_micro_batches = false;
  std::optional<DType> grad_dtype;

  /// Set on all replicas if their batches differ in size: this one's, as a multiple of their mean.
  std::optional<double> batch_share;

  /// Whether each replica has its own values of a variable, whose gradient then needs no sum.
  std::function<bool(const NodeData&)> per_rank;

  /// Whether the run is a training step, after which all replicas must have equal copies of a variable.
  std::function<bool(const NodeData&)> keeps_equal;

  /// Replicas may differ in how many rows their row-sparse gradients have. The lowering notes its own counts, and
  /// pads to the capacities, which are the largest counts of any replica; with none, to its own.
  std::vector<int64_t> row_capacities;
  std::vector<int64_t> row_counts;

  // What the lowerings note for train/batch_weight.h.
  Values seeds;                                                ///< Of the backward passes that may hold a collective.
  std::map<std::pair<size_t, size_t>, Value> inputs_to_weigh;  ///< The weight, by instruction and input.
  std::map<std::tuple<size_t, int, const NodeData*>, Value> weighted;  ///< A step and its norm share these.
};

/// The sum over the replicas. A second input is the state of the variable whose gradient it is. With the attribute
/// "dtype", it travels in that half type.
extern const Primitive kReplicaSum;
extern const Primitive kReplicaGather;  ///< Joins the replicas' values along axis 0.
extern const Primitive kMicroBatchMean;

Value replica_sum(Value x);
Value micro_batch_mean(Value x);

/// Whether its result holds values of other processes.
inline bool joins_ranks(const Instruction& instruction) {
  return instruction.primitive->communicates || instruction.is(kReplicaSum);
}

bool is_alltoall(const NodeData& node);

/// What a backward pass should start from in the place of `seed`.
Value noted_seed(Replicas& replicas, Value seed);

/// `sum`, divided by the count of replicas if they average.
Value averaged(const Replicas& replicas, Value sum);

/// What the replicas' gradients, dense or row-sparse, come to. `variable` is the state that it will update, or none.
Value combine_gradients(Replicas& replicas, Value gradient, Value variable);

}  // namespace hetu
