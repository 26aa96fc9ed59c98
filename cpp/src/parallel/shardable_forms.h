#pragma once

#include "parallel/strategy.h"

namespace hetu {

/// Replaces the primitives that stand in the way of a strategy's splits by others that can keep them.
void use_shardable_forms(Graph& graph, const Strategy& strategy);

}  // namespace hetu
