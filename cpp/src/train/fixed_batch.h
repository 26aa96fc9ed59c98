#pragma once

#include <unordered_map>

#include "graph/operator.h"

namespace hetu {

/// The type of a batch, by loader node.
using BatchTypes = std::unordered_map<const NodeData*, TensorType>;

/// The first node of a topological `order` that takes the `full` batches but not the `shorter` ones, or that would
/// spread those over as many rows as the full ones have. Null if there is none.
const NodeData* node_fixing_batch(const std::vector<Node>& order, const BatchTypes& full, const BatchTypes& shorter);

}  // namespace hetu
