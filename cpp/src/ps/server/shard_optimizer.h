#pragma once

#include "backend/server_client.h"
#include "core/recently_used.h"
#include "hetu/runtime/executor.h"

namespace hetu {
struct UpdateRule;
}

namespace hetu::ps {

/// Applies a rule to a shard through an ordinary executor, whose variables are the shard's very memory.
class ShardOptimizer {
 public:
  /// Takes over the slots of `previous` if that has the same rule with other hyperparameters.
  ShardOptimizer(const ServedRule& rule, const Tensor& values, const ShardOptimizer* previous);

  /// The count of ids, at least `count`, to give `apply` with -1 for the rest. There are few, so that plans are reused.
  int64_t padded(int64_t count) const;

  /// The gradient is dense, or else a row for each id.
  void apply(const ServedStep& step, const Tensor& gradient, const Tensor& ids = {});

  bool moves_all_rows() const;

  const ServedRule rule;
  std::vector<Tensor> states;  ///< The values, then the slots.

 private:
  struct Program {
    double l2reg;
    double weight_decay;
    Executor executor;
  };

  Executor& executor_for(const ServedStep& step);
  std::vector<Feed> feeds(const ServedStep& step, const Tensor& gradient) const;

  const UpdateRule& formulas_;
  Node gradient_;
  Node ids_;
  Node rate_;
  Node count_;
  RecentlyUsed<Program> programs_{4};
};

/// Zeros that take no memory until they are written.
Tensor lazy_zeros(const Shape& shape, DType dtype);

}  // namespace hetu::ps
