// The products and copies of small blocks that attention is made of.
#pragma once

#include "cpu/simd/attention/attention_routines.h"
#include "cpu/simd/register_tile.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL::attention {

template <class T>
HeadMatrix<T> from(HeadMatrix<T> x, int64_t row, int64_t column = 0) {
  return {x.data + row * x.row + column * x.column, x.row, x.column};
}

template <class T>
HeadMatrix<T> swapped(HeadMatrix<T> x) {
  return {x.data, x.column, x.row};
}

template <class T>
int64_t whole_vectors(int64_t count) {
  return (count + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
}

/// How many keys are taken at a time.
inline constexpr int64_t kBlock = 64;

template <class Factor>
inline constexpr int64_t kTermsOf = __is_same(Factor, Bf16Pair) ? 2 : 1;

struct ProductSize {
  int64_t rows;
  int64_t columns;  ///< Whole vectors.
  int64_t depth;
};

/// How a product enters its result: `c = product * factor`, plus if it `adds`, `c` times its column's `decay`.
template <class T>
struct Update {
  bool adds = false;
  T factor = 1;
  const T* decay = nullptr;  ///< Null for ones.
};

template <int Rows, int Vectors, class T, class Factor>
[[gnu::always_inline]] inline void multiply_tile(HeadMatrix<T> c, HeadMatrix<Factor> a, HeadMatrix<Factor> b,
                                                 int64_t depth, Update<T> update, int64_t first) {
  RegisterTile<Rows, Vectors, T> tile;
  if constexpr (__is_same(Factor, T)) {
    tile.accumulate(a.data, a.row, a.column, b.data + first, b.row, depth);
  } else {
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, a.data += a.column, b.data += b.row) {
      tile.for_each([&](int64_t row, int64_t column, Floats& sum) {
        // GCC keeps the whole tile in memory if assembly names a part of it.
        Floats copy = sum;
        add_bf16_pairs(copy, Words{} + a.data[row * a.row].bits,
                       words_of(load(reinterpret_cast<const float*>(b.data) + first + column)));
        sum = copy;
      });
    }
  }
  T* const to = c.data + first;
  if (update.factor != 1) tile.for_each([&](int64_t, int64_t, Vector<T>& sum) { sum *= update.factor; });
  if (update.adds) {
    tile.for_each([&](int64_t row, int64_t column, Vector<T>& sum) {
      const Vector<T> before = load(to + row * c.row + column);
      sum += update.decay != nullptr ? before * load(update.decay + first + column) : before;
    });
  }
  tile.for_each([&](int64_t row, int64_t column, Vector<T>& sum) { store(to + row * c.row + column, sum); });
}

template <int Rows, class T, class Factor>
[[gnu::noinline]] void multiply_rows(HeadMatrix<T> c, HeadMatrix<Factor> a, HeadMatrix<Factor> b, ProductSize size,
                                     Update<T> update) {
  for (int64_t row = 0; row < size.rows; row += Rows) {
    int64_t column = 0;
    for (; column + kLanes<T> < size.columns; column += 2 * kLanes<T>) {
      multiply_tile<Rows, 2>(from(c, row), from(a, row), b, size.depth, update, column);
    }
    if (column < size.columns) multiply_tile<Rows, 1>(from(c, row), from(a, row), b, size.depth, update, column);
  }
}

/// Updates c with a b. The rows of b and c are contiguous. The depth counts terms, of which a `Bf16Pair` has two.
template <class T, class Factor>
void multiply(HeadMatrix<T> c, HeadMatrix<Factor> a, HeadMatrix<Factor> b, ProductSize size, Update<T> update = {}) {
  size.depth = (size.depth + kTermsOf<Factor> - 1) / kTermsOf<Factor>;
  // A tile of under four rows waits for its own sums, so 6 + 2 rows become 4 + 4, and 6 + 3 become 5 + 4.
  const int64_t left = size.rows % 6;
  const int64_t sixes = size.rows - left - (left > 0 && left < 4 && size.rows > 6 ? 6 : 0);
  if (sixes > 0) multiply_rows<6>(c, a, b, {sixes, size.columns, size.depth}, update);
  constexpr decltype(&multiply_rows<1, T, Factor>) kByRows[]{multiply_rows<1, T, Factor>, multiply_rows<2, T, Factor>,
                                                             multiply_rows<3, T, Factor>, multiply_rows<4, T, Factor>,
                                                             multiply_rows<5, T, Factor>};
  for (int64_t row = sixes; row < size.rows;) {
    const int64_t rows = size.rows - row > 6 ? 4 : size.rows - row;
    kByRows[rows - 1](from(c, row), from(a, row), b, {rows, size.columns, size.depth}, update);
    row += rows;
  }
}

/// Calls `take(column, vector)` for each column of up to a vector's count of rows of `x`.
template <class T, class Take>
[[gnu::always_inline]] inline void for_columns(HeadMatrix<T> x, int64_t rows, int64_t columns, const Take& take) {
  if (x.row == 0) {
    for (int64_t column = 0; column < columns; ++column) take(column, splat(x.data[column * x.column]));
  } else if (x.column == 1) {
    read_columns(x.data, x.row, rows, columns, take);
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      T gathered[kLanes<T>]{};
      for (int64_t row = 0; row < smaller(rows, kLanes<T>); ++row) gathered[row] = *from(x, row, column).data;
      take(column, load(gathered));
    }
  }
}

/// Sets, or adds to, each column of up to a vector's count of rows of `x`: `give(column)`.
template <bool Adds, class T, class Give>
[[gnu::always_inline]] inline void put_columns(HeadMatrix<T> x, int64_t rows, int64_t columns, const Give& give) {
  if (x.column == 1) {
    write_columns<T>(rows, columns, give, [&](int64_t row, int64_t column, Vector<T> values, auto lanes) {
      T* to = x.data + row * x.row + column;
      store(to, Adds ? values + load(to, lanes) : values, lanes);
    });
    return;
  }
  for (int64_t column = 0; column < columns; ++column) {
    const Vector<T> values = give(column);
    for (int64_t row = 0; row < smaller(rows, kLanes<T>); ++row) {
      T& to = *from(x, row, column).data;
      to = Adds ? to + values[row] : values[row];
    }
  }
}

/// The distance between packed rows: an odd count of cache lines, so that a column spreads over all sets of the cache.
template <class T>
int64_t packed_stride(int64_t width) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return ((width + kLine - 1) / kLine | 1) * kLine;
}

/// Copies `x * factor` into contiguous rows, which zeros fill up to whole vectors.
template <class T>
[[gnu::noinline]] HeadMatrix<T> packed(T* to, HeadMatrix<T> x, int64_t rows, int64_t width, T factor = 1) {
  const int64_t stride = packed_stride<T>(width);
  if (x.column == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for_vectors<T>(width, [&](int64_t i, auto lanes) {
        store(to + row * stride + i, load(x.data + row * x.row + i, lanes) * factor);
      });
    }
  } else {
    for (int64_t first = 0; first < width; first += kLanes<T>) {
      for_columns(swapped(from(x, 0, first)), width - first, rows, [&](int64_t row, Vector<T> values) {
        store(to + row * stride + first, within(values, FirstLanes{width - first}, T{0}) * factor);
      });
    }
  }
  return {to, stride, 1};
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::attention
