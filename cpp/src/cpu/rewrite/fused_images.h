// The primitives that `fuse_images` emits, for float32 on the CPU. No operand is empty.
#pragma once

#include "primitives/window.h"

namespace hetu {

/// How a convolution of one group is computed. These are the attributes of the next three primitives.
struct TiledConvolution {
  explicit TiledConvolution(const Attributes& attributes)
      : filter(attributes.list("filter")),
        window(attributes, filter.slice(2)),
        tile(attributes.integer("tile")),
        transposed(attributes.flag("transposed")) {}

  static Attributes attributes(const Attributes& window, const Shape& filter, int64_t tile, bool transposed);

  /// A packed filter's rows are padded to a multiple of this.
  static constexpr int64_t kAlignment = 16;

  int64_t channels() const { return filter[transposed ? 0 : 1]; }
  int64_t outputs() const { return filter[transposed ? 1 : 0]; }

  /// The matrix products that it takes, and their inner size.
  int64_t points() const { return tile == 1 ? 1 : (tile + filter[2] - 1) * (tile + filter[3] - 1); }
  int64_t depth() const { return tile == 1 ? channels() * filter[2] * filter[3] : channels(); }

  /// A row for each point. Rows end in a gap, which keeps them in different sets of the cache.
  Shape packed_shape() const {
    return {points(), depth() * ((outputs() + kAlignment - 1) / kAlignment * kAlignment) + kAlignment};
  }

  Shape filter;
  Window window;
  int64_t tile;     ///< The side of a tile of outputs in Winograd's method, or 1 for the direct method.
  bool transposed;  ///< Whether it is the gradient of the data.
};

/// (filter) to the form in which `kTiledConv` reads it.
extern const Primitive kPackFilter;

/// (images, packed filter), then those of these whose flags are set: a "bias" for each channel and an "addend" are
/// added, "relu" is applied, and the result is zero where the "gate" is not positive. For Winograd's method the
/// last input is the filter itself, flattened.
extern const Primitive kTiledConv;

/// (x, gradient)
extern const Primitive kTiledFilterGradient;

}  // namespace hetu
