// The optional passes that emit what only the GPU has kernels for.
#pragma once

#include "backend/backend.h"

namespace hetu::cuda {

/// Joins norms, softmax and other reductions along rows with each other and with the programs around them.
void fuse_row_programs(Graph& graph);

/// All of them. Those of one stage run in this order.
std::span<const Rewrite> rewrites();

}  // namespace hetu::cuda
