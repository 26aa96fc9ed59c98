#pragma once

#include "backend/server_client.h"
#include "core/recently_used.h"
#include "hetu/runtime/executor.h"
#include "ps/wire/operation.h"

namespace hetu {
struct UpdateRule;
}

namespace hetu::ps {

const UpdateRule& rule_named(const std::string& name);

/// A row for each of `count` ids, which are followed by -1.
struct SparseGradient {
  Tensor ids;
  Tensor rows;
  int64_t count;
};

/// Applies a rule to a shard through an ordinary executor, whose variables are the shard's very memory.
class ShardOptimizer {
 public:
  /// It adds the slots that `given` lacks.
  ShardOptimizer(const ServedRule& rule, std::vector<Tensor> given);

  /// The ids and rows of some pushes, in one of few lengths, so that plans are reused.
  SparseGradient join(std::span<const Operation* const> pushes) const;

  /// The states are there from now on.
  void move_to(std::vector<Tensor> moved);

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
