// Stores that go past the cache, and so need not first read the lines that they overwrite.
#pragma once

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Whether `address` begins a cache line. Only whole lines gain.
inline bool begins_line(const void* address) { return reinterpret_cast<uintptr_t>(address) % 64 == 0; }

/// `to` must be aligned as a vector is.
template <class T>
void stream(T* to, Vector<T> vector) {
#ifdef __AVX512F__
  _mm512_stream_ps(reinterpret_cast<float*>(to), __builtin_bit_cast(__m512, vector));
#elif defined(__AVX2__)
  _mm256_stream_ps(reinterpret_cast<float*>(to), __builtin_bit_cast(__m256, vector));
#else
  store(to, vector);
#endif
}

/// Other threads may see such stores late, unless this follows them.
inline void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
