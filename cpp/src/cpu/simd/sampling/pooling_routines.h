// Pooling of channels-last images.
#pragma once

#include <type_traits>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

/// A batch of channels-last images, and the window that slides over them.
struct Pooling {
  struct Direction {
    int64_t input, output, kernel, stride, padding;
  };

  Direction y, x;
  int64_t channels;
};

template <class T>
struct PoolingRoutines {
  /// With null `places` these average. `lines` are rows of pixels of what they write, counted through the batch.
  void (*pool)(T* y, T* places, const T* x, const Pooling& pooling, Span lines);
  void (*pool_gradient)(T* dx, const T* g, const T* places, const Pooling& pooling, Span lines);
};

HETU_SIMD_TABLE(PoolingRoutines<float>, float_pooling_routines)

namespace baseline {
const PoolingRoutines<double>& double_pooling_routines();
}

template <class T>
const PoolingRoutines<T>& pooling_routines() {
  if constexpr (std::is_same_v<T, float>) return float_pooling_routines();
  else return baseline::double_pooling_routines();
}

}  // namespace hetu::simd
