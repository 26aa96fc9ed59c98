// Loops over the rows that ids or lists pick out of a dense matrix: lookups, their gradients, and sparse products.
#pragma once

#include <type_traits>

#include "cpu/simd/routines.h"

namespace hetu::simd {

/// Row `i` of a sparse matrix has the entries from `starts[i]` up to `starts[i + 1]`.
struct SparseRows {
  const int32_t* starts;
  const int32_t* columns;
  const void* values;
  bool values_are_double;
  int64_t rows;
};

/// The same for plain sums. Each entry says how many elements into the dense matrix its row starts.
struct RowLists {
  const int32_t* starts;
  const int64_t* offsets;
};

/// `product` and `sum_lists` split longer sums, since a million float32 terms in a row drift by 1%.
inline constexpr int64_t kMostInOrder = 256;

/// A sum depends only on the order of its entries or ids. `known` counts all of those that may be read, to prefetch
/// their rows.
template <class T>
struct RowRoutines {
  /// These write the rows `rows` of their result from `out` on.
  void (*product)(T* out, const SparseRows& a, const T* b, int64_t width, Span rows, bool relu);
  void (*sum_lists)(T* out, RowLists lists, int64_t known, const T* b, int64_t width, Span rows);

  /// These write the rows `rows` of `out`, and add all terms in order.
  void (*transposed_product)(T* out, const SparseRows& a, const T* b, int64_t width, Span rows);
  void (*scatter)(T* out, Span rows, const int64_t* ids, const T* from, Rows size);

  /// These move rows of `bytes`, of any dtype. A negative id reads zeros, and writes nothing.
  void (*gather)(void* out, const void* table, int64_t bytes, const int64_t* ids, int64_t count, int64_t known);
  void (*assign)(void* table, const void* rows, int64_t bytes, const int64_t* ids, int64_t count, int64_t known);
};

HETU_SIMD_TABLE(RowRoutines<float>, float_row_routines)

namespace baseline {
const RowRoutines<double>& double_row_routines();
}

template <class T>
const RowRoutines<T>& row_routines() {
  if constexpr (std::is_same_v<T, float>) return float_row_routines();
  else return baseline::double_row_routines();
}

}  // namespace hetu::simd
