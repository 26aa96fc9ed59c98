// Reading a graph, as an exporter does.
#pragma once

#include <map>
#include <variant>

#include "hetu/graph/node.h"

namespace hetu {

/// The arguments of a node that are not nodes, by name.
using NodeArguments = std::map<std::string, std::variant<int64_t, double, Shape>, std::less<>>;

NodeArguments arguments_of(const Node& node);

/// The type of each node of `order`, in inference mode. Each node follows its inputs, and `fed` has a type for each
/// placeholder and loader in turn. A node without a value, and one in a loop, is refused.
std::vector<TensorType> types_of(const std::vector<Node>& order, const std::vector<TensorType>& fed);

}  // namespace hetu
