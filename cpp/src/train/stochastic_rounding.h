// Rounds to half precision without a bias, so that steps below a variable's spacing add up over time.
#pragma once

#include "graph/lowering.h"

namespace hetu {

/// An element's draw depends only on the executor's seed, the step, the tensor's number and the element's place in
/// it. So it is the same on every replica, device and count of threads, and for a dense or a row-sparse update.
class StochasticRounding {
 public:
  /// `step` is an f64 scalar that differs from one update to the next.
  StochasticRounding(const Lowering& op, Value step);

  /// Moves each element of the float32 `x` to one of its two neighbours in `dtype`, with the odds that keep its mean.
  /// `ids`, if set, say which rows of the tensor `x` holds.
  Value operator()(Value x, DType dtype, int64_t number, Value ids) const;

 private:
  Value thresholds(const Shape& shape, int64_t number, Value ids) const;

  Value seed_;
  Value step_;
};

}  // namespace hetu
