// The matrix products of a convolution: one for each point, in strips whose right operand stays in the first cache.
#pragma once

#include "cpu/simd/convolution/tiles.h"
#include "cpu/simd/lookahead.h"
#include "cpu/simd/register_tile.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Fetches all that is `Upcoming` over so many steps, unless that takes more than `most_lines` of a run in each.
class Fetcher {
 public:
  Fetcher(const Upcoming& ahead, int64_t steps, int64_t most_lines) {
    constexpr int64_t kLineBytes = 64;
    for (const Upcoming::Run& run : ahead.runs) {
      if (run.bytes <= 0) continue;
      const int64_t turns = larger(steps, run.repeats * run.bytes / kLineBytes / most_lines + 1);
      runs_[count_++] = Lookahead(run.first, {run.repeats, run.stride}, {1, 0}, run.bytes, turns);
    }
  }

  void step() {
    for (int i = 0; i < count_; ++i) runs_[i].take_turn();
  }

 private:
  Lookahead runs_[Upcoming::kRuns];
  int count_ = 0;
};

/// A strip of a product: some columns of all rows, over a part of the depth.
struct PointStrip {
  Panels product;
  const float* left;
  int64_t left_row;
  int64_t left_step;
  Panels right;
  int64_t whole_rows;  ///< Those in register tiles of the full height.
  int64_t depth;
  bool accumulate;
};

template <bool Pairs, int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const PointStrip& s, int64_t top) {
  RegisterTile<Rows, Vectors> tile;
  const float* left = s.left + top * s.left_row;
#pragma GCC unroll 2
  for (int64_t k = 0; k < s.depth; ++k, left += s.left_step) {
    tile.for_each([&](int64_t row, int64_t column, Floats& sum) __attribute__((always_inline)) {
      const Floats right = load(column_of(s.right, column) + k * kPanelColumns);
      const float* factor = left + row * s.left_row;
      if constexpr (Pairs)
        add_bf16_pairs(sum, Words{} + reinterpret_cast<const Bf16Pair*>(factor)->bits, words_of(right));
      else sum += splat(*factor) * right;
    });
  }
  const Panels product{s.product.data + top * kPanelColumns, 0, s.product.panel};
  const auto place = [&](int64_t row, int64_t column) { return column_of(product, column) + row * kPanelColumns; };
  if (s.accumulate) tile.for_each([&](int64_t row, int64_t column, Floats& sum) { sum += load(place(row, column)); });
  tile.for_each([&](int64_t row, int64_t column, Floats& sum) { store(place(row, column), sum); });
}

template <bool Pairs, int Vectors, int Rows = kTileRows - 1>
[[gnu::noinline]] void multiply_last_rows(const PointStrip& strip, int64_t top, int64_t rows) {
  if (rows == Rows) multiply_tile<Pairs, Rows, Vectors>(strip, top);
  else if constexpr (Rows > 1) multiply_last_rows<Pairs, Vectors, Rows - 1>(strip, top, rows);
}

template <bool Pairs, int Vectors = kTileVectors>
[[gnu::noinline]] void multiply_strip(const PointStrip& strip, int64_t rows, int64_t columns, Fetcher& fetcher) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kWidth) return multiply_strip<Pairs, Vectors - 1>(strip, rows, columns, fetcher);
  }
  int64_t top = 0;
  for (; top < strip.whole_rows; top += kTileRows) {
    fetcher.step();
    multiply_tile<Pairs, kTileRows, Vectors>(strip, top);
  }
  if (rows - top > kTileRows) {
    multiply_last_rows<Pairs, Vectors>(strip, top, 4);
    top += 4;
  }
  if (top < rows) multiply_last_rows<Pairs, Vectors>(strip, top, rows - top);
}

template <bool Pairs>
void multiply_points(Panels products, Matrices left, Panels right, const PointProducts& size, const Upcoming& ahead) {
  // So much of a strip's right operand stays in the first cache. Short sums also round less.
  constexpr int64_t kMaxDepth = 128;
  const int64_t pieces = larger((size.depth + kMaxDepth - 1) / kMaxDepth, 1);
  const int64_t depth = (size.depth + pieces - 1) / pieces;
  // A tile of one or two rows would wait for its own sums, so then the last two tiles share their rows.
  const int64_t rest = size.rows % kTileRows;
  const int64_t whole_tiles = size.rows / kTileRows - (size.rows > kTileRows && (rest == 1 || rest == 2) ? 1 : 0);
  const int64_t strips = size.points * pieces * ((size.columns + kTileColumns - 1) / kTileColumns);
  Fetcher fetcher(ahead, strips * whole_tiles, depth / 4 + 1);

  PointStrip strip{.product = products,
                   .left_row = size.transposed ? 1 : left.row,
                   .left_step = size.transposed ? left.row : 1,
                   .right = right,
                   .whole_rows = whole_tiles * kTileRows};
  for (int64_t point = 0, met = 0; point < size.points; ++point) {
    const int64_t matrix = size.matrices[point];
    const bool begun = size.accumulate || (size.transposed && matrix < met);
    met = larger(met, matrix + 1);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = piece * depth;
      strip.left = left.data + point * left.point + first * strip.left_step;
      strip.depth = smaller(depth, size.depth - first);
      strip.accumulate = begun || piece > 0;
      for (int64_t column = 0; column < size.columns; column += kTileColumns) {
        strip.product.data = column_of(products, column) + (size.transposed ? matrix : point) * products.point;
        strip.right.data =
            column_of(right, column) + (size.transposed ? point : matrix) * right.point + first * kPanelColumns;
        multiply_strip<Pairs>(strip, size.rows, size.columns - column, fetcher);
      }
    }
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
