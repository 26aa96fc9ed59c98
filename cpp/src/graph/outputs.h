#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// A node for one output of a node that has several.
Node output_of(const Node& node, size_t output, const Site& site);

/// Those for the first `count` outputs.
std::vector<Node> outputs_of(const Node& node, size_t count, const Site& site);

}  // namespace hetu
