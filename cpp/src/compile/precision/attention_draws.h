#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Under `amp` a library may draw an attention's dropout in its own way, as long as only that attention and its
/// gradient need the draws. This gives all others the attribute "exact_draws", in the bodies of loops too.
void mark_exact_draws(Graph& graph, bool amp);

}  // namespace hetu
