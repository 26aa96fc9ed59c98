// The primitives that sort and that sum up along an axis.
#pragma once

#include <bit>

#include "graph/typed_graph.h"

namespace hetu {

/// Of each row of an f64 or i64 matrix: the first indices, as many as the output is wide, in the order of `sort_key`
/// and then of index.
extern const Primitive kArgsort;

/// The running sums along axis 1 of [outer, extent, inner]; from its end if "reverse".
extern const Primitive kCumsum;

Value cumsum(Value lines, bool reverse);

/// A number that rises with the value, or falls if `descending`.
constexpr uint64_t sort_key(int64_t value, bool descending) {
  const uint64_t key = static_cast<uint64_t>(value) ^ (uint64_t{1} << 63);
  return descending ? ~key : key;
}

/// The two zeros are equal, and so are all NaNs, which lie past infinity.
constexpr uint64_t sort_key(double value, bool descending) {
  const auto bits = std::bit_cast<int64_t>(value);
  const int64_t size = bits & INT64_MAX;
  if (size > int64_t{0x7ff} << 52) return sort_key(int64_t{INT64_MAX}, descending);
  return sort_key(bits < 0 ? -size : size, descending);
}

}  // namespace hetu
