#pragma once

#include "cpu/rewrite/fused_images.h"

namespace hetu {

/// `direct`, with the method that is estimated to be fastest. `images` is the shape of what is cut
/// into tiles. An `exact` convolution stays direct.
TiledConvolution cheapest_method(TiledConvolution direct, const Shape& images, bool exact);

/// Whether the packed filter outgrows the cache and the tiles do not, so that it is best packed piece by piece.
bool has_few_tiles(const TiledConvolution& p, const Shape& images);

}  // namespace hetu
