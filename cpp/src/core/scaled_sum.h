#pragma once

#include "hetu/core/dtype.h"

namespace hetu {

/// Writes `scale` times the float32 or float64 at `from` to `to`, or with `Adds` adds it.
template <bool Adds>
void write_scaled(DType dtype, void* to, const void* from, size_t bytes, double scale) {
  const auto write = [&]<class T, class Scale>(T* out, Scale factor) {
    const T* terms = static_cast<const T*>(from);
#pragma omp simd
    for (size_t i = 0; i < bytes / sizeof(T); ++i) out[i] = (Adds ? out[i] : T{}) + static_cast<T>(terms[i] * factor);
  };
  // The factor that clips a huge gradient is too small for float32.
  if (dtype == DType::Float64) write(static_cast<double*>(to), scale);
  else if (scale > 0 && scale < 0x1p-100) write(static_cast<float*>(to), scale);
  else write(static_cast<float*>(to), static_cast<float>(scale));
}

}  // namespace hetu
