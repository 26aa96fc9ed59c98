// Vectors of the level that is being compiled, and loops over them.
//
// All code in this folder but dispatch.cpp lives in that level's namespace and calls no inline function from outside
// it: the linker keeps one copy of each, and might pick one that this machine cannot run.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace hetu::simd::HETU_SIMD_LEVEL {

#ifdef __AVX512F__
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Doubles [[gnu::vector_size(kVectorBytes)]] = double;
using Ints [[gnu::vector_size(kVectorBytes)]] = int32_t;

Floats vector_of(float);
Doubles vector_of(double);

template <class T>
using Vector = decltype(vector_of(T{}));

template <class T>
inline constexpr int64_t kLanes = kVectorBytes / static_cast<int64_t>(sizeof(T));

template <class T>
Vector<T> splat(T value) {
  return value - Vector<T>{};
}

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

/// Which lanes of a vector lie within its array.
struct AllLanes {};
struct FirstLanes {
  int64_t count;
};

template <class T>
auto mask_of(FirstLanes lanes) {
  Vector<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = static_cast<T>(lane);
  return numbers < splat(static_cast<T>(lanes.count));
}

template <class T>
Vector<T> load(const T* from, AllLanes /*lanes*/ = {}) {
  Vector<T> vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
void store(T* to, Vector<T> vector, AllLanes /*lanes*/ = {}) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

/// The other lanes are zero.
template <class T>
Vector<T> load(const T* from, FirstLanes lanes) {
#ifdef __AVX512F__
  const auto mask = static_cast<__mmask16>((1U << (lanes.count * (sizeof(T) / sizeof(float)))) - 1);
  return __builtin_bit_cast(Vector<T>, _mm512_maskz_loadu_ps(mask, from));
#elif defined(__AVX2__)
  const auto mask = __builtin_bit_cast(__m256i, mask_of<T>(lanes));
  return __builtin_bit_cast(Vector<T>, _mm256_maskload_ps(reinterpret_cast<const float*>(from), mask));
#else
  Vector<T> vector{};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < lanes.count) __builtin_memcpy(reinterpret_cast<T*>(&vector) + lane, from + lane, sizeof(T));
  }
  return vector;
#endif
}

template <class T>
void store(T* to, Vector<T> vector, FirstLanes lanes) {
#ifdef __AVX512F__
  const auto mask = static_cast<__mmask16>((1U << (lanes.count * (sizeof(T) / sizeof(float)))) - 1);
  _mm512_mask_storeu_ps(to, mask, __builtin_bit_cast(__m512, vector));
#else
  // AVX2's masked store is slow on AMD.
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    const T value = vector[lane];
    if (lane < lanes.count) __builtin_memcpy(to + lane, &value, sizeof(T));
  }
#endif
}

/// `vector`, with `outside` in the lanes past its array.
template <class T>
Vector<T> within(Vector<T> vector, AllLanes /*lanes*/, T /*outside*/) {
  return vector;
}

template <class T>
Vector<T> within(Vector<T> vector, FirstLanes lanes, T outside) {
  return mask_of<T>(lanes) ? vector : splat(outside);
}

/// Calls `body(position, lanes)` for each vector of `count` elements.
template <class T, class Body>
[[gnu::always_inline]] inline void for_vectors(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, AllLanes{});
  if (i < count) body(i, FirstLanes{count - i});
}

/// Combines all lanes, pairwise.
template <class T, int Distance = kLanes<T> / 2, class Combine>
[[gnu::always_inline]] inline T fold_lanes(Vector<T> vector, const Combine& combine) {
  if constexpr (Distance == 0) {
    return vector[0];
  } else {
    Vector<T> partners{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<T>; ++lane) partners[lane] = vector[lane ^ Distance];
    return fold_lanes<T, Distance / 2>(combine(vector, partners), combine);
  }
}

/// The sum of `term(position, lanes)` over `count` elements. Short blocks are summed as T, and those as double.
template <class T, class Term>
[[gnu::always_inline]] inline double sum_of(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 32 * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector<T> sum{};
    for_vectors<T>(smaller(kBlock, count - first),
                   [&](int64_t i, auto lanes) { sum += within(term(first + i, lanes), lanes, T{0}); });
    total += fold_lanes<T>(sum, [](auto a, auto b) { return a + b; });
  }
  return total;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
