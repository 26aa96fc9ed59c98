// The inner loops of the CPU's kernels. `routines.cpp` is compiled once for each SIMD level, and a kernel picks its
// table when it is prepared. Routines run on one thread, and strides count elements.
#pragma once

#include <cstdint>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "primitives/elementwise_table.h"

namespace hetu::simd {

/// Element `i` is `data[i & mask]`: with a mask of 0, `data` is one vector that holds a number in every lane.
template <class T>
struct Source {
  const T* data;
  int64_t mask;
};

// The arrays are plain: no template of the standard library may be compiled for a SIMD level.
template <class T>
struct Routines {
  /// `out` may be one of the sources.
  void (*elementwise[kFloatFunctions])(T* out, const Source<T>* sources, int64_t count);

  /// Moves bits, so it serves any dtype as wide as T.
  void (*copy_block)(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block);

  /// The same, but whole cache lines are stored past the cache. `finish_streaming` must follow before others read them.
  decltype(copy_block) stream_block;
  void (*finish_streaming)();

  void (*add_to)(T* to, const T* from, int64_t count);
  double (*sum)(const T* x, int64_t count);

  /// The squares are taken in double too.
  double (*sum_squares)(const T* x, int64_t count);

  /// Adds the sum of each column to `sums`.
  void (*sum_columns)(double* sums, const T* x, int64_t row_stride, Rows rows);
};

HETU_SIMD_TABLE(Routines<float>, float_routines)
HETU_SIMD_TABLE(Routines<double>, double_routines)

}  // namespace hetu::simd
