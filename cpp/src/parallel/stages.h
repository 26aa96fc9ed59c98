#pragma once

#include "parallel/propagation.h"
#include "parallel/strategy.h"

namespace hetu {

inline constexpr int kNoStage = -1;

/// Cuts the forward pass into the arrangement's stages, of equal cost and where little crosses over, and gives each
/// weight the stage of its first reader.
void cut_into_stages(const Graph& graph, const Propagation& propagation, Arrangement& arrangement);

/// By instruction: the stage of its node. What does not follow from both feeds and weights has none, and runs where its
/// inputs are.
std::vector<int> stages_of(const Graph& graph, const Propagation& propagation, const Arrangement& arrangement);

}  // namespace hetu
