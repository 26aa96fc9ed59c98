#include <algorithm>

#include "compile/passes.h"
#include "graph/basic_primitives.h"

namespace hetu {
namespace {

bool is_cast(const Instruction& instruction) {
  return instruction.is(kCopy) && instruction.targets.empty() &&
         instruction.inputs[0].dtype() != instruction.types[0].dtype;
}

/// Whether the program that makes or reads `value` would not convert it.
bool is_unconverted(Value value, const Instruction& fused) {
  return is_fused(*fused.primitive) && value.dtype() == fused.program->dtype;
}

}  // namespace

void fold_casts(Graph& graph) {
  if (std::ranges::none_of(graph.order, [](const Instruction* instruction) { return is_cast(*instruction); })) return;
  std::vector<std::vector<int>> readers(graph.capacity());  // by instruction and output
  const auto readers_of = [&](Value value) -> int& {
    readers[value.producer->index].resize(value.producer->types.size());
    return readers[value.producer->index][static_cast<size_t>(value.output)];
  };
  for (const Instruction* instruction : graph.order) {
    for (const Value input : instruction->inputs) ++readers_of(input);
  }
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (is_cast(instruction)) {
      const Value made = instruction.inputs[0];
      if (!is_unconverted(made, *made.producer) || readers_of(made) > 1 || !made.producer->targets.empty()) return {};
      made.producer->types[static_cast<size_t>(made.output)].dtype = instruction.types[0].dtype;
      readers_of(made) = readers_of(instruction.output());
      return made;
    }
    for (Value& input : instruction.inputs) {
      if (!is_unconverted(input, instruction) || !is_cast(*input.producer)) continue;
      // Several readers are better served by the narrower of the two.
      const Value source = input.operand(0);
      if (size_of(source.dtype()) <= size_of(input.dtype()) || readers_of(input) == 1) input = source;
    }
    return {};
  });
  remove_dead(graph);
}

}  // namespace hetu
