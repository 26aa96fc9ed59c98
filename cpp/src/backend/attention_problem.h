// One use of a primitive of attention, as the kernels of every device see it.
#pragma once

#include "backend/backend.h"
#include "core/runs.h"

namespace hetu {

struct AttentionProblem {
  enum class Pass : uint8_t { Forward, Gradient, MaskGradient };

  /// An argument of the launch and its strides, which are 0 along an axis of extent 1.
  struct Operand {
    int argument = -1;  ///< Negative if this use has none such.
    int64_t batch = 0;
    int64_t head = 0;
    int64_t row = 0;
    int64_t column = 0;

    constexpr explicit operator bool() const { return argument >= 0; }
    bool operator==(const Operand&) const = default;
  };

  explicit AttentionProblem(const KernelSpec& spec);

  constexpr int64_t key_heads() const { return heads / group; }
  bool operator==(const AttentionProblem&) const = default;

  Pass pass;
  DType dtype;
  int64_t batch;
  int64_t heads;
  int64_t group;  ///< How many consecutive heads share their keys and values.
  int64_t queries;
  int64_t keys;
  int64_t width;
  int64_t value_width;
  int64_t reach;  ///< Query i sees the keys below i + reach.
  double scale;
  double keep_prob;
  uint64_t number;
  Runs draws;  ///< No head's have a gap within them.
  Operand q, k, v, mask, seed, step, out, statistics, gradient, dq, dk, dv, dmask;
  Operand cached_keys, cached_values, starts, lengths;
};

}  // namespace hetu
