#pragma once

#include <cstdint>
#include <span>

#include "hetu/core/shape.h"

namespace hetu {

/// A variable's random initial values. Each depends on its place alone, so a shard can be drawn without the rest.
struct Sampler {
  enum class Distribution : uint8_t { Uniform, Normal, TruncatedNormal };

  Distribution distribution = Distribution::Uniform;
  double offset = 0;
  double scale = 1;

  /// The elements from `first` on, in row-major order, of the variable that has this `number`.
  void draw(std::span<float> values, uint64_t seed, uint64_t number, int64_t first = 0) const;
  /// The row of a dynamic table that `key` starts with.
  void draw_row(void* row, const TensorType& type, uint64_t seed, uint64_t number, int64_t key) const;
};

}  // namespace hetu
