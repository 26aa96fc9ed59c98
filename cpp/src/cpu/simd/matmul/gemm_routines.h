// Matrix products that sum in float32, finished while their tiles are in registers. Each operand may be float32, bf16
// or fp16. Idle threads may help with one.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// A matrix and the strides of its rows and columns, or none.
template <class Pointer>
struct StridedMatrix {
  Pointer data = nullptr;
  int64_t row = 0;
  int64_t column = 0;
  FloatFormat format = FloatFormat::Float32;
  int64_t next = 0;  ///< The stride of a batch.
};

using Strided = StridedMatrix<const void*>;
using StridedResult = StridedMatrix<void*>;

/// What becomes of a product before it is stored, in this order.
struct Epilogue {
  Strided addends[2];  ///< Either may be the result's own memory.
  bool relu = false;
  Strided gate;                                  ///< The result is zero unless this is positive.
  FloatFormat precision = FloatFormat::Float32;  ///< What a float32 result is rounded to.
};

/// c = a b. One stride of `a`, and one of `b`, is 1. If both are bf16, or rounded to it, so is the arithmetic where the
/// processor has it.
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t inner = 0;
  Strided a;
  Strided b;
  /// Then `b` is what `pack` wrote for this precision: b.row is the tile's columns, and column j, a multiple of those,
  /// starts at j * b.column. A part of it must start at an even row.
  bool packed = false;
  StridedResult c;
  Epilogue epilogue;
  bool sums_b = false;  ///< Whether the sum of each column of `b` is added to `b_sums`.
  double* b_sums = nullptr;
  FloatFormat precision = FloatFormat::Float32;  ///< What a float32 factor is rounded to.
  int64_t count = 1;                             ///< Of the batch.
};

struct GemmRoutines {
  /// Of the register tile. Shares of a product are best cut at multiples of these.
  int64_t tile_rows;
  int64_t tile_columns;

  /// The floats of scratch memory that `multiply` needs for just this product, wherever its operands lie.
  int64_t (*scratch_size)(const Gemm& gemm);

  void (*multiply)(const Gemm& gemm, float* scratch);

  /// Writes `b` as panels of `tile_columns` columns, which zeros fill up. `to` has the strides that a packed operand
  /// has, with room for an even count of rows. Under a half `precision` that is also its format.
  void (*pack)(const StridedResult& to, const Strided& b, int64_t inner, int64_t columns, FloatFormat precision);

  /// Stores `from` as `multiply` would have stored that product.
  void (*finish)(const StridedResult& c, const Strided& from, const Epilogue& epilogue, int64_t rows, int64_t columns);
};

HETU_SIMD_TABLE(GemmRoutines, gemm_routines)

}  // namespace hetu::simd
