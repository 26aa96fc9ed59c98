// Sums.
#pragma once

#include "cpu/simd/column_terms.h"
#include "cpu/simd/routines.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
double sum(const T* x, int64_t count) {
  return sum_of<T>(count, [&](int64_t i, auto lanes) { return load(x + i, lanes); });
}

template <class T>
double sum_squares(const T* x, int64_t count) {
  constexpr int64_t kWidth = 4 * kLanes<double>;
  double sums[kWidth] = {};
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    for (int64_t lane = 0; lane < kWidth; ++lane) sums[lane] += static_cast<double>(x[i + lane]) * x[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += static_cast<double>(x[i]) * x[i];
  for (const double sum : sums) total += sum;
  return total;
}

template <class T>
void sum_columns(double* sums, const T* x, int64_t row_stride, Rows rows) {
  add_column_sums<T, false>(sums, rows, [&](int64_t row, int64_t i, auto lanes) {
    return Terms<T>{load(x + row * row_stride + i, lanes), {}};
  });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
