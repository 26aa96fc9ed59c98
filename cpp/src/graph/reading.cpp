#include "hetu/graph/reading.h"

#include "graph/autodiff.h"
#include "graph/inference.h"
#include "graph/rewrite.h"
#include "graph/scope.h"
#include "graph/specialise.h"

namespace hetu {
namespace {

NodeArguments as_arguments(const Attributes& attributes) {
  NodeArguments arguments;
  for (const Attributes::Entry& entry : attributes.entries()) arguments.emplace(entry.name, entry.value);
  return arguments;
}

struct Formula {
  std::vector<FormulaStep> steps;
  Shape shape;
};

/// Without `with_axes` it passes over views, which only `formula_of` can tell from broadcasts.
std::optional<Formula> formula_for(const Node& node, const std::vector<std::vector<TensorType>>& types,
                                   bool with_axes = false) {
  Graph graph;
  const Value output = lower_alone(graph, node.data(), types).at(0);
  result(output, 0);
  remove_dead(graph);
  Formula formula{.shape = output.shape()};
  std::vector<size_t> numbers(graph.capacity());
  for (const Instruction* instruction : graph.order) {
    const PrimitiveKind kind = instruction->primitive->kind;
    if (instruction->is(kFeed) && instruction->attributes.integer("slot") >= 0) {
      numbers[instruction->index] = static_cast<size_t>(instruction->attributes.integer("slot"));
    } else if ((kind == PrimitiveKind::View && !with_axes) || instruction->is(kSurrogate)) {
      if (!instruction->attributes.entries().empty()) return std::nullopt;
      numbers[instruction->index] = numbers[instruction->inputs[0].producer->index];
    } else if (instruction->is(kResult)) {
      formula.steps.push_back({std::string(kCopy.name), {numbers[output.producer->index]}, output.dtype()});
    } else if (kind == PrimitiveKind::Elementwise || instruction->is(kFill) || instruction->is(kCopy) ||
               (with_axes && instruction->inputs.size() == 1 && instruction->types.size() == 1)) {
      numbers[instruction->index] = types.size() + formula.steps.size();
      formula.steps.push_back({std::string(instruction->primitive->name),
                               {},
                               instruction->types[0].dtype,
                               as_arguments(instruction->attributes)});
      for (const Value input : instruction->inputs)
        formula.steps.back().operands.push_back(numbers[input.producer->index]);
      if (with_axes && instruction->inputs.size() == 1) {
        formula.steps.back().arguments.insert(
            {{"from", instruction->inputs[0].shape()}, {"to", instruction->types[0].shape}});
      }
    } else {
      return std::nullopt;
    }
  }
  return formula;
}

}  // namespace

NodeArguments arguments_of(const Node& node) { return as_arguments(node.data().attributes); }

std::vector<std::string> computed_arguments(const Node& node) {
  return {node.data().computed.begin(), node.data().computed.end()};
}

OperatorProperties properties_of(std::string_view operator_name) {
  const Operator* op = find_operator(operator_name);
  require(op != nullptr, ErrorKind::Value, "there is no operator \"{}\"", operator_name);
  const OperatorTraits& traits = op->traits;
  return {.fed = traits.fed && !traits.optimizes,
          .random = traits.random,
          .optimizes = traits.optimizes,
          .differentiates = traits.differentiates,
          .has_effect = traits.effect || traits.optimizes || traits.writes.bits != 0,
          .tracks = traits.tracks,
          .reads_types = traits.reads_types,
          .multiplies = traits.precision == PrecisionClass::Half,
          .needs_range = traits.precision == PrecisionClass::Full};
}

std::vector<Node> written_by(const Node& node) {
  const OperatorTraits& traits = node.data().op.traits;
  std::vector<Node> variables;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Node& input = node.inputs()[i];
    if (traits.optimizes ? input.trainable() : traits.writes.contains(i)) variables.push_back(input);
  }
  return variables;
}

std::vector<SpecialisedNode> specialised(const std::vector<Node>& order, const std::vector<TensorType>& fed) {
  std::vector<FeedType> feeds;
  feeds.reserve(fed.size());
  for (const TensorType& type : fed) feeds.push_back({type, cpu()});
  Graph graph;
  std::vector<SpecialisedNode> nodes;
  LoweringContext context{.graph = graph, .feeds = feeds, .number_of = [](const NodeData&) { return int64_t{0}; }};
  context.observe = [&](const Attributes& attributes) { nodes.push_back({{}, as_arguments(attributes)}); };
  LoweredNodes lowered;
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
    nodes.back().type = outputs.front().type();
  }
  return nodes;
}

// A formula that is the same for vectors of any length depends on no size and no axis.
std::optional<std::vector<FormulaStep>> formula_of(const Node& node, const std::vector<TensorType>& inputs,
                                                   bool with_axes) try {
  const NodeData& data = node.data();
  if (!data.op.signature.is_public || !data.computed.empty() || data.op.traits.reads_other_outputs ||
      data.op.traits.random || data.op.traits.differentiates || properties_of(data.op.name).has_effect) {
    return std::nullopt;
  }
  std::vector<std::vector<TensorType>> given;
  std::vector<std::vector<TensorType>> vectors;
  int rank = 0;
  for (const TensorType& type : inputs) {
    given.push_back({type});
    vectors.push_back({{type.dtype, Shape::filled(with_axes ? type.shape.rank() : 1, kUnknownSize)}});
    rank = std::max(rank, type.shape.rank());
  }
  const std::optional<Formula> general = formula_for(node, vectors, with_axes);
  if (general && with_axes) return general->steps;
  const std::optional<Formula> actual = formula_for(node, given);
  if (!actual || !general || actual->shape.rank() != rank || general->shape != Shape{kUnknownSize}) return std::nullopt;
  const auto same = [](const FormulaStep& a, const FormulaStep& b) {
    return a.primitive == b.primitive && a.operands == b.operands && a.arguments == b.arguments;
  };
  return std::ranges::equal(actual->steps, general->steps, same) ? std::optional(actual->steps) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
} catch (const Undecided&) {
  return std::nullopt;
}

}  // namespace hetu
