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

  // The steps from which the rest is made, and by which a long row is done in pieces. Each has a number for each row
  // in `shifts`, `totals`, `log_totals` and `factors`.

  /// The shift is the maximum, or 0 if that is -inf, and the total is the sum of exp(x - shift). Stores those terms
  /// too, unless `out` is null.
  void (*exponentials)(T* out, T* shifts, T* totals, const T* x, Rows rows);

  /// Of a * b, or of a if `b` is null.
  void (*sums)(T* totals, const T* a, const T* b, Rows rows);

  /// y = x - shift - log_total
  void (*logarithms)(T* y, const T* x, const T* shifts, const T* log_totals, Rows rows);

  /// y = exp(x - shift - log_total) * factor, plus the `addend` unless that is null.
  void (*probabilities)(T* y, const T* x, const T* shifts, const T* log_totals, const T* factors, const T* addend,
                        Rows rows);

  /// y = (x - shift) * factor, times the `weights` unless those are null.
  void (*rescale)(T* y, const T* x, T shift, T factor, const T* weights, int64_t count);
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
