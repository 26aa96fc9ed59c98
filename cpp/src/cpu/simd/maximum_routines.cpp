#include "cpu/simd/maximum_routines.h"

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

template <class V>
V larger_or_nan(V a, V b) {
  return choose(b != b, b, choose(a < b, b, a));  // NOLINT(misc-redundant-expression): it finds NaN
}

template <class T>
T maximum_of_run(const T* x, int64_t count) {
  constexpr auto kLowest = static_cast<T>(-__builtin_inf());
  Vector<T> maxima = splat(kLowest);
  for_vectors<T>(count, [&](int64_t i, auto lanes) {
    maxima = larger_or_nan(maxima, within(load(x + i, lanes), lanes, kLowest));
  });
  return fold_lanes<T>(maxima, [](auto a, auto b) { return larger_or_nan(a, b); });
}

template <class T>
void maximum_of_columns(T* maxima, const T* x, int64_t row_stride, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, x += row_stride) {
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      store(maxima + i, larger_or_nan(load(maxima + i, lanes), load(x + i, lanes)), lanes);
    });
  }
}

template <class T>
T log_total(const T* x, int64_t count, T shift) {
  const double total = sum_of<T>(count, [&](int64_t i, auto lanes) { return exp(load(x + i, lanes) - shift); });
  return static_cast<T>(total == 0 ? 0 : __builtin_log(total));
}

template <class T>
constexpr MaximumRoutines<T> kRoutines{maximum_of_run<T>, maximum_of_columns<T>, log_total<T>};

}  // namespace

const MaximumRoutines<float>& float_maximum_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const MaximumRoutines<double>& double_maximum_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
