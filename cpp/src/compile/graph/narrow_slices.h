// Where a model keeps one token of many, as a classifier does, the layers before that need not compute the others.
#pragma once

#include <unordered_map>

#include "graph/operator.h"

namespace hetu {

/// It works while the graph is specialised, so that the backward pass is spared the same work.
class SliceNarrowing {
 public:
  SliceNarrowing(const Graph& graph, const std::vector<Node>& order, const std::vector<Node>& fetches);

  /// Call it for each node that has been lowered. If its value is a thin slice, that may be computed another way.
  void revise(const NodeData& node, Values& outputs);

 private:
  Value narrowed(Instruction& slice);

  const Graph& graph_;
  std::unordered_map<const NodeData*, int> readers_left_;
  std::vector<int> uses_;  // by instruction, of those that have been emitted
};

}  // namespace hetu
