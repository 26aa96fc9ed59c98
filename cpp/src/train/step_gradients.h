// The gradients that one training step follows: combined over replicas and micro-batches, averaged over some runs,
// and measured.
#pragma once

#include "graph/lowering.h"
#include "train/remote_variables.h"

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

/// The state of such a node that is not 0 at the rows which the gradients of its variable `index` have had.
inline StateKey marks_of_sum(const NodeData& sums, size_t index) {
  return {sums.id, static_cast<int64_t>(2 + 2 * index)};
}

/// Whether it is such a norm, or a training node that clips by it.
bool measures_norm(const NodeData& node);

class StepGradients {
 public:
  /// The gradients are the first `count` inputs of `op`, and with `has_variables` their variables come next, and
  /// then any weight. Input `sums`, if there is one, is a `gradient_sums` node.
  StepGradients(const Lowering& op, size_t count, bool has_variables, std::optional<size_t> sums);

  /// The mean of the runs so far. Without sums it is this run's gradient, which may be row-sparse.
  Value operator[](size_t index) const { return means_[index]; }

  /// For a mean of row-sparse gradients, a column that is not zero at the rows which any of them had. Otherwise none.
  Value rows_seen(size_t index) const { return rows_seen_[index]; }

  /// How the servers are to take a gradient that is theirs, times `factor` if there is one.
  ServedUpdate served_update(size_t index, Value factor) const;

  /// An f64 scalar: whether any batch of the step so far has a weight. None if that is certain.
  Value has_weight() const;

  /// The f64 root of the sum of the squares of all means.
  Value norm() const;

  /// An f64 scalar that is finite only if this run's gradients are. The `norm` may be none; where it can serve, no
  /// gradient is read again.
  Value checksum(Value norm) const;

  /// Adds this run to the sums unless `counts` is 0, or clears them if it is the last of `runs`. Returns whether
  /// that is so. Both are f64 scalars; `counts` may be none.
  Value accumulate(int64_t runs, Value counts);

 private:
  /// A variable's sum and rows seen, with this run's gradient in them: whole, or only the rows at `ids`.
  struct Sum {
    Value values;
    Value ids;
  };

  void add_to_sum(const Lowering& op, const NodeData& sums, size_t index);
  Value squares_on_servers() const;
  Value local_norm() const;
  bool sums_on_host(size_t index) const { return !sums_.empty() && !sums_[index].values; }
  void weigh(const Lowering& op, size_t input);
  void combine(const Lowering& op, size_t index, const NodeData* variable);
  Value sum_over(const Values& values, const std::function<Value(Value)>& term) const;

  Values gradients_;
  Values states_;
  std::vector<Sum> sums_;  // none for a table on servers
  Values means_;
  Values rows_seen_;
  std::vector<bool> per_rank_;
  std::vector<const NodeData*> served_;  // null for what this worker holds
  Value divisor_;                        // of the sums
  Value last_;                           // whether this run ends the step
  Value weight_;
  Value total_weight_;  // of the runs so far, each a mean over replicas and micro-batches; only if a node gives it
};

}  // namespace hetu
