#pragma once

#include "graph/typed_graph.h"

namespace hetu::cuda {

/// Makes a sum of `kSumSquares`, as in the norm of all gradients, one that has all their inputs.
void join_squares(Graph& graph);

}  // namespace hetu::cuda
