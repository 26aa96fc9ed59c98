// Loops that order elements, and that sum them up along an axis.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

struct KeyBounds {
  int64_t least;
  int64_t most;
};

/// An element's key is a signed number in the order of `sort_key`.
struct KeyRoutines {
  KeyBounds (*keys)(int64_t* keys, const void* x, int64_t count, bool descending);

  /// The least key of each `block` elements. The last block may be short.
  void (*least_keys)(int64_t* least, const void* x, int64_t count, int64_t block, bool descending);
};

/// The widest row that `rank` takes. It may read as many keys past its last row.
inline constexpr int64_t kMostRanked = 64;

/// Running sums are kept as doubles, and take their terms in order.
template <class T>
struct CumsumRoutines {
  void (*rows)(T* out, const T* x, Rows size);
  void (*rows_backwards)(T* out, const T* x, Rows size);

  /// Down columns, in rows that lie `stride` apart. `sums` has room for a row.
  void (*columns)(T* out, const T* x, Rows size, int64_t stride, double* sums);
};

struct OrderRoutines {
  KeyRoutines of_floats;
  KeyRoutines of_doubles;
  KeyRoutines of_integers;

  /// For each row, the places of its `wanted` least keys. Equal ones keep their order.
  void (*rank)(int64_t* order, int64_t wanted, const int64_t* keys, Rows size);

  CumsumRoutines<float> float_cumsum;
  CumsumRoutines<double> double_cumsum;
};

HETU_SIMD_TABLE(OrderRoutines, order_routines)

}  // namespace hetu::simd
