#include "cpu/simd/normalization/norm_routines.h"

#include "cpu/simd/column_terms.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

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
    const T center = mean[row] =
        static_cast<T>(sum_of<T>(rows.width, [&](int64_t i, auto lanes) { return load(x + i, lanes); }) / width);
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

template <class T>
constexpr NormRoutines<T> kRoutines{column_moments<T>, column_affine<T>, layer_norm<T>, layer_norm_gradient<T>};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const NormRoutines<float>& float_norm_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const NormRoutines<double>& double_norm_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
