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

/// Lets the program that makes `made` store it once more, as `dtype`.
Value also_stored(Value made, DType dtype) {
  Instruction& fused = *made.producer;
  auto program = std::make_shared<Program>(*fused.program);
  program->outputs.push_back(fused.program->outputs[static_cast<size_t>(made.output)]);
  fused.program = std::move(program);
  fused.types.push_back({dtype, made.shape()});
  return fused.output(static_cast<int>(fused.types.size() - 1));
}

bool is_widened_half(Value value) {
  return is_cast(*value.producer) && is_half(value.operand(0).dtype()) && value.dtype() == DType::Float32;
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
    // The CPU would mostly find the wider value in its cache.
    const bool is_uncached = !instruction.origin.device.is_cpu();
    if (instruction.is(kCopy) && is_uncached && is_widened_half(instruction.inputs[0])) {
      --readers_of(instruction.inputs[0]);
      ++readers_of(instruction.inputs[0] = instruction.inputs[0].operand(0));
    }
    if (is_cast(instruction)) {
      Value made = instruction.inputs[0];
      const DType dtype = instruction.types[0].dtype;
      if (!is_unconverted(made, *made.producer) || !made.producer->targets.empty()) return {};
      if (readers_of(made) == 1) {
        made.producer->types[static_cast<size_t>(made.output)].dtype = dtype;
      } else if (is_uncached && size_of(dtype) < size_of(made.dtype())) {
        --readers_of(made);
        made = also_stored(made, dtype);
      } else {
        return {};
      }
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
