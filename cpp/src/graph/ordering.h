// For the passes that move instructions.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// What `value` is a view of, or itself.
Value under_views(Value value);

/// The place of each instruction in the graph's order, by its index.
std::vector<size_t> places_of(const Graph& graph);

/// Keeps the order, but moves each instruction ahead of the first that reads it.
void restore_order(Graph& graph);

}  // namespace hetu
