// The innermost loop of every product: a block of the result that stays in registers.
#pragma once

#include "cpu/simd/half_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// The tile that fills this level's registers, leaving room for a row of `b` and a factor.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes<float>;

template <int Rows = kTileRows, int Vectors = kTileVectors, class T = float>
struct RegisterTile {
  /// Calls `visit(row, column, sum)` for each vector, unrolled.
  template <class Visit>
  [[gnu::always_inline]] void for_each(const Visit& visit) {
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 16
      for (int v = 0; v < Vectors; ++v) visit(int64_t{row}, v * kLanes<T>, sums[row][v]);
    }
  }

  /// Adds `a[row * a_row + k * a_step] * b[k * b_step + column]` for each k below `depth`.
  [[gnu::always_inline]] void accumulate(const T* a, int64_t a_row, int64_t a_step, const T* b, int64_t b_step,
                                         int64_t depth) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
      for_each([&](int64_t row, int64_t column, Vector<T>& sum) { sum += splat(a[row * a_row]) * load(b + column); });
    }
  }

  /// The same with two terms in each step, at twice the speed. Only where `has_bf16_arithmetic()`.
  [[gnu::always_inline]] void accumulate(const Bf16Pair* a, int64_t a_row, int64_t a_step, const Bf16Pair* b,
                                         int64_t b_step, int64_t depth) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
      for_each([&](int64_t row, int64_t column, Vector<T>& sum) {
        Words pairs;
        __builtin_memcpy(&pairs, b + column, sizeof pairs);
        add_bf16_pairs(sum, Words{} + a[row * a_row].bits, pairs);
      });
    }
  }

  Vector<T> sums[Rows][Vectors]{};
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL
