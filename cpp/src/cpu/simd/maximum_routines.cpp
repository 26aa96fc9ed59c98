#include "cpu/simd/maximum_routines.h"

#include "cpu/simd/reducing.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

template <class T>
T maximum_of_run(const T* x, int64_t count) {
  return static_cast<T>(reducing::of_run<reducing::Maximum>(x, count));
}

template <class T>
T log_total(const T* x, int64_t count, T shift) {
  const double total = sum_of<T>(count, [&](int64_t i, auto lanes) { return exp(load(x + i, lanes) - shift); });
  return static_cast<T>(total == 0 ? 0 : __builtin_log(total));
}

template <class T>
constexpr MaximumRoutines<T> kRoutines{maximum_of_run<T>, log_total<T>};

}  // namespace

const MaximumRoutines<float>& float_maximum_routines() { return kRoutines<float>; }

const MaximumRoutines<double>& double_maximum_routines() { return kRoutines<double>; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
