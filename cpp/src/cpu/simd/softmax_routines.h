// Softmax and its cross-entropy, row by row.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// What to subtract from a row before taking exponentials: its maximum, or 0 if it is all -inf.
template <class T>
[[gnu::always_inline]] inline T shift_of(const T* x, int64_t width) {
  constexpr auto kLowest = static_cast<T>(-__builtin_inf());
  const auto greater = [](auto a, auto b) { return choose(a > b, a, b); };
  Vector<T> best = splat(kLowest);
  for_vectors<T>(width,
                 [&](int64_t i, auto lanes) { best = greater(within(load(x + i, lanes), lanes, kLowest), best); });
  const T maximum = fold_lanes<T>(best, greater);
  return maximum == kLowest ? 0 : maximum;
}

/// Stores the shifted exponentials of a row, and returns what makes them sum to 1, or 0 if they are all zero.
template <class T>
[[gnu::always_inline]] inline T store_exponentials(T* out, const T* x, int64_t width) {
  const T shift = shift_of(x, width);
  const auto total = static_cast<T>(sum_of<T>(width, [&](int64_t i, auto lanes) {
    const Vector<T> power = exp(load(x + i, lanes) - shift);
    store(out + i, power, lanes);
    return power;
  }));
  return total == 0 ? 0 : 1 / total;
}

template <class T>
void softmax(T* y, const T* x, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, x += rows.width, y += rows.width) {
    const T factor = store_exponentials(y, x, rows.width);
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) { store(y + i, load(y + i, lanes) * factor, lanes); });
  }
}

template <class T>
void softmax_gradient(T* dx, const T* g, const T* y, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, dx += rows.width, g += rows.width, y += rows.width) {
    const auto mean = static_cast<T>(
        sum_of<T>(rows.width, [&](int64_t i, auto lanes) { return load(g + i, lanes) * load(y + i, lanes); }));
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      store(dx + i, (load(g + i, lanes) - mean) * load(y + i, lanes), lanes);
    });
  }
}

template <class T>
void cross_entropy(T* loss, const T* x, const T* labels, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, x += rows.width, labels += rows.width) {
    const T shift = shift_of(x, rows.width);
    const double total = sum_of<T>(rows.width, [&](int64_t i, auto lanes) { return exp(load(x + i, lanes) - shift); });
    const auto log_total = static_cast<T>(total == 0 ? 0 : __builtin_log(total));
    const double sum = sum_of<T>(rows.width, [&](int64_t i, auto lanes) {
      const Vector<T> label = load(labels + i, lanes);
      return choose(label == 0, label, label * (log_total - (load(x + i, lanes) - shift)));
    });
    loss[row] = __builtin_isnan(total) ? log_total : static_cast<T>(sum);
  }
}

template <class T>
void cross_entropy_gradient(T* dx, const T* g, const T* x, const T* labels, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, dx += rows.width, x += rows.width, labels += rows.width) {
    const double weight = sum_of<T>(rows.width, [&](int64_t i, auto lanes) { return load(labels + i, lanes); });
    const T factor = store_exponentials(dx, x, rows.width) * static_cast<T>(weight);
    const T gradient = g[row];
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      store(dx + i, (load(dx + i, lanes) * factor - load(labels + i, lanes)) * gradient, lanes);
    });
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
