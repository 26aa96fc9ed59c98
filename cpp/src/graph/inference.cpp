#include "graph/inference.h"

#include <cmath>

#include "graph/known_values.h"
#include "graph/lowering.h"

namespace hetu {
namespace {

/// Sizes, and what follows from them and from constants, are worth knowing. Errors are left to the run.
Numbers known_elements(const NodeData& node, Value output, std::span<const Numbers* const> inputs) try {
  const bool may_be_size = !is_floating(output.dtype()) || node.inputs.empty() ||
                           !std::ranges::all_of(inputs, [](const Numbers* numbers) { return numbers->empty(); });
  if (!may_be_size || !output.shape().is_known() || output.shape().elements() > kMostKnownSizes) return {};
  Numbers numbers = known_value(output, inputs).numbers;
  return std::ranges::all_of(numbers, [](KnownNumber number) { return std::isnan(number); }) ? Numbers{} : numbers;
} catch (const Error&) {
  return {};
}

void infer_from_inputs(NodeData& node, bool guess_integers) try {
  std::vector<std::vector<TensorType>> types;
  std::vector<const Numbers*> known;
  for (const Node& input : node.inputs) {
    const NodeData& data = input.data();
    TensorType& first = types.emplace_back(data.types).front();
    // Only a run shows whether a feed is sparse.
    first.csr = data.op.traits.fed && node.op.traits.sparse.contains(known.size());
    if (guess_integers && data.guesses_dtype) first.dtype = DType::Int64;
    known.push_back(&data.known);
  }
  Graph graph;
  const Values outputs = lower_alone(graph, node, types, known);
  for (const Value output : outputs) node.types.push_back(output.type());
  if (!outputs.empty()) node.known = known_elements(node, outputs.front(), known);
} catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): the node has no type until it runs
}

}  // namespace

Values lower_alone(Graph& graph, const NodeData& node, const std::vector<std::vector<TensorType>>& types,
                   std::span<const Numbers* const> known) {
  graph.infers_types = true;
  LoweringContext context{.graph = graph, .known_feeds = known};
  std::vector<Values> stand_ins(types.size());
  std::vector<const Values*> inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    for (const TensorType& type : types[i])
      stand_ins[i].push_back(stand_ins[i].empty() ? feed(graph, static_cast<int64_t>(i), type) : stand_in(graph, type));
    inputs.push_back(&stand_ins[i]);
  }
  return lower_node(context, node, inputs);
}

void infer(NodeData& node) {
  const auto any_input = [&](const auto& holds) { return std::ranges::any_of(node.inputs, holds, &Node::data); };
  if (node.op.traits.fed || any_input([](const NodeData& input) { return input.types.empty(); })) return;
  node.guesses_dtype = !node.attributes.has("dtype") && any_input(&NodeData::guesses_dtype);
  // Lowering it would take a stand-in for each output of its input, and a `gradients` node has one for each variable.
  if (node.op.traits.selects_output) {
    node.types = {node.inputs[0].data().types.at(static_cast<size_t>(node.attributes.integer("output")))};
    return;
  }
  for (const bool guess_integers : {false, true}) {
    try {
      return infer_from_inputs(node, guess_integers);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Type || !any_input(&NodeData::guesses_dtype)) throw;
    }
  }
}

}  // namespace hetu
