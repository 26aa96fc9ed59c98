#pragma once

#include "graph/rewrite.h"

namespace hetu {

/// Turns the tiled convolutions that are only a product of matrices into one, which needs no packed filter.
void multiply_pointwise_convolutions(Graph& graph);

}  // namespace hetu
