// The second half of a float32 batch norm, with what follows it.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"

namespace hetu::simd {

struct NormaliseRoutines {
  /// y = (x - center) * slope + offset, plus `addend` unless that is null. `factors` holds a row of each of the three.
  void (*normalise)(float* y, const float* x, const float* factors, const float* addend, bool relu, int64_t rows,
                    int64_t width);
};

HETU_SIMD_TABLE(NormaliseRoutines, normalise_routines)

}  // namespace hetu::simd
