// The gradients that one training step follows: combined over replicas and micro-batches, averaged over some runs,
// and measured.
#pragma once

#include "graph/lowering.h"

namespace hetu {

/// The node that holds the sums of the gradients of `variables` between the runs of one step.
Node gradient_sums(const std::vector<Node>& variables, const Site& site);

/// The node whose value is the `norm` of such a step. `sums` may be undefined.
Node step_norm(std::vector<Node> gradients, const Node& sums, const Site& site);

class StepGradients {
 public:
  /// The gradients are the first `count` inputs of `op`, and with `has_variables` their variables come next. Input
  /// `sums`, if there is one, is a `gradient_sums` node.
  StepGradients(const Lowering& op, size_t count, bool has_variables, std::optional<size_t> sums);

  /// The mean of the runs so far. Without sums it is this run's gradient, which may be row-sparse.
  Value operator[](size_t index) const { return means_[index]; }

  /// For a mean of row-sparse gradients, a column that is not zero at the rows which any of them had. Otherwise none.
  Value rows_seen(size_t index) const { return rows_seen_[index]; }

  /// The f64 root of the sum of the squares of all means.
  Value norm() const;

  /// An f64 scalar that is finite only if this run's gradients are.
  Value checksum() const;

  /// Adds this run to the sums unless `counts` is 0, or clears them if it is the last of `runs`. Returns whether
  /// that is so. Both are f64 scalars; `counts` may be none.
  Value accumulate(int64_t runs, Value counts) const;

 private:
  void combine(const Lowering& op, size_t index, const NodeData* variable);

  Values gradients_;
  Values states_;
  Values sums_;
  Values means_;
  Values rows_seen_;
};

}  // namespace hetu
