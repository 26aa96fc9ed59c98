// Which variables a graph's alltoalls show to be each replica's own.
#pragma once

#include "graph/operator.h"

namespace hetu {

/// An alltoall takes rows to the ranks that have their experts, and the next brings them home.
struct ExpertVariables {
  std::vector<const NodeData*> experts;  ///< They meet rows that are away, and their results travel home.
  std::vector<const NodeData*> unclear;  ///< Trainable ones that may be experts, or may be common to the replicas.
};

/// `order` is a topological order.
ExpertVariables find_experts(const std::vector<Node>& order, int replicas);

}  // namespace hetu
