// Products of a sparse and a dense matrix.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
T value_at(const Csr& a, int64_t entry) {
  return a.values_are_double ? static_cast<T>(static_cast<const double*>(a.values)[entry])
                             : static_cast<T>(static_cast<const float*>(a.values)[entry]);
}

/// `Whole` vectors of one row of the product, and the `last` lanes of one more, summed in registers.
template <class T, int Whole, class Lanes>
[[gnu::always_inline]] inline void csr_strip(T* out, const Csr& a, int64_t row, const T* b, int64_t width, Lanes last) {
  Vector<T> sums[Whole + 1]{};
  for (int64_t entry = a.row_starts[row]; entry < a.row_starts[row + 1]; ++entry) {
    const T value = value_at<T>(a, entry);
    const T* from = b + a.columns[entry] * width;
#pragma GCC unroll 8
    for (int i = 0; i < Whole; ++i) sums[i] += load(from + i * kLanes<T>) * value;
    sums[Whole] += load(from + Whole * kLanes<T>, last) * value;
  }
#pragma GCC unroll 8
  for (int i = 0; i < Whole; ++i) store(out + i * kLanes<T>, sums[i]);
  store(out + Whole * kLanes<T>, sums[Whole], last);
}

template <class T>
void csr_product(T* out, const Csr& matrix, const T* b, int64_t width, Span rows) {
  constexpr int64_t kWidth = kLanes<T>;
  const Csr a = matrix;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    T* to = out + row * width;
    int64_t i = 0;
    for (; width - i >= 8 * kWidth; i += 8 * kWidth) csr_strip<T, 7>(to + i, a, row, b + i, width, AllLanes{});
    for (; width - i >= 4 * kWidth; i += 4 * kWidth) csr_strip<T, 3>(to + i, a, row, b + i, width, AllLanes{});
    for (; width - i >= 2 * kWidth; i += 2 * kWidth) csr_strip<T, 1>(to + i, a, row, b + i, width, AllLanes{});
    if (width - i > kWidth) csr_strip<T, 1>(to + i, a, row, b + i, width, FirstLanes{width - i - kWidth});
    else if (width > i) csr_strip<T, 0>(to + i, a, row, b + i, width, FirstLanes{width - i});
  }
}

// Each thread scans all entries for those that land in its rows, so the matrix is never transposed, and sums keep
// one order at any thread count. Entries are picked a batch at a time, without a branch that could be mispredicted.
template <class T>
void csr_transposed_product(T* out, const Csr& matrix, const T* b, int64_t width, Span rows) {
  constexpr int64_t kBatch = 256;
  const Csr a = matrix;
  int32_t entries[kBatch];
  int32_t sources[kBatch];
  int64_t picked = 0;
  const auto add_picked = [&] {
    for (int64_t k = 0; k < picked; ++k) {
      const T value = value_at<T>(a, entries[k]);
      const T* from = b + sources[k] * width;
      T* to = out + a.columns[entries[k]] * width;
      for_vectors<T>(width, [&](int64_t i, auto lanes) {
        store(to + i, load(to + i, lanes) + load(from + i, lanes) * value, lanes);
      });
    }
    picked = 0;
  };

  __builtin_memset(out + rows.begin * width, 0, static_cast<uint64_t>((rows.end - rows.begin) * width) * sizeof(T));
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int32_t entry = a.row_starts[row]; entry < a.row_starts[row + 1]; ++entry) {
      entries[picked] = entry;
      sources[picked] = static_cast<int32_t>(row);
      picked += static_cast<uint64_t>(a.columns[entry] - rows.begin) < static_cast<uint64_t>(rows.end - rows.begin);
      if (picked == kBatch) add_picked();
    }
  }
  add_picked();
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
