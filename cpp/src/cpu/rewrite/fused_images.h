// The primitives that `fuse_images` emits, for float32 on the CPU. No operand is empty.
#pragma once

#include "primitives/window.h"

namespace hetu {

/// How a convolution of one group is computed. These are the attributes of the next three primitives.
struct TiledConvolution {
  explicit TiledConvolution(const Attributes& attributes);

  /// The direct method, with a filter that is not packed.
  TiledConvolution(const Attributes& window, const Shape& filter, bool transposed);

  Attributes attributes() const;

  /// A packed filter's rows are padded to a multiple of this.
  static constexpr int64_t kAlignment = 16;

  static constexpr int64_t kMostPlanarOutputs = 4;

  int64_t channels() const { return filter[transposed ? 0 : 1]; }
  int64_t outputs() const { return filter[transposed ? 1 : 0]; }

  /// Whether it is Winograd's method for the data gradient of three taps with stride 2, whose tiles hold all phases.
  bool doubles() const { return transposed && tile > 1 && window.stride[0] == 2 && window.kernel[0] == 3; }

  /// Any other data gradient has a phase for each pixel of a stride. For Winograd's method all have as many taps.
  int64_t phases(int axis) const { return transposed && !doubles() ? window.stride[axis] : 1; }
  int64_t phases() const { return phases(0) * phases(1); }
  int64_t phase_taps(int axis) const { return window.kernel[axis] / phases(axis); }

  int64_t tile_side(int axis) const { return phase_taps(axis) > 1 ? tile : 1; }

  /// The pixels of a tile are as far apart as the taps, and further tiles fill the gaps.
  int64_t interleaved(int axis) const { return tile_side(axis) > 1 ? window.dilation[axis] : 1; }

  /// The tiles of the first phase, for `extent` pixels or for whole images of outputs.
  int64_t tiles_along(int axis, int64_t extent) const;
  int64_t tiles(const Shape& images) const { return images[0] * tiles_along(0, images[2]) * tiles_along(1, images[3]); }

  /// The matrix products that each phase takes.
  int64_t points() const { return points_along(0) * points_along(1); }
  int64_t points_along(int axis) const;

  /// Those of the packed filter, which points may share, and the rows that they have for all phases together.
  int64_t matrices() const;
  int64_t depth() const { return channels() * (tile == 1 ? filter[2] * filter[3] : phases()); }

  /// A row for each matrix. Rows end in a gap, which keeps them in different sets of the cache.
  Shape packed_shape() const {
    return {matrices(), depth() * ((outputs() + kAlignment - 1) / kAlignment * kAlignment) + kAlignment};
  }

  Shape filter;
  Window window;
  bool transposed;      ///< Whether it is the gradient of the data.
  int64_t tile = 1;     ///< The side of a tile of outputs in Winograd's method, or 1 for the direct method.
  bool pairs = false;   ///< Whether factors in bf16 take the direct method instead, where that has bf16 arithmetic.
  bool planar = false;  ///< Whether the direct method has a lane for each pixel, and not for each output.
  bool packed = false;  ///< Whether a `kPackFilter` has prepared the filter.
};

/// (filter) to the form in which `kTiledConv` reads it.
extern const Primitive kPackFilter;

/// (images, filter), then those of these whose flags are set: a "bias" for each channel and an "addend" are added,
/// "relu" is applied, and the result is zero where the "gate" is not positive. The filter is flattened or packed; for
/// Winograd's method a packed one also comes flattened, last. The kernel rounds it to the dtype of the result.
extern const Primitive kTiledConv;

/// A `kTiledConv` taken apart.
struct FusedConvolution {
  static FusedConvolution of(Value result);

  Value emit() const;

  Value images;
  Value filter;
  TiledConvolution method;
  Shape shape;
  Value bias;
  Value addend;
  bool relu = false;
  Value gate;
};

/// (x, gradient)
extern const Primitive kTiledFilterGradient;

}  // namespace hetu
