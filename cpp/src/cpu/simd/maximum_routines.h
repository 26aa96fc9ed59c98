// Maxima along runs, in which NaN wins, and their smooth form, the logarithm of summed exponentials.
#pragma once

#include "cpu/simd/routines.h"

namespace hetu::simd {

template <class T>
struct MaximumRoutines {
  T (*of_run)(const T* x, int64_t count);

  /// log(sum(exp(x - shift))), or 0 if that sum is.
  T (*log_total)(const T* x, int64_t count, T shift);
};

HETU_SIMD_TABLE(MaximumRoutines<float>, float_maximum_routines)
HETU_SIMD_TABLE(MaximumRoutines<double>, double_maximum_routines)

template <class T>
const MaximumRoutines<T>& maximum_routines() {
  if constexpr (sizeof(T) == sizeof(float)) return float_maximum_routines();
  else return double_maximum_routines();
}

}  // namespace hetu::simd
