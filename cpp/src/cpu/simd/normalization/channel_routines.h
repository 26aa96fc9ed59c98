// The passes of batch, group and instance norm, over pixels in rows whose columns are channels.
#pragma once

#include <type_traits>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// Both ends belong to it.
template <class T>
struct Interval {
  T low;
  T high;
};

/// The gradient of y = (x - center) * slope + offset. It counts as zero where y is outside `passes`, if that is set.
template <class T>
struct AffineGradient {
  StoredFloats g;
  StoredFloats x;
  const T* factors;  ///< A row each of centers, slopes and offsets.
  const Interval<T>* passes;
};

template <class T>
struct ChannelRoutines {
  /// The rows that `moments` takes at once, if it is to lose nothing to cancellation.
  static constexpr int64_t kRun = 124;

  /// Updates a row of means, and the row after it of summed squares of distances from those, which stand for `before`
  /// rows so far.
  void (*moments)(double* moments, int64_t before, StoredFloats x, Rows rows);

  /// y = (x - center) * slope + offset, plus the `addend` if that has data, held within `bounds`.
  void (*affine)(StoredFloats y, StoredFloats x, const T* factors, StoredFloats addend, Interval<T> bounds, Rows rows);

  /// The same with SiLU in place of bounds.
  void (*affine_silu)(StoredFloats y, StoredFloats x, const T* factors, StoredFloats addend, Rows rows);

  /// `out`, which may be g, becomes g times the slope of SiLU at y.
  void (*through_silu)(StoredFloats out, const AffineGradient<T>& gradient, Rows rows);

  /// Adds the column sums of g, and after them those of g * (x - center), to `sums`.
  void (*gradient_sums)(double* sums, const AffineGradient<T>& gradient, Rows rows);

  /// dx = g * a + (x - center) * b + c, with a row of each in `weights`.
  void (*gradient)(StoredFloats dx, const AffineGradient<T>& gradient, const T* weights, Rows rows);
};

HETU_SIMD_TABLE(ChannelRoutines<float>, float_channel_routines)

namespace baseline {
const ChannelRoutines<double>& double_channel_routines();
}

template <class T>
const ChannelRoutines<T>& channel_routines() {
  if constexpr (std::is_same_v<T, float>) return float_channel_routines();
  else return baseline::double_channel_routines();
}

}  // namespace hetu::simd
