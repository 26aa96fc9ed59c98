// Reductions along rows and down columns, into totals that are doubles. A rule says how terms combine.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/float_format.h"

namespace hetu::simd::HETU_SIMD_LEVEL::reducing {

struct Sum {
  static constexpr double kNeutral = 0;

  template <class V>
  static V combine(V a, V b) {
    return a + b;
  }
};

/// NaN wins.
struct Maximum {
  static constexpr double kNeutral = -__builtin_inf();

  template <class V>
  static V combine(V a, V b) {
#ifdef __AVX512F__
    // The instruction gives its second operand if either is NaN.
    if constexpr (__is_same(V, Floats)) return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#endif
    const V larger = a > b ? a : b;
    return a != a ? a : larger;  // NOLINT(misc-redundant-expression): it finds NaN
  }
};

template <class Rule, class T>
[[gnu::always_inline]] inline T fold(Vector<T> vector) {
  return fold_lanes<T>(vector, [](auto a, auto b) { return Rule::combine(a, b); });
}

/// Short blocks are combined as T, and those as double.
template <class Rule, class T>
[[gnu::always_inline]] inline double of_run(const T* x, int64_t count) {
  constexpr auto kNeutral = static_cast<T>(Rule::kNeutral);
  constexpr int64_t kStep = 4 * kLanes<T>;
  constexpr int64_t kBlock = 16 * kStep;
  double total = Rule::kNeutral;
  for (int64_t i = 0; i < count;) {
    const int64_t end = smaller(i + kBlock, count);
    Vector<T> all = splat(kNeutral);
    for (; i + kStep <= end; i += kStep) {
      const auto pair = [&](int64_t at) { return Rule::combine(load(x + at), load(x + at + kLanes<T>)); };
      all = Rule::combine(all, Rule::combine(pair(i), pair(i + kStep / 2)));
    }
    for_vectors<T>(end - i, [&](int64_t at, auto lanes) {
      all = Rule::combine(all, within(load(x + i + at, lanes), lanes, kNeutral));
    });
    total = Rule::template combine<double>(total, fold<Rule, T>(all));
    i = end;
  }
  return total;
}

/// The compiler gives each row a lane.
template <class Rule, int Width, class T>
void of_narrow_rows(double* __restrict totals, const T* __restrict x, int64_t count) {
  for (int64_t row = 0; row < count; ++row) {
    T total = x[row * Width];
    for (int i = 1; i < Width; ++i) total = Rule::combine(total, x[row * Width + i]);
    totals[row] = Rule::template combine<double>(totals[row], total);
  }
}

template <class Rule, class T>
void of_rows(double* totals, const T* x, int64_t row_stride, Rows rows) {
  const int64_t dense_width = row_stride == rows.width ? rows.width : 0;
  if (dense_width == 2) return of_narrow_rows<Rule, 2>(totals, x, rows.count);
  if (dense_width == 3) return of_narrow_rows<Rule, 3>(totals, x, rows.count);
  if (dense_width == 4) return of_narrow_rows<Rule, 4>(totals, x, rows.count);
  for (int64_t row = 0; row < rows.count; ++row)
    totals[row] = Rule::combine(totals[row], of_run<Rule>(x + row * row_stride, rows.width));
}

template <class Rule, class T>
[[gnu::always_inline]] inline void merge(double* totals, Vector<T> vector, int64_t count) {
  using Half [[gnu::vector_size(sizeof(T) * kLanes<double>)]] = T;
  Half halves[kLanes<T> / kLanes<double>];
  __builtin_memcpy(halves, &vector, sizeof vector);
#pragma GCC unroll 2
  for (const Half& half : halves) {
    const auto add = [&](auto lanes) { store(totals, Rule::combine(load(totals, lanes), math::widened(half)), lanes); };
    if (count <= kLanes<double>) return count == kLanes<double> ? add(AllLanes{}) : add(FirstLanes{count});
    add(AllLanes{});
    totals += kLanes<double>;
    count -= kLanes<double>;
  }
}

template <class Rule, class T>
void of_wide_columns(double* totals, const T* x, int64_t row_stride, Rows rows) {
  // Rows that lie far apart are as many streams for the processor to follow.
  const int64_t height = row_stride <= 4 * kLanes<T> ? 32 : 4;
  for (int64_t top = 0; top < rows.count; top += height) {
    const int64_t count = smaller(height, rows.count - top);
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
      const T* from = x + top * row_stride + i;
      Vector<T> all = count % 2 == 0 ? splat(static_cast<T>(Rule::kNeutral)) : load(from, lanes);
      for (int64_t row = count % 2; row < count; row += 2) {
        const T* pair = from + row * row_stride;
        all = Rule::combine(all, Rule::combine(load(pair, lanes), load(pair + row_stride, lanes)));
      }
      merge<Rule, T>(totals + i, all, __is_same(decltype(lanes), AllLanes) ? kLanes<T> : rows.width - i);
    });
  }
}

template <class Rule, class T>
void of_columns(double* totals, const T* x, int64_t row_stride, Rows rows) {
  // A vector's count of narrow rows counts as one that fills its vectors.
  if (row_stride == rows.width && rows.width < kLanes<T> && rows.count >= 8 * kLanes<T>) {
    const Rows joined{rows.count / kLanes<T>, rows.width * kLanes<T>};
    double partial[kLanes<T> * kLanes<T>];
    for (int64_t i = 0; i < joined.width; ++i) partial[i] = Rule::kNeutral;
    of_wide_columns<Rule>(partial, x, joined.width, joined);
    for (int64_t first = 0; first < joined.width; first += rows.width) {
      for (int64_t i = 0; i < rows.width; ++i) totals[i] = Rule::combine(totals[i], partial[first + i]);
    }
    x += joined.count * joined.width;
    rows.count %= kLanes<T>;
  }
  of_wide_columns<Rule>(totals, x, row_stride, rows);
}

/// The squares are taken in double too.
template <class T>
double squares_of_run(const T* x, int64_t count) {
  using Half [[gnu::vector_size(sizeof(T) * kLanes<double>)]] = T;
  Doubles sums[4] = {};
  int64_t i = 0;
  for (; i + 4 * kLanes<double> <= count; i += 4 * kLanes<double>) {
    for (int k = 0; k < 4; ++k) {
      Half half;
      __builtin_memcpy(&half, x + i + k * kLanes<double>, sizeof half);
      const Doubles wide = math::widened(half);
      sums[k] += wide * wide;
    }
  }
  double total = i == 0 ? 0 : fold<Sum, double>(sums[0] + sums[1] + (sums[2] + sums[3]));
  for (; i < count; ++i) total += static_cast<double>(x[i]) * x[i];
  return total;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::reducing
