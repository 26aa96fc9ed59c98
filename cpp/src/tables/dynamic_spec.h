#pragma once

#include <cstdint>
#include <optional>

#include "core/sampler.h"
#include "hetu/core/dynamic_table.h"
#include "hetu/core/shape.h"

namespace hetu {

/// The most rows of a dynamic table in one process. In a graph it has this many, and so have its gradient and its
/// optimizer's states, though only those that hold a key have memory.
inline constexpr int64_t kDynamicRows = (int64_t{1} << 31) - 7;

inline bool has_dynamic_rows(const TensorType& type) { return !type.shape.empty() && type.shape[0] == kDynamicRows; }

/// The type of `count` rows of a tensor.
inline TensorType with_rows(TensorType type, int64_t count) {
  type.shape[0] = count;
  return type;
}

struct DynamicSpec {
  TensorType type;
  DynamicTableOptions options;
  // A row starts as `Sampler::draw_row` has it, or else filled.
  std::optional<Sampler> sampler;
  uint64_t seed = 0;
  uint64_t number = 0;
  double fill = 0;
  int shards = 1;  ///< They share its caps equally.
};

/// Throws if one is out of range.
void check_options(const DynamicTableOptions& options);

}  // namespace hetu
