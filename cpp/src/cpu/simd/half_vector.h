// Vectors of floats that lie in memory in half precision. They round as `convert` in element_types.h does.
#pragma once

#include "core/element_types.h"
#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

using Words [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using Halves [[gnu::vector_size(kVectorBytes / 2)]] = uint16_t;

inline Words words_of(Floats x) { return __builtin_bit_cast(Words, x); }
inline Floats floats_of(Words bits) { return __builtin_bit_cast(Floats, bits); }

inline Halves to_float16(Words wide) {
#ifdef __AVX512F__
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xffff, floats_of(wide), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  // Every processor with AVX2 has F16C.
  Halves half;
  asm("vcvtps2ph $0, %1, %0" : "=x"(half) : "x"(wide));
  return half;
#else
  const Words size = wide & 0x7fffffffU;
  const Floats magnitude = floats_of(size);
  const Words denormal = words_of(magnitude + 0.5F) & 0x7ffU;
  const Words normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
  const Words special = magnitude >= 65520.0F ? Words{} + 0x7c00U : Words{} + 0x7e00U;
  const Words larger = magnitude < 65520.0F ? normal : special;
  const Words half = magnitude < 0x1p-14F ? denormal : larger;
  return __builtin_convertvector(((wide >> 16) & 0x8000U) | half, Halves);
#endif
}

/// The upper half of each word is the bf16.
inline Words bfloat16_above(Words wide) {
  const Words rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
  return __builtin_bit_cast(Ints, wide & 0x7fffffffU) > 0x7f800000 ? wide | 0x400000U : rounded;
}

inline Halves to_bfloat16(Words wide) { return __builtin_convertvector(bfloat16_above(wide) >> 16, Halves); }

inline Words from_float16(Halves half) {
#ifdef __AVX512F__
  return words_of(_mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, half)));
#elif defined(__AVX2__)
  Words wide;
  asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(half));
  return wide;
#else
  const Words bits = __builtin_convertvector(half, Words);
  const Words size = bits & 0x7fffU;
  const Words denormal = words_of(floats_of(size | 0x3f000000U) - 0.5F);
  const Words normal = (size << 13) + (size >= 0x7c00U ? Words{} + (224U << 23) : Words{} + (112U << 23));
  return (size < 0x400U ? denormal : normal) | ((bits & 0x8000U) << 16);
#endif
}

inline Words from_bfloat16(Halves half) {
#ifdef __AVX512F__
  // GCC would widen each half of the vector by itself.
  return __builtin_bit_cast(Words, _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, half))) << 16;
#elif defined(__AVX2__)
  return __builtin_bit_cast(Words, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, half))) << 16;
#else
  return __builtin_convertvector(half, Words) << 16;
#endif
}

inline Halves load_halves(const void* from, AllLanes /*lanes*/ = {}) {
  Halves halves;
  __builtin_memcpy(&halves, from, sizeof halves);
  return halves;
}

inline Halves load_halves(const void* from, FirstLanes lanes) {
#ifdef __AVX512F__
  return __builtin_bit_cast(Halves, _mm256_maskz_loadu_epi16(static_cast<__mmask16>((1U << lanes.count) - 1), from));
#else
  Halves halves{};
  __builtin_memcpy(&halves, from, static_cast<uint64_t>(lanes.count) * sizeof(uint16_t));
  return halves;
#endif
}

inline void store_halves(void* to, Halves halves, AllLanes /*lanes*/ = {}) {
  __builtin_memcpy(to, &halves, sizeof halves);
}

inline void store_halves(void* to, Halves halves, FirstLanes lanes) {
#ifdef __AVX512F__
  _mm256_mask_storeu_epi16(to, static_cast<__mmask16>((1U << lanes.count) - 1), __builtin_bit_cast(__m256i, halves));
#else
  __builtin_memcpy(to, &halves, static_cast<uint64_t>(lanes.count) * sizeof(uint16_t));
#endif
}

/// As `load` and `store`, for a vector of floats whose elements in memory are floats, `BFloat16` or `Float16`.
template <class Element, class Lanes = AllLanes>
[[gnu::always_inline]] inline Floats load_floats(const Element* from, Lanes lanes = {}) {
  if constexpr (__is_same(Element, BFloat16)) return floats_of(from_bfloat16(load_halves(from, lanes)));
  else if constexpr (__is_same(Element, Float16)) return floats_of(from_float16(load_halves(from, lanes)));
  else return load(from, lanes);
}

template <class Element, class Lanes = AllLanes>
[[gnu::always_inline]] inline void store_floats(Element* to, Floats vector, Lanes lanes = {}) {
  if constexpr (__is_same(Element, BFloat16)) store_halves(to, to_bfloat16(words_of(vector)), lanes);
  else if constexpr (__is_same(Element, Float16)) store_halves(to, to_float16(words_of(vector)), lanes);
  else store(to, vector, lanes);
}

/// What `load_floats` would find after `store_floats`.
template <class Element>
[[gnu::always_inline]] inline Floats rounded_to(Floats x) {
  if constexpr (__is_same(Element, BFloat16)) return floats_of(bfloat16_above(words_of(x)) & 0xffff0000U);
  else if constexpr (__is_same(Element, Float16)) return floats_of(from_float16(to_float16(words_of(x))));
  else return x;
}

/// Two bf16 that are neighbours in a product's inner dimension, the earlier in the low half.
struct [[gnu::may_alias, gnu::packed]] Bf16Pair {
  uint32_t bits;
};

/// Adds to each lane of `sum` the dot product of that lane's two bf16 in `a` and in `b`. Only where
/// `has_bf16_arithmetic()`: it is assembly so that the level needs no such processor. Subnormals count as zero.
[[gnu::always_inline]] inline void add_bf16_pairs(Floats& sum, Words a, Words b) {
#ifdef __AVX512F__
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += floats_of(a & 0xffff0000U) * floats_of(b & 0xffff0000U) + floats_of(a << 16) * floats_of(b << 16);
#endif
}

/// The lanes of `first` and then those of `second`, rounded to bf16. Likewise only where `has_bf16_arithmetic()`.
[[gnu::always_inline]] inline Words to_bf16_run(Floats first, Floats second) {
  Words run;
#ifdef __AVX512F__
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(run) : "v"(first), "v"(second));
#else
  const Halves both[] = {to_bfloat16(words_of(first)), to_bfloat16(words_of(second))};
  __builtin_memcpy(&run, both, sizeof run);
#endif
  return run;
}

/// Each lane of `early` and of `late`, rounded, as a `Bf16Pair`. Likewise only where `has_bf16_arithmetic()`.
[[gnu::always_inline]] inline Words to_bf16_pairs(Floats early, Floats late) {
#ifdef __AVX512F__
  using Shorts [[gnu::vector_size(kVectorBytes)]] = uint16_t;
  const auto joined = __builtin_bit_cast(Shorts, to_bf16_run(early, late));
  return __builtin_bit_cast(
      Words, __builtin_shufflevector(joined, joined, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9,
                                     25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
#else
  return from_bfloat16(to_bfloat16(words_of(early))) >> 16 | from_bfloat16(to_bfloat16(words_of(late)));
#endif
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
