// Rotary position embedding.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// Vectors with contiguous elements, by head and position.
struct HeadVectors {
  StoredFloats first;
  int64_t head;
  int64_t position;
};

struct RotaryRoutines {
  /// Writes `count` cosines and sines, padded to the widest vector, as `frequencies` is. Those count whole turns.
  void (*cosines_and_sines)(float* cosines, float* sines, double position, const double* frequencies, int64_t count);

  /// `y = x * cosines + partners * sines`, for `positions` of each head. The tables have a row of `table_row` for each
  /// position, with an angle for each element if `interleaved`, and otherwise for each of the first half.
  void (*rotate)(HeadVectors y, HeadVectors x, int64_t heads, Rows positions, const float* cosines, const float* sines,
                 int64_t table_row, bool interleaved);
};

HETU_SIMD_TABLE(RotaryRoutines, rotary_routines)

}  // namespace hetu::simd
