// Softmax and its cross-entropy, over rows.
#pragma once

#include <type_traits>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

template <class T>
struct SoftmaxRoutines {
  void (*softmax)(T* y, const T* x, Rows rows);
  void (*softmax_gradient)(T* dx, const T* g, const T* y, Rows rows);
  void (*cross_entropy)(T* loss, const T* x, const T* labels, Rows rows);
  void (*cross_entropy_gradient)(T* dx, const T* g, const T* x, const T* labels, Rows rows);
};

HETU_SIMD_TABLE(SoftmaxRoutines<float>, float_softmax_routines)

namespace baseline {
const SoftmaxRoutines<double>& double_softmax_routines();
}

template <class T>
const SoftmaxRoutines<T>& softmax_routines() {
  if constexpr (std::is_same_v<T, float>) return float_softmax_routines();
  else return baseline::double_softmax_routines();
}

}  // namespace hetu::simd
