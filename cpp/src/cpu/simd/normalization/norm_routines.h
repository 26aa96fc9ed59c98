// Layer norm and RMS norm, which read each row from memory once.
#pragma once

#include <type_traits>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// Some rows of a layer norm, or with no `mean` those of an RMS norm, whose `variance` is the mean square.
template <class T>
struct RowNorm {
  StoredFloats x;
  const T* scale;
  T* mean;
  T* variance;
  double eps;
};

template <class T>
struct NormRoutines {
  /// Writes the statistics too. An RMS norm has no `bias`.
  void (*forward)(StoredFloats y, const RowNorm<T>& norm, const T* bias, Rows rows);

  /// dx is the gradient of x plus the `addend`, if that has data. Adds that of the scale to `sums`, and that of any
  /// bias to the row after. `scratch` holds two rows and two of the widest vectors.
  void (*gradient)(StoredFloats dx, double* sums, T* scratch, StoredFloats g, StoredFloats addend,
                   const RowNorm<T>& norm, Rows rows);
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
