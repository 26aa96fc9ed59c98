// Maxima along runs and down columns. NaN wins.
#pragma once

#include "cpu/simd/routines.h"

namespace hetu::simd {

template <class T>
struct MaximumRoutines {
  T (*of_run)(const T* x, int64_t count);

  /// Raises each of `maxima` to the largest of its column.
  void (*of_columns)(T* maxima, const T* x, int64_t row_stride, Rows rows);
};

HETU_SIMD_TABLE(MaximumRoutines<float>, float_maximum_routines)

namespace baseline {
const MaximumRoutines<double>& double_maximum_routines();
}

}  // namespace hetu::simd
