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

/// The same for sums of rows. An entry's row starts `stride` times its number in `rows` into the dense matrix.
template <class T>
struct RowLists {
  const int32_t* starts;
  const int64_t* rows;
  int64_t stride;
  const T* weights;        ///< Null for ones.
  int64_t entries;         ///< All that may be read, to prefetch their rows.
  int64_t out_stride = 0;  ///< Between the sums, if they do not follow one another.
};

/// The row `from` of one matrix, times `value`, as a term of the row `to` of another.
template <class T>
struct ScaledRow {
  int32_t to;
  int32_t from;
  T value;
};

/// `product` and `sum_lists` split longer sums, since a million float32 terms in a row drift by 1%.
inline constexpr int64_t kMostInOrder = 256;

/// A sum depends only on the order of its entries or ids. `known` counts all ids that may be read, to prefetch
/// their rows.
template <class T>
struct RowRoutines {
  using SumLists = void (*)(T* out, const RowLists<T>& lists, const void* b, int64_t width, Span rows);

  /// These write the rows `rows` of their result from `out` on.
  void (*product)(T* out, const SparseRows& a, const T* b, int64_t width, Span rows, bool relu);
  SumLists sum_lists;
  SumLists sum_bfloat16_lists;  ///< This and the next take such a `b`, and are null for doubles.
  SumLists sum_float16_lists;

  /// Adds the terms in order.
  void (*add_terms)(T* out, const T* b, int64_t width, const ScaledRow<T>* terms, int64_t count);

  /// Of each two rows that the ids pick. A negative id gives 0.
  void (*dot)(T* out, const T* a, const int64_t* a_ids, const T* b, const int64_t* b_ids, Rows size);

  /// Each element of a row becomes the sum of the squares of that row of `rows`, or that row's one of `values`.
  void (*spread_squares)(T* out, const T* rows, Rows size);
  void (*spread)(T* out, const T* values, Rows size);

  /// These move rows of `bytes`, of any dtype. A negative id reads zeros, and writes nothing.
  void (*gather)(void* out, int64_t out_stride, const void* table, int64_t bytes, const int64_t* ids, int64_t count,
                 int64_t known);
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
