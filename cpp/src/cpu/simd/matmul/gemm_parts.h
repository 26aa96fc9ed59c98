// What the files of this folder call in each other. A tile takes a step of the inner dimension at a time, for which
// each row and column has a word: a float, or with `pairs` two bf16.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/matmul/prefetcher.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {

/// The rows that lie side by side in each step of a transposed `a`, once it is packed. Wide vectors leave time to fetch
/// a line of it for each step, and are then copied whole.
inline constexpr int64_t kGroupRows = kVectorBytes == 64 ? int64_t{8} * kTileRows : kTileRows;

// packing_routines.cpp

/// Writes the words of each step of `b` as whole vectors: as one panel, or unless `group` is 0, as groups of
/// `kGroupRows` columns that lie so far apart. One stride of `b` is 1, and for groups it is that of the columns.
void pack_steps(float* to, int64_t group, const Strided& b, int64_t inner, int64_t columns, FloatFormat precision,
                bool pairs);

void pack(const StridedResult& to, const Strided& b, int64_t inner, int64_t columns, FloatFormat precision);

/// Adds the sum of each column of a panel, which has whole vectors.
void add_panel_sums(double* sums, const float* panel, int64_t step, int64_t steps, int64_t columns, bool pairs);

// epilogue_routines.cpp

void finish(const StridedResult& c, const Strided& from, const Epilogue& epilogue, int64_t rows, int64_t columns);

/// Finishes the part of the result from `top` and `left` on. The rows of `sums` are a tile's columns apart.
void finish_tile(const Gemm& block, const float* sums, int64_t top, int64_t left, int64_t rows, int64_t columns);

// tile_routines.cpp

/// Some rows of `a`. Strides count words.
struct Slab {
  const void* data;
  int64_t row;
  int64_t step;
  int64_t group;          ///< If not 0, the stride from each `kGroupRows` rows to the next.
  float* copy = nullptr;  ///< If set, the first tile of a strip packs its transposed float32 rows here for the others.
};

/// Some columns of `b`. Strides count words.
struct Panels {
  const void* data;
  int64_t step;
  int64_t column;  ///< Column j, a multiple of the tile's, starts at j times this.
  float* copy;     ///< If set, the first strip packs the panels here for the others. See `can_copy`.
};

/// Whether the tiles of so many rows and columns can pack float32 rows of `b` behind their arithmetic.
inline bool can_copy(int64_t rows, int64_t columns) {
  return rows >= int64_t{2} * kTileRows && columns % kTileColumns == 0;
}

/// These rows and columns of the block's result. `a` and `b` start at the first of them.
void multiply_tiles(const Gemm& block, bool pairs, const Slab& a, Panels b, Span rows, Span columns,
                    Prefetcher& prefetcher);

// thin_routines.cpp

/// Whether it has so few rows that `b` is best read once, in the order of its memory.
bool is_thin(const Gemm& gemm);
int64_t thin_scratch_size(const Gemm& gemm);
void multiply_thin(const Gemm& gemm, float* scratch);

/// Whether it is a batch of products that each take less time than preparing a block would.
bool is_tiny(const Gemm& gemm);
void multiply_tiny(const Gemm& gemm);

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
