// The loops of sums, maxima and Euclidean norms. Each combines its terms with totals that are there already.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

template <class T>
struct Reducer {
  using Loop = void (*)(double* totals, const T* x, int64_t row_stride, Rows rows);

  Loop of_rows;     ///< There is a total for each row.
  Loop of_columns;  ///< There is one for each column.
};

template <class T>
struct ReductionRoutines {
  Reducer<T> sum;
  Reducer<T> maximum;  ///< NaN wins.
  Reducer<T> squares;  ///< Their sum. They are taken in double.
};

HETU_SIMD_TABLE(ReductionRoutines<float>, float_reduction_routines)
HETU_SIMD_TABLE(ReductionRoutines<double>, double_reduction_routines)

template <class T>
const ReductionRoutines<T>& reduction_routines() {
  if constexpr (sizeof(T) == sizeof(float)) return float_reduction_routines();
  else return double_reduction_routines();
}

}  // namespace hetu::simd
