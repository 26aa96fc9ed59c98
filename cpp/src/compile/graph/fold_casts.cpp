#include <algorithm>
#include <set>

#include "compile/graph/elementwise_groups.h"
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

/// Programs read any dtype, so a mask that only they read, as the backward pass does a dropout's, can be of bools.
void narrow_masks(Graph& graph) {
  std::set<std::pair<size_t, int>> exposed;  // by instruction and output
  for (const Instruction* reader : graph.order) {
    for (const Value input : reader->inputs) {
      if (input.made_by(kFused) && !reader->is(kFused)) exposed.emplace(input.producer->index, input.output);
    }
  }
  for (Instruction* fused : graph.order) {
    if (!fused->is(kFused) || !fused->targets.empty()) continue;
    const Program& program = *fused->program;
    for (size_t i = 0; i < fused->types.size(); ++i) {
      const int operation = program.outputs[i] - program.first_operation();
      if (operation >= 0 &&
          is_stored_as_bool(program.operations[static_cast<size_t>(operation)].function, fused->types[i].shape) &&
          !exposed.contains({fused->index, static_cast<int>(i)})) {
        fused->types[i].dtype = DType::Bool;
      }
    }
  }
}

void fold_copies(Graph& graph) {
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

}  // namespace

void fold_casts(Graph& graph) {
  fold_copies(graph);
  narrow_masks(graph);
}

}  // namespace hetu
