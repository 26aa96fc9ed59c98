// Reading and writing the columns of a matrix as vectors, so that each lane works on a row of its own.
#pragma once

#include <utility>

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Interleaves the lower or upper halves of each 16 bytes, which is one instruction at every level.
template <class T, int Upper, int... Lane>
[[gnu::always_inline]] inline Vector<T> zipped(Vector<T> a, Vector<T> b, std::integer_sequence<int, Lane...> /*all*/) {
  constexpr int kRun = 16 / sizeof(T);
  return __builtin_shufflevector(a, b,
                                 (Lane / kRun * kRun + (Upper * kRun + Lane % kRun) / 2 + Lane % 2 * kLanes<T>)...);
}

/// The even or the odd runs of `Run` lanes of both, in turn.
template <class T, int Odd, int Run, int... Lane>
[[gnu::always_inline]] inline Vector<T> dealt(Vector<T> a, Vector<T> b, std::integer_sequence<int, Lane...> /*all*/) {
  return __builtin_shufflevector(a, b, ((Lane & ~Run) + Odd * Run + (Lane & Run) / Run * kLanes<T>)...);
}

template <class T, int Distance = kLanes<T> / 2>
[[gnu::always_inline]] inline void transpose_square(Vector<T> (&rows)[kLanes<T>]) {
  constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if ((i & Distance) != 0) continue;
    const Vector<T> a = rows[i];
    const Vector<T> b = rows[i + Distance];
    if constexpr (Distance * sizeof(T) >= 16) {
      rows[i] = dealt<T, 0, Distance>(a, b, kAll);
      rows[i + Distance] = dealt<T, 1, Distance>(a, b, kAll);
    } else {
      rows[i] = zipped<T, 0>(a, b, kAll);
      rows[i + Distance] = zipped<T, 1>(a, b, kAll);
    }
  }
  if constexpr (Distance > 1) transpose_square<T, Distance / 2>(rows);
}

template <class T>
constexpr int64_t count_of(AllLanes /*lanes*/) {
  return kLanes<T>;
}

template <class T>
int64_t count_of(FirstLanes lanes) {
  return lanes.count;
}

/// Calls `take(column, vector)` for each column of up to a vector's count of contiguous rows. Other lanes are zero.
template <class T, class Take>
[[gnu::always_inline]] inline void read_columns(const T* from, int64_t row_stride, int64_t rows, int64_t columns,
                                                const Take& take) {
  for_vectors<T>(columns, [&](int64_t first, auto lanes) __attribute__((always_inline)) {
    Vector<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) square[i] = i < rows ? load(from + i * row_stride + first, lanes) : Vector<T>{};
    transpose_square<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count_of<T>(lanes)) take(first + i, square[i]);
    }
  });
}

/// The reverse: each column is `give(column)`, and `put(row, column, vector, lanes)` gets each piece of a row.
template <class T, class Give, class Put>
[[gnu::always_inline]] inline void write_columns(int64_t rows, int64_t columns, const Give& give, const Put& put) {
  for_vectors<T>(columns, [&](int64_t first, auto lanes) __attribute__((always_inline)) {
    Vector<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) square[i] = i < count_of<T>(lanes) ? give(first + i) : Vector<T>{};
    transpose_square<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < rows) put(int64_t{i}, first, square[i], lanes);
    }
  });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
