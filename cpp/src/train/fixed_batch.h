#pragma once

#include <unordered_map>

#include "graph/operator.h"

namespace hetu {

/// The type of a batch, by loader node, and that of any feed which is known.
using BatchTypes = std::unordered_map<const NodeData*, TensorType>;

/// The first node of a topological `order` that takes the `full` batches but not the `shorter` ones, or that would
/// spread those over as many rows as the full ones have. Null if there is none.
const NodeData* node_fixing_batch(const std::vector<Node>& order, const BatchTypes& full, const BatchTypes& shorter);

/// The types that let the graph take the `shorter` batches, for those `feeds` that have a row for each of a full
/// batch's and so keep it from that. Empty if there are none, or if cutting them does not help.
BatchTypes feeds_cut_to_batch(const std::vector<Node>& order, const BatchTypes& full, const BatchTypes& shorter,
                              const BatchTypes& feeds);

}  // namespace hetu
