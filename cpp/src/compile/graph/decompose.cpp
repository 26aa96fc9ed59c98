#include <algorithm>
#include <utility>

#include "compile/passes.h"

namespace hetu {
namespace {

bool lacks_kernel(const Instruction* instruction) {
  const Primitive& primitive = *instruction->primitive;
  return primitive.decompose != nullptr && !backend_for(instruction->origin.device).has_kernel(primitive);
}

}  // namespace

void decompose(Graph& graph) {
  while (std::ranges::any_of(graph.order, lacks_kernel)) {
    std::vector<Values> replacements(graph.capacity());
    for (Instruction* instruction : std::exchange(graph.order, {})) {
      for (Value& input : instruction->inputs) {
        const Values& outputs = replacements[input.producer->index];
        if (!outputs.empty()) input = outputs[static_cast<size_t>(input.output)];
      }
      if (!lacks_kernel(instruction)) {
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

}  // namespace hetu
