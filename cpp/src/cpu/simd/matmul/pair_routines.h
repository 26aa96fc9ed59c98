#pragma once

// The dot products of each two rows of a small matrix, and their gradient.

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

struct Pairs {
  /// The floats of scratch memory that either routine needs.
  int64_t scratch() const { return (rows + 16) * (rows + width + 16); }

  int64_t rows;
  int64_t width;
  int64_t offset;  ///< -1 leaves out the product of a row with itself.
};

struct PairRoutines {
  void (*products)(float* out, const float* x, Pairs pairs, float* scratch);
  void (*gradient)(float* out, const float* gradient, const float* x, Pairs pairs, float* scratch);
};

HETU_SIMD_TABLE(PairRoutines, pair_routines)

}  // namespace hetu::simd
