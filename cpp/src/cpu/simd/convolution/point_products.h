// The matrix products of a convolution: one for each point, in strips whose right operand stays in the first cache.
#pragma once

#include "cpu/simd/convolution/convolution_routines.h"
#include "cpu/simd/register_tile.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

inline constexpr int64_t kWidth = kLanes<float>;
inline constexpr int64_t kLine = 16;  // the floats in a line of the cache

/// Where a column starts in the first row of the first point.
[[gnu::always_inline]] inline float* column_of(Panels panels, int64_t column) {
  const auto number = static_cast<uint64_t>(column);
  return panels.data + static_cast<int64_t>(number / kPanelColumns) * panels.panel + number % kPanelColumns;
}

/// A strip of a product: some columns of all rows, over a part of the depth.
struct Strip {
  Panels product;
  const float* left;
  int64_t left_row;
  int64_t left_step;
  Panels right;
  int64_t whole_rows;  ///< Those in register tiles of the full height.
  int64_t depth;
  bool accumulate;
  const float* ahead;
  int64_t lines_ahead;  ///< To prefetch with each register tile.
};

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const Strip& s, int64_t top) {
  RegisterTile<Rows, Vectors> tile;
  const float* left = s.left + top * s.left_row;
  if constexpr (Vectors * kWidth <= kPanelColumns) {
    tile.accumulate(left, s.left_row, s.left_step, s.right.data, s.right.row, s.depth);
  } else {
    for (int64_t k = 0; k < s.depth; ++k, left += s.left_step) {
      tile.for_each([&](int64_t row, int64_t column, Floats& sum) {
        sum += splat(left[row * s.left_row]) * load(column_of(s.right, column) + k * s.right.row);
      });
    }
  }
  const Panels product{s.product.data + top * s.product.row, 0, s.product.panel, s.product.row};
  const auto place = [&](int64_t row, int64_t column) { return column_of(product, column) + row * product.row; };
  if (s.accumulate) tile.for_each([&](int64_t row, int64_t column, Floats& sum) { sum += load(place(row, column)); });
  tile.for_each([&](int64_t row, int64_t column, Floats& sum) { store(place(row, column), sum); });
}

template <int Vectors, int Rows = kTileRows - 1>
[[gnu::noinline]] void multiply_last_rows(const Strip& strip, int64_t top, int64_t rows) {
  if (rows == Rows) multiply_tile<Rows, Vectors>(strip, top);
  else if constexpr (Rows > 1) multiply_last_rows<Vectors, Rows - 1>(strip, top, rows);
}

template <int Vectors = kTileVectors>
[[gnu::noinline]] void multiply_strip(const Strip& strip, int64_t rows, int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kWidth) return multiply_strip<Vectors - 1>(strip, rows, columns);
  }
  int64_t top = 0;
  for (const float* ahead = strip.ahead; top < strip.whole_rows; top += kTileRows) {
    for (int64_t line = 0; line < strip.lines_ahead; ++line, ahead += kLine) __builtin_prefetch(ahead, 0, 2);
    multiply_tile<kTileRows, Vectors>(strip, top);
  }
  if (rows - top > kTileRows) {
    multiply_last_rows<Vectors>(strip, top, 4);
    top += 4;
  }
  if (top < rows) multiply_last_rows<Vectors>(strip, top, rows - top);
}

inline void multiply(Panels products, Matrices left, Panels right, const PointProducts& size, Lookahead ahead) {
  // So much of a strip's right operand stays in the first cache. Short sums also round less.
  constexpr int64_t kMaxDepth = 128;
  const int64_t pieces = larger((size.depth + kMaxDepth - 1) / kMaxDepth, 1);
  const int64_t depth = (size.depth + pieces - 1) / pieces;
  // A tile of one or two rows would wait for its own sums, so then the last two tiles share their rows.
  const int64_t rest = size.rows % kTileRows;
  const int64_t whole_tiles = size.rows / kTileRows - (size.rows > kTileRows && (rest == 1 || rest == 2) ? 1 : 0);

  const int64_t strips = size.points * pieces * ((size.columns + kTileColumns - 1) / kTileColumns);
  int64_t wanted = 0;
  for (const Lookahead::Run& run : ahead.runs) wanted += run.count;
  const int64_t lines = smaller(wanted / kLine / larger(strips * whole_tiles, 1) + 1, depth / 2);
  int run = 0;

  Strip strip{.product = products,
              .left_row = size.transposed ? 1 : left.row,
              .left_step = size.transposed ? left.row : 1,
              .right = right,
              .whole_rows = whole_tiles * kTileRows};
  for (int64_t point = 0; point < size.points; ++point) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = piece * depth;
      strip.left = left.data + point * left.point + first * strip.left_step;
      strip.depth = smaller(depth, size.depth - first);
      strip.accumulate = size.accumulate || piece > 0;
      for (int64_t column = 0; column < size.columns; column += kTileColumns) {
        strip.product.data = column_of(products, column) + point * products.point;
        strip.right.data = column_of(right, column) + point * right.point + first * right.row;
        while (run < Lookahead::kRuns - 1 && ahead.runs[run].count == 0) ++run;
        Lookahead::Run& next = ahead.runs[run];
        const int64_t count = smaller(next.count, lines * whole_tiles * kLine);
        strip.ahead = next.first;
        strip.lines_ahead = count == 0 ? 0 : lines;
        next = {next.first + count, next.count - count};
        multiply_strip(strip, size.rows, size.columns - column);
      }
    }
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
