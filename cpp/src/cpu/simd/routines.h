// The inner loops of the CPU's kernels. `routines.cpp` is compiled once for each SIMD level, and a kernel picks its
// table when it is prepared. Routines run on one thread, and strides count elements.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"
#include "primitives/elementwise_table.h"

namespace hetu::simd {

/// The widest vector of any level.
inline constexpr int kMaxVectorBytes = 64;

/// Element `i` is `data[i & mask]`: with a mask of 0, `data` is one vector that holds a number in every lane.
template <class T>
struct Source {
  const T* data;
  int64_t mask;
};

struct Strides2d {
  int64_t row;
  int64_t column;
};

/// A batch of channels-last images, and the window that slides over them.
struct Pooling {
  struct Direction {
    int64_t input, output, kernel, stride, padding;
  };

  Direction y, x;
  int64_t channels;
};

/// Consecutive rows of one width, or a range of them.
struct Rows {
  int64_t count;
  int64_t width;
};

struct Span {
  int64_t begin;
  int64_t end;
};

// The arrays are plain: no template of the standard library may be compiled for a SIMD level.
template <class T>
struct Routines {
  /// `out` may be one of the sources.
  void (*elementwise[kFloatFunctions])(T* out, const Source<T>* sources, int64_t count);

  /// Moves bits, so it serves any dtype as wide as T.
  void (*copy_block)(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block);

  void (*add_to)(T* to, const T* from, int64_t count);
  double (*sum)(const T* x, int64_t count);

  /// The squares are taken in double too.
  double (*sum_squares)(const T* x, int64_t count);

  /// Adds the sum of each column to `sums`.
  void (*sum_columns)(double* sums, const T* x, int64_t row_stride, Rows rows);

  /// With d = x - center, adds the column sums of w and of w * d to `sums` and to the `rows.width` after them. The
  /// weight w is `weights`, or d if that is null.
  void (*column_moments)(double* sums, const T* x, const T* center, const T* weights, Rows rows);

  /// out = (x - center) * a + b, plus g * c unless `g` is null. `factors` holds center, a, b and c for each column.
  void (*column_affine)(T* out, const T* x, const T* g, const T* factors, Rows rows);

  void (*layer_norm)(T* y, T* mean, T* variance, const T* x, const T* scale, const T* bias, double eps, Rows rows);

  /// Adds the gradients of scale, then of bias, to `sums`. `inverse_deviation` is scratch, one for each row.
  void (*layer_norm_gradient)(T* dx, double* sums, T* inverse_deviation, const T* g, const T* x, const T* scale,
                              const T* mean, const T* variance, double eps, Rows rows);

  void (*softmax)(T* y, const T* x, Rows rows);
  void (*softmax_gradient)(T* dx, const T* g, const T* y, Rows rows);
  void (*cross_entropy)(T* loss, const T* x, const T* labels, Rows rows);
  void (*cross_entropy_gradient)(T* dx, const T* g, const T* x, const T* labels, Rows rows);

  /// With null `places` these average. `lines` are rows of pixels of what they write, counted through the batch.
  void (*pool)(T* y, T* places, const T* x, const Pooling& pooling, Span lines);
  void (*pool_gradient)(T* dx, const T* g, const T* places, const Pooling& pooling, Span lines);
};

HETU_SIMD_TABLE(Routines<float>, float_routines)

namespace baseline {
const Routines<double>& double_routines();
}

}  // namespace hetu::simd
