// What is known of a node before any run.
#pragma once

#include "graph/operator.h"

namespace hetu {

/// Fills in a new node's types and known elements, by lowering it into a graph of its own, if its inputs have types.
void infer(NodeData& node);

/// Lowers one node into `graph`, from stand-ins of these types for each output of each input.
Values lower_alone(Graph& graph, const NodeData& node, const std::vector<std::vector<TensorType>>& types,
                   std::span<const Numbers* const> known = {});

}  // namespace hetu
