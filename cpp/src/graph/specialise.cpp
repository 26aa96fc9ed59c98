#include "graph/specialise.h"

#include <unordered_map>
#include <unordered_set>

namespace hetu {
namespace {

std::unordered_set<const NodeData*> gradient_targets(const std::vector<Node>& order) {
  std::unordered_set<const NodeData*> targets;
  for (const Node& node : order) {
    const NodeData& data = node.data();
    if (!data.op.traits.differentiates) continue;
    const auto count = static_cast<size_t>(data.attributes.integer("targets"));
    for (const Node& target : std::span(data.inputs).last(count)) targets.insert(&target.data());
  }
  return targets;
}

// A value of its own, which no other node shares and no rewrite for stability looks through.
Value distinct_float(Value value) { return is_floating(value.dtype()) ? identity(value) : cast(value, DType::Float32); }

FetchForm fetch(const NodeData& node, const Values& outputs, int64_t& slot) {
  if (outputs.empty()) return {};
  const Value value = outputs.front();
  require(!value.type().csr, ErrorKind::Type, "{}: a sparse feed cannot be fetched", node);
  value.graph().origin.node = &node;
  if (!value.producer->primitive->row_sparse) {
    result(value, slot++);
    return {FetchForm::Kind::Dense, value.shape()};
  }
  result(value.operand(0), slot++);
  result(value.operand(1), slot++);
  return {FetchForm::Kind::Rows, value.shape()};
}

}  // namespace

std::vector<FetchForm> specialise(LoweringContext& context, const std::vector<Node>& order,
                                  const std::vector<Node>& fetches) {
  const std::unordered_set<const NodeData*> targets = gradient_targets(order);
  std::unordered_map<const NodeData*, Values> lowered(order.size());
  std::vector<const Values*> inputs;
  for (const Node& node : order) {
    inputs.clear();
    for (const Node& input : node.inputs()) inputs.push_back(&lowered.at(&input.data()));
    Values outputs = lower_node(context, node.data(), inputs);
    if (targets.contains(&node.data())) outputs.front() = distinct_float(outputs.front());
    lowered.emplace(&node.data(), std::move(outputs));
  }

  std::vector<FetchForm> forms;
  forms.reserve(fetches.size());
  int64_t slot = 0;
  for (const Node& node : fetches) forms.push_back(fetch(node.data(), lowered.at(&node.data()), slot));
  return forms;
}

}  // namespace hetu
