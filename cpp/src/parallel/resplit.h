#pragma once

#include "parallel/redistribute.h"

namespace hetu {

/// Gives a tensor of the shape `whole` other splits on the mesh that it has, by slices and collectives. `place` is this
/// worker's, and negative if it has none there.
Held resplit(Held from, const std::vector<Split>& splits, const Shape& whole, int place, const Travel& travel);

}  // namespace hetu
