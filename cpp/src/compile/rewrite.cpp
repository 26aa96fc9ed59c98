#include <utility>

#include "compile/passes.h"

namespace hetu {

void rewrite(Graph& graph, const std::function<Value(Instruction&)>& visit) {
  std::vector<Value> replacements(graph.capacity());
  const auto replace = [&](Value& value) {
    if (!value) return;
    if (const Value first = replacements[value.producer->index]) value = first.sibling(first.output + value.output);
  };
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    for (Value& input : instruction->inputs) replace(input);
    for (Value& target : instruction->targets) replace(target);
    graph.origin = instruction->origin;
    replacements[instruction->index] = visit(*instruction);
    if (!replacements[instruction->index]) graph.order.push_back(instruction);
  }
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.capacity());
  for (const Instruction* instruction : graph.order) {
    for (const Value input : instruction->inputs) ++uses[input.producer->index];
  }
  return uses;
}

void remove_dead(Graph& graph) {
  std::vector<bool> live(graph.capacity());
  for (size_t place = graph.order.size(); place-- > 0;) {
    const Instruction& instruction = *graph.order[place];
    if (instruction.has_effect()) live[instruction.index] = true;
    if (!live[instruction.index]) continue;
    for (const Value input : instruction.inputs) live[input.producer->index] = true;
    for (const Value target : instruction.targets) {
      if (target) live[target.producer->index] = true;
    }
  }
  std::erase_if(graph.order, [&](const Instruction* instruction) { return !live[instruction->index]; });
}

}  // namespace hetu
