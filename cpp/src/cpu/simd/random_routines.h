#pragma once

#include "cpu/simd/routines.h"

namespace hetu::simd {

struct RandomRoutines {
  /// Writes to `out` these elements, in [0, 1), of the `RandomSequence` of that key and step. They begin a block.
  void (*uniform)(float* out, uint64_t key, uint64_t step, Span elements);
};

HETU_SIMD_TABLE(RandomRoutines, random_routines)

}  // namespace hetu::simd
