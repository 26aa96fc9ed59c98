// Sums, and the normalisations that are made of them.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
struct Terms {
  Vector<T> first;
  Vector<T> second;
};

template <class T, bool Both, int Count, class TermsAt>
[[gnu::always_inline]] inline void add_rows(T* firsts, T* seconds, int64_t row, int64_t left, int64_t width,
                                            const TermsAt terms) {
  for_vectors<T>(width, [&](int64_t i, auto lanes) {
    Terms<T> sum = terms(row, left + i, lanes);
#pragma GCC unroll 4
    for (int next = 1; next < Count; ++next) {
      const Terms<T> more = terms(row + next, left + i, lanes);
      sum = {sum.first + more.first, sum.second + more.second};
    }
    store(firsts + i, load(firsts + i) + sum.first);
    if (Both) store(seconds + i, load(seconds + i) + sum.second);
  });
}

/// Adds the column sums of `terms(row, column, lanes)` to `sums`: of the first terms, and if `Both`, after those the
/// sums of the second. Short runs of rows are summed as T, and those as double.
template <class T, bool Both, class TermsAt>
[[gnu::always_inline]] inline void add_column_sums(double* sums, Rows rows, const TermsAt& terms) {
  constexpr int64_t kColumns = 512;
  constexpr int64_t kRun = 128;
  alignas(kVectorBytes) T partial[2][kColumns];
  for (int64_t top = 0; top < rows.count; top += kRun) {
    const int64_t bottom = smaller(top + kRun, rows.count);
    for (int64_t left = 0; left < rows.width; left += kColumns) {
      const int64_t width = smaller(kColumns, rows.width - left);
      for (int64_t i = 0; i < width; i += kLanes<T>) {
        store(&partial[0][i], Vector<T>{});
        if (Both) store(&partial[1][i], Vector<T>{});
      }
      int64_t row = top;
      for (; row + 4 <= bottom; row += 4) add_rows<T, Both, 4>(partial[0], partial[1], row, left, width, terms);
      for (; row < bottom; ++row) add_rows<T, Both, 1>(partial[0], partial[1], row, left, width, terms);
      for (int64_t i = 0; i < width; ++i) sums[left + i] += partial[0][i];
      for (int64_t i = 0; Both && i < width; ++i) sums[rows.width + left + i] += partial[1][i];
    }
  }
}

template <class T>
double sum(const T* x, int64_t count) {
  return sum_of<T>(count, [&](int64_t i, auto lanes) { return load(x + i, lanes); });
}

template <class T>
double sum_squares(const T* x, int64_t count) {
  constexpr int64_t kWidth = 4 * kLanes<double>;
  double sums[kWidth] = {};
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    for (int64_t lane = 0; lane < kWidth; ++lane) sums[lane] += static_cast<double>(x[i + lane]) * x[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += static_cast<double>(x[i]) * x[i];
  for (const double sum : sums) total += sum;
  return total;
}

template <class T>
void sum_columns(double* sums, const T* x, int64_t row_stride, Rows rows) {
  add_column_sums<T, false>(sums, rows, [&](int64_t row, int64_t i, auto lanes) {
    return Terms<T>{load(x + row * row_stride + i, lanes), {}};
  });
}

template <class T>
void column_moments(double* sums, const T* x, const T* center, const T* weights, Rows rows) {
  const auto add = [&](const auto& weight_at) {
    add_column_sums<T, true>(sums, rows, [=](int64_t row, int64_t i, auto lanes) {
      const Vector<T> distance = load(x + row * rows.width + i, lanes) - load(center + i, lanes);
      const Vector<T> weight = weight_at(row * rows.width + i, lanes, distance);
      return Terms<T>{weight, weight * distance};
    });
  };
  if (weights == nullptr) add([](int64_t, auto, Vector<T> distance) { return distance; });
  else add([=](int64_t place, auto lanes, Vector<T>) { return load(weights + place, lanes); });
}

template <class T>
void column_affine(T* out, const T* x, const T* g, const T* factors, Rows rows) {
  for (int64_t start = 0; start < rows.count * rows.width; start += rows.width) {
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      const auto factor = [&](int64_t which) { return load(factors + which * rows.width + i, lanes); };
      Vector<T> value = (load(x + start + i, lanes) - factor(0)) * factor(1) + factor(2);
      if (g != nullptr) value += load(g + start + i, lanes) * factor(3);
      store(out + start + i, value, lanes);
    });
  }
}

template <class T>
T inverse_root(T variance, double eps) {
  return static_cast<T>(1 / __builtin_sqrt(variance + eps));
}

template <class T>
void layer_norm(T* y, T* mean, T* variance, const T* x, const T* scale, const T* bias, double eps, Rows rows) {
  const auto width = static_cast<double>(rows.width);
  for (int64_t row = 0; row < rows.count; ++row, x += rows.width, y += rows.width) {
    const T center = mean[row] = static_cast<T>(sum(x, rows.width) / width);
    const double squares = sum_of<T>(rows.width, [&](int64_t i, auto lanes) {
      const Vector<T> distance = load(x + i, lanes) - center;
      return distance * distance;
    });
    variance[row] = static_cast<T>(squares / width);
    const T factor = inverse_root(variance[row], eps);
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      store(y + i, (load(x + i, lanes) - center) * factor * load(scale + i, lanes) + load(bias + i, lanes), lanes);
    });
  }
}

template <class T>
void layer_norm_gradient(T* dx, double* sums, T* inverse_deviation, const T* g, const T* x, const T* scale,
                         const T* mean, const T* variance, double eps, Rows rows) {
  const auto normalised = [&](int64_t row, int64_t i, auto lanes) {
    return (load(x + row * rows.width + i, lanes) - mean[row]) * inverse_deviation[row];
  };
  const auto width = static_cast<double>(rows.width);
  for (int64_t row = 0; row < rows.count; ++row) {
    const T factor = inverse_deviation[row] = inverse_root(variance[row], eps);
    const auto scaled = [&](int64_t i, auto lanes) {
      return load(g + row * rows.width + i, lanes) * load(scale + i, lanes);
    };
    const auto aligned = [&](int64_t i, auto lanes) { return scaled(i, lanes) * normalised(row, i, lanes); };
    const auto shift = static_cast<T>(sum_of<T>(rows.width, scaled) / width);
    const auto slope = static_cast<T>(sum_of<T>(rows.width, aligned) / width);
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      store(dx + row * rows.width + i, (scaled(i, lanes) - shift - normalised(row, i, lanes) * slope) * factor, lanes);
    });
  }
  add_column_sums<T, true>(sums, rows, [&](int64_t row, int64_t i, auto lanes) {
    const Vector<T> gradient = load(g + row * rows.width + i, lanes);
    return Terms<T>{gradient * normalised(row, i, lanes), gradient};
  });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
