#include <algorithm>

#include "compile/passes.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"

namespace hetu {
namespace {

/// With fewer terms in each, the totals would cost as much as the tensor that is saved.
constexpr int64_t kLeastTerms = 16;

/// A tensor that is stored anyway is read again from the cache, unless it has about this many elements.
constexpr int64_t kUncachedElements = 1 << 17;

constexpr size_t kMostOutputs = 62;  // each has a bit

bool follows_program(const Instruction& reduction) {
  if ((!reduction.is(kSum) && !reduction.is(kMax)) || !reduction.targets.empty()) return false;
  const Value terms = reduction.inputs[0];
  const Instruction& fused = *terms.producer;
  if (!fused.is(kFused) && !fused.is(kFusedReduction)) return false;
  const int64_t totals = reduction.types[0].shape.elements();
  return fused.targets.empty() && !fused.inputs.empty() && fused.types.size() < kMostOutputs &&
         terms.type() == TensorType{fused.program->dtype, fused.inputs[0].shape()} && totals > 0 &&
         terms.shape().elements() >= kLeastTerms * totals &&
         backend_for(fused.origin.device).has_kernel(kFusedReduction);
}

}  // namespace

void fuse_reductions(Graph& graph) {
  std::vector<std::vector<int>> readers(graph.capacity());  // of each program's outputs
  for (const Instruction* instruction : graph.order) {
    if (instruction->is(kFused)) readers[instruction->index].resize(instruction->types.size());
    for (const Value input : instruction->inputs) {
      if (input.made_by(kFused)) ++readers[input.producer->index][static_cast<size_t>(input.output)];
    }
  }
  rewrite(graph, [&](Instruction& reduction) -> Value {
    if (!follows_program(reduction)) return {};
    Instruction& fused = *reduction.inputs[0].producer;
    auto output = static_cast<size_t>(reduction.inputs[0].output);
    if (readers[fused.index][output] > 1) {
      if (fused.types[output].shape.elements() < kUncachedElements) return {};
      --readers[fused.index][output];
      auto program = std::make_shared<Program>(*fused.program);
      program->outputs.push_back(fused.program->outputs[output]);
      fused.program = std::move(program);
      output = fused.types.size();
      fused.types.emplace_back();
    }
    const int64_t maxima = fused.is(kFused) ? 0 : fused.attributes.integer("maxima");
    fused.attributes = {{"maxima", maxima | (reduction.is(kMax) ? int64_t{1} << output : 0)}};
    fused.primitive = &kFusedReduction;
    fused.types[output] = reduction.types[0];
    return fused.output(static_cast<int>(output));
  });
}

}  // namespace hetu
