// The statistics and the affine maps of the norms.
#pragma once

#include <type_traits>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

template <class T>
struct NormRoutines {
  /// With d = x - center, adds the column sums of w and of w * d to `sums` and to the `rows.width` after them. The
  /// weight w is `weights`, or d if that is null.
  void (*column_moments)(double* sums, const T* x, const T* center, const T* weights, Rows rows);

  /// out = (x - center) * a + b, plus g * c unless `g` is null. `factors` holds center, a, b and c for each column.
  void (*column_affine)(T* out, const T* x, const T* g, const T* factors, Rows rows);

  void (*layer_norm)(T* y, T* mean, T* variance, const T* x, const T* scale, const T* bias, double eps, Rows rows);

  /// Adds the gradients of scale, then of bias, to `sums`. `inverse_deviation` is scratch, one for each row.
  void (*layer_norm_gradient)(T* dx, double* sums, T* inverse_deviation, const T* g, const T* x, const T* scale,
                              const T* mean, const T* variance, double eps, Rows rows);
};

HETU_SIMD_TABLE(NormRoutines<float>, float_norm_routines)

namespace baseline {
const NormRoutines<double>& double_norm_routines();
}

template <class T>
const NormRoutines<T>& norm_routines() {
  if constexpr (std::is_same_v<T, float>) return float_norm_routines();
  else return baseline::double_norm_routines();
}

}  // namespace hetu::simd
