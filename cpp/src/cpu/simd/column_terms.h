// Sums down the columns of a matrix.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
struct Terms {
  Vector<T> first;
  Vector<T> second;
};

template <class T, bool Both, int Count, class TermsAt>
[[gnu::always_inline]] inline void add_rows(T* firsts, T* seconds, int64_t row, int64_t step, int64_t left,
                                            int64_t width, const TermsAt terms) {
  for_vectors<T>(width, [&](int64_t i, auto lanes) {
    Terms<T> sum = terms(row, left + i, lanes);
#pragma GCC unroll 4
    for (int next = 1; next < Count; ++next) {
      const Terms<T> more = terms(row + next * step, left + i, lanes);
      sum = {sum.first + more.first, sum.second + more.second};
    }
    store(firsts + i, load(firsts + i) + sum.first);
    if (Both) store(seconds + i, load(seconds + i) + sum.second);
  });
}

/// Adds the column sums of `terms(row, column, lanes)` to `sums`: of the first terms, and if `Both`, after those the
/// sums of the second. Short runs of rows are summed as T, and those as double.
template <class T, bool Both, class TermsAt>
[[gnu::always_inline]] inline void add_column_sums(double* sums, Rows rows, const TermsAt& terms) {
  constexpr int64_t kColumns = 1024;
  constexpr int64_t kRun = 124;  // its quarters then seldom share sets of the cache
  alignas(kVectorBytes) T partial[2][kColumns];
  for (int64_t top = 0; top < rows.count; top += kRun) {
    const int64_t bottom = smaller(top + kRun, rows.count);
    for (int64_t left = 0; left < rows.width; left += kColumns) {
      const int64_t width = smaller(kColumns, rows.width - left);
      for (int64_t i = 0; i < width; i += kLanes<T>) {
        store(&partial[0][i], Vector<T>{});
        if (Both) store(&partial[1][i], Vector<T>{});
      }
      // A row from each quarter: the processor prefetches four streams, but not four neighbours in turn.
      const int64_t step = (bottom - top) / 4;
      for (int64_t row = top; row < top + step; ++row)
        add_rows<T, Both, 4>(partial[0], partial[1], row, step, left, width, terms);
      for (int64_t row = top + 4 * step; row < bottom; ++row)
        add_rows<T, Both, 1>(partial[0], partial[1], row, 0, left, width, terms);
      for (int64_t i = 0; i < width; ++i) sums[left + i] += partial[0][i];
      for (int64_t i = 0; Both && i < width; ++i) sums[rows.width + left + i] += partial[1][i];
    }
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
