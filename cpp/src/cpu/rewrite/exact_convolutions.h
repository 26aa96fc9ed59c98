#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// By index, the convolutions whose results are compared or rounded. Winograd's method gives a tiny number for a window
/// of zeros, and no integer for one of integers, and such a reader would turn that into a large error.
std::vector<bool> find_exact_convolutions(const Graph& graph);

}  // namespace hetu
