#include "cpu/simd/matmul/pair_routines.h"

#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kRowsAtOnce = 7;
constexpr int64_t kWidth = kLanes<float>;

/// Calls `put(row, sum)` for the rows from `first` on of `a`, which is rows by depth, times one vector of columns of
/// `b`.
template <class Lanes, class Put>
[[gnu::always_inline]] inline void multiply_rows(const float* a, Rows size, int64_t first, const float* b,
                                                 int64_t stride, Lanes lanes, const Put& put) {
  for (; first < size.count; first += kRowsAtOnce) {
    const float* factors[kRowsAtOnce];
    Vector<float> sums[kRowsAtOnce]{};
#pragma GCC unroll 8
    for (int i = 0; i < kRowsAtOnce; ++i) factors[i] = a + smaller(first + i, size.count - 1) * size.width;
    for (int64_t k = 0; k < size.width; ++k) {
      const Vector<float> row = load(b + k * stride, lanes);
#pragma GCC unroll 8
      for (int i = 0; i < kRowsAtOnce; ++i) sums[i] += row * factors[i][k];
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (first + i < size.count) put(first + i, sums[i]);
    }
  }
}

int64_t start_of(int64_t row, int64_t offset) { return row * (row + 1) / 2 + offset * row; }

void products(float* out, const float* x, Pairs pairs, float* scratch) {
  for (int64_t column = 0; column < pairs.rows; column += kWidth) {
    read_columns(x + column * pairs.width, pairs.width, smaller(kWidth, pairs.rows - column), pairs.width,
                 [&](int64_t k, Vector<float> values) { store(scratch + k * kWidth, values, AllLanes{}); });
    multiply_rows(x, {pairs.rows, pairs.width}, column - pairs.offset, scratch, kWidth, AllLanes{},
                  [&](int64_t row, Vector<float> sum) {
      float* to = out + start_of(row, pairs.offset) + column;
      const int64_t count = row + pairs.offset + 1 - column;
      count >= kWidth ? store(to, sum, AllLanes{}) : store(to, sum, FirstLanes{count});
    });
  }
}

// Each row of the result is a sum of the rows of x, weighted by a row of the gradient's symmetric matrix.
void gradient(float* out, const float* gradient, const float* x, Pairs pairs, float* scratch) {
  const int64_t rows = pairs.rows;
  for (int64_t row = 0; row < rows; ++row) {
    const float* own = gradient + start_of(row, pairs.offset);
    for_vectors<float>(row,
                       [&](int64_t i, auto lanes) { store(scratch + row * rows + i, load(own + i, lanes), lanes); });
    for (int64_t other = 0; other < row; ++other) scratch[other * rows + row] = own[other];
    scratch[row * rows + row] = pairs.offset == 0 ? 2 * own[row] : 0;
  }
  for_vectors<float>(pairs.width, [&](int64_t column, auto lanes) {
    multiply_rows(scratch, {rows, rows}, 0, x + column, pairs.width, lanes,
                  [&](int64_t row, Vector<float> sum) { store(out + row * pairs.width + column, sum, lanes); });
  });
}

constexpr PairRoutines kPairRoutines{products, gradient};

}  // namespace

const PairRoutines& pair_routines() { return kPairRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
