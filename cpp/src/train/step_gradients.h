// The gradients that one training step follows: combined over replicas and micro-batches, averaged over some runs,
// and measured.
#pragma once

#include "graph/lowering.h"

namespace hetu {

/// The node that holds the sums of the gradients of `variables` between the runs of one step.
Node gradient_sums(const std::vector<Node>& variables, bool weighted, const Site& site);

/// The node whose value is the `norm` of such a step. `weight` and `sums` may be undefined, and `variables` empty.
Node step_norm(std::vector<Node> gradients, std::vector<Node> variables, const Node& weight, const Node& sums,
               const Site& site);

/// How many inputs of a training node or of its norm are the weight of the batch: one or none.
inline size_t weight_inputs(const NodeData& node) { return node.attributes.has("weighted") ? 1 : 0; }

/// How many of a training node's inputs its maker gave: the gradients, the variables and any weight.
inline size_t given_inputs(const NodeData& training) {
  return 2 * static_cast<size_t>(training.attributes.integer("variables")) + weight_inputs(training);
}

class StepGradients {
 public:
  /// The gradients are the first `count` inputs of `op`, and with `has_variables` their variables come next, and
  /// then any weight. Input `sums`, if there is one, is a `gradient_sums` node.
  StepGradients(const Lowering& op, size_t count, bool has_variables, std::optional<size_t> sums);

  /// The mean of the runs so far. Without sums it is this run's gradient, which may be row-sparse.
  Value operator[](size_t index) const { return means_[index]; }

  /// For a mean of row-sparse gradients, a column that is not zero at the rows which any of them had. Otherwise none.
  Value rows_seen(size_t index) const { return rows_seen_[index]; }

  /// An f64 scalar that is 0 if this replica's batch counts for nothing. None if all batches count alike.
  Value own_weight() const { return weight_; }

  /// An f64 scalar: whether any batch of the step so far has a weight. None if that is certain.
  Value has_weight() const;

  /// The f64 root of the sum of the squares of all means.
  Value norm() const;

  /// An f64 scalar that is finite only if this run's gradients are. The `norm` may be none; where it can serve, no
  /// gradient is read again.
  Value checksum(Value norm) const;

  /// Adds this run to the sums unless `counts` is 0, or clears them if it is the last of `runs`. Returns whether
  /// that is so. Both are f64 scalars; `counts` may be none.
  Value accumulate(int64_t runs, Value counts) const;

 private:
  void weigh(const Lowering& op, size_t input);
  void combine(const Lowering& op, size_t index, const NodeData* variable);
  Value sum_over(const Values& values, const std::function<Value(Value)>& term) const;

  Values gradients_;
  Values states_;
  Values sums_;
  Values means_;
  Values rows_seen_;
  std::vector<bool> per_rank_;
  Value weight_;
  Value total_weight_;  // of the runs so far, each a mean over replicas and micro-batches; only if a node gives it
};

}  // namespace hetu
