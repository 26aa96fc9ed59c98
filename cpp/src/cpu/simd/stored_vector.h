// How routines read and write `StoredFloats`.
#pragma once

#include "cpu/simd/half_vector.h"
#include "cpu/simd/stored.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Calls `body(pointer)` with the type that the elements have.
template <class Body>
[[gnu::always_inline]] inline void with_elements(StoredFloats x, const Body& body) {
  if (x.format == FloatFormat::Float32) body(static_cast<float*>(x.data));
  else if (x.format == FloatFormat::BFloat16) body(static_cast<BFloat16*>(x.data));
  else body(static_cast<Float16*>(x.data));
}

inline int64_t element_bytes(StoredFloats x) { return x.format == FloatFormat::Float32 ? 4 : 2; }

inline StoredFloats advanced(StoredFloats x, int64_t elements) {
  return {static_cast<char*>(x.data) + elements * element_bytes(x), x.format};
}

/// Calls `body(lanes)` for a vector with `count` lanes in use.
template <class Body>
[[gnu::always_inline]] inline void with_lanes(int64_t count, const Body& body) {
  if (count >= kLanes<float>) body(AllLanes{});
  else body(FirstLanes{count});
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
