// Loops over consecutive int64.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"
#include "primitives/elementwise_table.h"

namespace hetu::simd {

__extension__ using Int128 = __int128;

struct IntegerRoutines {
  /// Returns the codes of its faults. Operands that the function lacks must be readable too.
  int (*elementwise)(Elementwise function, int64_t* result, const int64_t* first, const int64_t* second,
                     const int64_t* third, int64_t count);

  Int128 (*sum)(const int64_t* x, int64_t count);
  void (*to_float)(void* to, const void* from, int64_t count);
};

HETU_SIMD_TABLE(IntegerRoutines, integer_routines)

}  // namespace hetu::simd
