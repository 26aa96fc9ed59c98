// The numbers of `core/philox.h`, with a block in each lane.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

using Words [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using WordPairs [[gnu::vector_size(kVectorBytes)]] = uint64_t;

/// The lower word of each pair times `factor`.
inline WordPairs wide_products(WordPairs x, uint32_t factor) {
#ifdef __AVX512F__
  return __builtin_bit_cast(WordPairs,
                            _mm512_maskz_mul_epu32(0xff, __builtin_bit_cast(__m512i, x), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return __builtin_bit_cast(WordPairs, _mm256_mul_epu32(__builtin_bit_cast(__m256i, x), _mm256_set1_epi64x(factor)));
#elif defined(__SSE2__)
  return __builtin_bit_cast(WordPairs, _mm_mul_epu32(__builtin_bit_cast(__m128i, x), _mm_set1_epi64x(factor)));
#else
  return (x & 0xffffffffU) * factor;
#endif
}

/// The upper word of each lane's product with `factor`.
template <int... Lane>
Words upper_products(Words x, uint32_t factor, std::integer_sequence<int, Lane...> /*all*/) {
  const auto pairs = __builtin_bit_cast(WordPairs, x);
  const auto even = __builtin_bit_cast(Words, wide_products(pairs, factor) >> 32);
  const auto odd = __builtin_bit_cast(Words, wide_products(pairs >> 32, factor));
  return __builtin_shufflevector(even, odd, (Lane + Lane % 2 * kLanes<float>)...);
}

inline constexpr int64_t kDrawsAtOnce = 4 * kLanes<float>;

/// Writes the draws in [0, 1) of a vector's count of blocks, from block `first` of a `RandomSequence` on.
inline void draw_blocks(float* out, uint64_t key, uint64_t step, uint64_t first) {
  constexpr std::make_integer_sequence<int, kLanes<float>> kAll;
  // The lanes take the blocks in the order that interleaving the four words, below, sorts out.
  Words offsets{};
  for (uint32_t lane = 0; lane < kLanes<float>; ++lane) offsets[lane] = lane % 4 * (kLanes<float> / 4) + lane / 4;
  Words a = offsets + static_cast<uint32_t>(first);
  Words b = static_cast<uint32_t>(first >> 32) - __builtin_bit_cast(Words, a < offsets);
  Words c = Words{} + static_cast<uint32_t>(step);
  Words d = Words{} + static_cast<uint32_t>(step >> 32);
  Words key0 = Words{} + static_cast<uint32_t>(key);
  Words key1 = Words{} + static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const Words next_a = upper_products(c, 0xCD9E8D57, kAll) ^ (b ^ key0);
    const Words next_c = upper_products(a, 0xD2511F53, kAll) ^ (d ^ key1);
    b = c * 0xCD9E8D57;
    d = a * 0xD2511F53;
    a = next_a;
    c = next_c;
  }
  const auto unit = [](Words x) {
    return __builtin_convertvector(__builtin_bit_cast(Ints, x >> 8), Floats) * 0x1p-24F;
  };
  const Floats halves[]{zipped<float, 0>(unit(a), unit(c), kAll), zipped<float, 0>(unit(b), unit(d), kAll),
                        zipped<float, 1>(unit(a), unit(c), kAll), zipped<float, 1>(unit(b), unit(d), kAll)};
  for (int i = 0; i < 4; i += 2) {
    store(out + i * kLanes<float>, zipped<float, 0>(halves[i], halves[i + 1], kAll));
    store(out + (i + 1) * kLanes<float>, zipped<float, 1>(halves[i], halves[i + 1], kAll));
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
