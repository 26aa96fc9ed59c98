// Float32 matrix products, finished while their tiles are in registers. Idle threads may help with one.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"

namespace hetu::simd {

/// A matrix and the strides of its rows and columns, or none.
struct Strided {
  const float* data = nullptr;
  int64_t row = 0;
  int64_t column = 0;
};

/// What becomes of a product before it is stored, in this order.
struct Epilogue {
  Strided addends[2];  ///< Either may be the result's own memory.
  bool relu = false;
  Strided gate;  ///< The result is zero unless this is positive.
};

/// c = a b. One stride of `a`, and one of `b`, is 1.
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t inner = 0;
  Strided a;
  Strided b;
  bool packed = false;  ///< Then `b` is what `pack` wrote: column j, a multiple of the tile's, starts at j * b.column.
  float* c = nullptr;
  int64_t c_row = 0;
  Epilogue epilogue;
  double* b_sums = nullptr;  ///< If set, the sum of each column of `b` is added to it.
};

struct GemmRoutines {
  /// Of the register tile. Shares of a product are best cut at multiples of these.
  int64_t tile_rows;
  int64_t tile_columns;

  /// The floats of scratch memory that `multiply` needs for this product, or any part of it.
  int64_t (*scratch_size)(const Gemm& gemm);

  void (*multiply)(const Gemm& gemm, float* scratch);

  /// Writes `b` as panels of `tile_columns` columns and `inner` rows. Zeros fill the last.
  void (*pack)(float* to, Strided b, int64_t inner, int64_t columns);

  /// Stores `from`, whose columns are contiguous, as `multiply` would have stored that product.
  void (*finish)(float* c, int64_t c_row, Strided from, const Epilogue& epilogue, int64_t rows, int64_t columns);
};

HETU_SIMD_TABLE(GemmRoutines, gemm_routines)

}  // namespace hetu::simd
