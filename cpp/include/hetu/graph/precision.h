#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hetu/core/dtype.h"

namespace hetu {

/// `Flex16` simulates 16-bit mantissas that share one exponent for each tensor, which Autoflex predicts.
enum class Numerics : uint8_t { Float, Flex16 };

/// The backward pass starts from the scale in place of 1, so that small gradients survive in half precision.
/// A run with a gradient that is not finite is an overflow, and updates nothing.
struct LossScaling {
  std::optional<bool> dynamic;    ///< Whether the scale adapts. By default it does for Float16.
  std::optional<double> initial;  ///< By default 65,536 if the scale adapts, and otherwise there is none.
  int64_t grow_every = 2000;      ///< Runs in a row without an overflow.
  int64_t shrink_every = 1;       ///< Overflows in a row.
  double growth = 2;
  double shrinkage = 0.5;  ///< The scale stops at 1.
};

/// The arithmetic of an executor's runs.
struct Precision {
  std::optional<DType> amp;  ///< Float16 or BFloat16.
  Numerics numerics = Numerics::Float;
  bool check_nan = false;  ///< Refuse a run in which a node makes a NaN.

  // These two need `amp`.
  LossScaling loss_scaling;
  std::vector<std::string> black_list;  ///< Names of operators or of nodes that must compute in float32.

  bool adapts_loss_scale() const { return amp && loss_scaling.dynamic.value_or(amp == DType::Float16); }
  bool scales_loss() const { return adapts_loss_scale() || (amp && loss_scaling.initial); }
  double initial_loss_scale() const { return scales_loss() ? loss_scaling.initial.value_or(65536) : 1; }

  /// Throws if the options are out of range, or exclude each other.
  void validate() const;
};

}  // namespace hetu
