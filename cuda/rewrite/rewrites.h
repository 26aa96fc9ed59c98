// The optional passes that emit what only the GPU has kernels for.
#pragma once

#include "backend/backend.h"

namespace hetu::cuda {

/// All of them. Those of one stage run in this order.
std::span<const Rewrite> rewrites();

}  // namespace hetu::cuda
