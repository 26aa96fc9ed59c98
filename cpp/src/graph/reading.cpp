#include "hetu/graph/reading.h"

#include "graph/scope.h"
#include "graph/specialise.h"

namespace hetu {

NodeArguments arguments_of(const Node& node) {
  NodeArguments arguments;
  for (const Attributes::Entry& entry : node.data().attributes.entries()) arguments.emplace(entry.name, entry.value);
  return arguments;
}

std::vector<TensorType> types_of(const std::vector<Node>& order, const std::vector<TensorType>& fed) {
  std::vector<FeedType> feeds;
  feeds.reserve(fed.size());
  for (const TensorType& type : fed) feeds.push_back({type, cpu()});
  Graph graph;
  LoweringContext context{.graph = graph, .feeds = feeds, .number_of = [](const NodeData&) { return int64_t{0}; }};
  LoweredNodes lowered;
  std::vector<TensorType> types;
  for (const Node& node : order) {
    const NodeData& data = node.data();
    const bool in_loop = data.scope != nullptr && data.scope->is_loop();
    require(!data.op.traits.optimizes && !in_loop, ErrorKind::Value, "{} has no type of its own", data);
    require(!data.op.traits.fed || context.feeds_taken < feeds.size(), ErrorKind::Value, "{} was given no type", data);
    std::vector<const Values*> inputs;
    for (const Node& input : data.inputs) {
      require(lowered.contains(&input.data()), ErrorKind::Value, "{} comes before its input {}", data, input.data());
      inputs.push_back(&lowered[&input.data()]);
    }
    const Values& outputs = lowered[&data] = lower_node(context, data, inputs);
    require(!outputs.empty(), ErrorKind::Value, "{} has no value", data);
    types.push_back(outputs.front().type());
  }
  return types;
}

}  // namespace hetu
