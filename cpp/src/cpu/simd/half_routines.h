// Conversions between consecutive floats and half-precision elements, which round as `convert` in element_types.h does.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"

namespace hetu::simd {

struct HalfRoutines {
  using Convert = void (*)(void* to, const void* from, int64_t count);

  Convert to_float16;
  Convert to_bfloat16;
  Convert from_float16;
  Convert from_bfloat16;
};

HETU_SIMD_TABLE(HalfRoutines, half_routines)

}  // namespace hetu::simd
