// Vectors of operands whose format is known only at run time. A branch at each costs less than memory does, and one
// loop serves every mixture. Where T is double, so are all elements, whatever their format says.
#pragma once

#include "cpu/simd/stored_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T, class Lanes>
[[gnu::always_inline]] inline Vector<T> read(StoredFloats from, int64_t i, Lanes lanes) {
  if constexpr (__is_same(T, float)) {
    if (__builtin_expect(from.format != FloatFormat::Float32, 0)) {
      return from.format == FloatFormat::BFloat16 ? load_floats(static_cast<const BFloat16*>(from.data) + i, lanes)
                                                  : load_floats(static_cast<const Float16*>(from.data) + i, lanes);
    }
  }
  return load(static_cast<const T*>(from.data) + i, lanes);
}

template <class T, class Lanes>
[[gnu::always_inline]] inline void write(StoredFloats to, int64_t i, Vector<T> vector, Lanes lanes) {
  if constexpr (__is_same(T, double)) store(static_cast<T*>(to.data) + i, vector, lanes);
  else with_elements(to, [=](auto* data) { store_floats(data + i, vector, lanes); });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
