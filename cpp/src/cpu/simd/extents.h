// The sizes and strides that routines take. They count elements.
#pragma once

#include <cstdint>

namespace hetu::simd {

/// The widest vector of any level.
inline constexpr int kMaxVectorBytes = 64;

struct Strides2d {
  int64_t row;
  int64_t column;
};

/// Consecutive rows of one width, or a range of them.
struct Rows {
  int64_t count;
  int64_t width;
};

struct Span {
  int64_t begin;
  int64_t end;
};

}  // namespace hetu::simd
