#pragma once

#include "primitives/window.h"

namespace hetu {

/// The side of the tile with which a convolution is estimated to be fastest: see `TiledConvolution`. `images` is the
/// shape of what is cut into tiles. With `repacked` the filter is transformed in every run.
int64_t cheapest_tile(const Window& window, const Shape& images, int64_t channels, bool repacked);

}  // namespace hetu
