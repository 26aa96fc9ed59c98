#include "train/batch_weight.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/rewrite.h"
#include "primitives/along_axis.h"

namespace hetu {
namespace {

Value times_weight(Value x, Value weight) {
  const Value wide = for_arithmetic(x);
  const Value factor = cast(weight, wide.dtype());
  return select(factor, wide * factor, fill_like(factor, 0));
}

Value weighted_gradient(Value gradient, Value weight) {
  if (!gradient.made_by(kScatterRows)) return times_weight(gradient, weight);
  const Value ids = select(weight, cast(gradient.operand(0), DType::Float64), fill_like(weight, -1));
  return scatter_rows(cast(ids, DType::Int64), times_weight(gradient.operand(1), weight), gradient.shape());
}

/// By index: those instructions, and all that they depend on.
std::vector<bool> needed_by(const Graph& graph, const Values& values) {
  std::vector<bool> needed(graph.capacity());
  for (const Value value : values) needed[value.producer->index] = true;
  for (const Instruction* instruction : std::views::reverse(graph.order)) {
    if (!needed[instruction->index]) continue;
    for (const Value input : instruction->inputs) needed[input.producer->index] = true;
  }
  return needed;
}

/// Whose losses a value is a gradient of.
enum class Losses : uint8_t { None, Own, All };

/// Notes where gradients of this replica's loss meet those of the others, and returns each instruction's kind.
std::vector<Losses> find_meetings(Replicas& replicas, const Values& gradients, Value weight) {
  const Graph& graph = weight.graph();
  std::vector<Losses> kinds(graph.capacity());
  if (replicas.seeds.empty()) return kinds;
  for (const Value seed : replicas.seeds) kinds[seed.producer->index] = Losses::Own;
  const std::vector<bool> needed = needed_by(graph, gradients);
  for (const Instruction* instruction : graph.order) {
    if (!needed[instruction->index]) continue;
    Losses& kind = kinds[instruction->index];
    for (const Value input : instruction->inputs) kind = std::max(kind, kinds[input.producer->index]);
    if (kind == Losses::Own && joins_ranks(*instruction)) kind = Losses::All;
    for (size_t i = 0; kind == Losses::All && i < instruction->inputs.size(); ++i) {
      const Value input = instruction->inputs[i];
      if (kinds[input.producer->index] == Losses::Own && is_floating(input.dtype()))
        replicas.inputs_to_weigh.try_emplace({instruction->index, i}, weight);
    }
  }
  return kinds;
}

}  // namespace

Value checked_weight(Value given, const NodeData& node) {
  require_shape(may_equal(given.count(), 1), "the weight of a batch is one number, but {} is {}", node, given);
  Graph& graph = given.graph();
  const NodeData* reader = std::exchange(graph.origin.node, &node);
  const Value weight = cast(reshape(given, {}), DType::Float64);
  const Value whole = cast(checked_naturals(floor(weight)), DType::Float64);
  // A check runs only if something reads it.
  const Value checked = maximum(weight, whole);
  graph.origin.node = reader;
  return checked;
}

Values weighted_gradients(Replicas* replicas, Values gradients, Value weight, const NodeData* source) {
  if (replicas == nullptr) {
    for (Value& gradient : gradients) gradient = weighted_gradient(gradient, weight);
    return gradients;
  }
  const std::vector<Losses> kinds = find_meetings(*replicas, gradients, weight);
  for (Value& gradient : std::views::reverse(gradients)) {
    if (kinds[gradient.producer->index] == Losses::All) continue;
    Value& weighted = replicas->weighted[{gradient.producer->index, gradient.output, source}];
    if (!weighted) weighted = weighted_gradient(gradient, weight);
    gradient = weighted;
  }
  return gradients;
}

void weigh_before_collectives(Graph& graph, const Replicas& replicas) {
  if (replicas.inputs_to_weigh.empty()) return;
  // The weights were lowered after the backward pass that now reads them.
  const auto weights = std::views::values(replicas.inputs_to_weigh);
  const std::vector<bool> early = needed_by(graph, {weights.begin(), weights.end()});
  const auto first = std::ranges::find(graph.order, replicas.inputs_to_weigh.begin()->first.first, &Instruction::index);
  std::stable_partition(first, graph.order.end(), [&](const Instruction* item) { return early[item->index]; });
  rewrite(graph, [&](Instruction& reader) {
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      const auto weight = replicas.inputs_to_weigh.find({reader.index, i});
      if (weight == replicas.inputs_to_weigh.end()) continue;
      require_value(!early[reader.index], "{}: the weight of a batch cannot depend on its gradients",
                    *weight->second.producer->origin.node);
      graph.phase = reader.phase;
      reader.inputs[i] = cast(times_weight(reader.inputs[i], weight->second), reader.inputs[i].dtype());
    }
    return Value{};
  });
}

void drop_assignments_from(Graph& graph, std::span<const int64_t> stand_ins) {
  std::vector<bool> follows(graph.capacity());
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    const NodeData& node = *instruction->origin.node;
    if (instruction->is(kFeed)) {
      follows[instruction->index] =
          instruction->types[0].shape.elements() == 0 || std::ranges::count(stand_ins, node.id) > 0;
    } else if (!joins_ranks(*instruction) && !node.op.traits.optimizes) {
      follows[instruction->index] =
          std::ranges::any_of(instruction->inputs, [&](Value input) -> bool { return follows[input.producer->index]; });
    }
    if (!follows[instruction->index] || instruction->targets.empty()) graph.order.push_back(instruction);
  }
}

}  // namespace hetu
