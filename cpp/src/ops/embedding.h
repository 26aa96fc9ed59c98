// What the runtime needs to know of the nodes of bags and hashing.
#pragma once

#include "graph/operator.h"

namespace hetu {

/// Such a node's inputs are the table, the ids, the offsets, the padding and perhaps the weights. The padding is a
/// node that each run feeds an int64: how many elements at the end of the ids and weights are not the user's.
bool is_ragged_bag(const NodeData& node);
inline constexpr size_t kBagIds = 1;
inline constexpr size_t kBagPadding = 3;
inline constexpr size_t kBagWeights = 4;

/// Of ids or of strings.
bool is_hash(const NodeData& node);
bool is_string_hash(const NodeData& node);

}  // namespace hetu
