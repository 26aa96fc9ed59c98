#include "graph/rewrite.h"

#include <algorithm>
#include <utility>

namespace hetu {
namespace {

/// A large graph does not fit the cache, and a walk would wait for each instruction and then for its lists.
void fetch_ahead(const std::vector<Instruction*>& order, size_t place, int64_t direction) {
  constexpr int64_t kDistance = 12;
  const size_t near = place + static_cast<size_t>(direction * kDistance);
  const size_t far = near + static_cast<size_t>(direction * kDistance);
  if (far >= order.size() || near >= order.size()) return;
  __builtin_prefetch(order[far]);
  __builtin_prefetch(&order[far]->attributes);
  __builtin_prefetch(&order[far]->targets);
  __builtin_prefetch(order[near]->inputs.data());
}

}  // namespace

void rewrite(Graph& graph, const std::function<Value(Instruction&)>& visit) {
  std::vector<Value> replacements(graph.capacity());
  const auto replace = [&](Value& value) {
    if (!value) return;
    if (const Value first = replacements[value.producer->index]) value = first.sibling(first.output + value.output);
  };
  const std::vector<Instruction*> order = std::exchange(graph.order, {});
  graph.order.reserve(order.size());
  for (size_t place = 0; place < order.size(); ++place) {
    fetch_ahead(order, place, 1);
    Instruction* instruction = order[place];
    for (Value& input : instruction->inputs) replace(input);
    for (Value& target : instruction->targets) replace(target);
    graph.origin = instruction->origin;
    replacements[instruction->index] = visit(*instruction);
    if (!replacements[instruction->index]) graph.order.push_back(instruction);
  }
}

void spell_out(Graph& graph, const std::function<bool(const Instruction*)>& chosen) {
  while (std::ranges::any_of(graph.order, chosen)) {
    std::vector<Values> replacements(graph.capacity());
    for (Instruction* instruction : std::exchange(graph.order, {})) {
      for (Value& input : instruction->inputs) {
        const Values& outputs = replacements[input.producer->index];
        if (!outputs.empty()) input = outputs[static_cast<size_t>(input.output)];
      }
      if (!chosen(instruction)) {
        graph.order.push_back(instruction);
        continue;
      }
      const Attributes& attributes = instruction->attributes;
      graph.origin = instruction->origin;
      graph.phase = instruction->phase;
      graph.checks_integers = attributes.has("checked");
      replacements[instruction->index] = instruction->primitive->decompose(instruction->inputs, attributes);
    }
  }
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.capacity());
  for (size_t place = 0; place < graph.order.size(); ++place) {
    fetch_ahead(graph.order, place, 1);
    for (const Value input : graph.order[place]->inputs) ++uses[input.producer->index];
  }
  return uses;
}

void remove_dead(Graph& graph) {
  std::vector<bool> live(graph.capacity());
  for (size_t place = graph.order.size(); place-- > 0;) {
    fetch_ahead(graph.order, place, -1);
    const Instruction& instruction = *graph.order[place];
    if (instruction.has_effect()) live[instruction.index] = true;
    if (!live[instruction.index]) {
      graph.order[place] = nullptr;
      continue;
    }
    for (const Value input : instruction.inputs) live[input.producer->index] = true;
    for (const Value target : instruction.targets) {
      if (target) live[target.producer->index] = true;
    }
  }
  std::erase(graph.order, nullptr);
}

}  // namespace hetu
