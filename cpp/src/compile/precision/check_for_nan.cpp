// Checks what each node hands on or assigns. The steps of its formula may hold a NaN that it then masks.
#include <algorithm>
#include <cmath>
#include <utility>

#include "compile/precision/precision.h"
#include "primitives/precision/precision.h"

namespace hetu {
namespace {

void check(Value value, Making made) {
  Graph& graph = value.graph();
  graph.emit(kCheckNan, {for_arithmetic(value)}, {{DType::Bool, {}}}, {{"made", static_cast<int64_t>(made)}});
}

}  // namespace

void check_for_nan(Graph& graph) {
  const std::vector<std::vector<NodeOutput>> outputs = find_node_outputs(graph);
  // An overflow of scaled gradients makes NaNs too, but is no error: the step is skipped.
  const bool skips = std::ranges::count(graph.order, &kGradientsFit, &Instruction::primitive) > 0;
  std::vector<bool> scaled(graph.capacity());
  const auto is_scaled = [&](Value value) -> bool { return scaled[value.producer->index]; };

  for (Instruction* instruction : std::exchange(graph.order, {})) {
    graph.origin = instruction->origin;
    scaled[instruction->index] = std::ranges::any_of(instruction->inputs, is_scaled) ||
                                 (skips && instruction->is(kState) && key_of(*instruction) == kLossScaleKey);
    const bool checked = !scaled[instruction->index];
    if (checked && !instruction->targets.empty() && is_floating(instruction->inputs.back().dtype())) {
      check(instruction->inputs.back(), Making::Forward);
    }
    graph.order.push_back(instruction);
    const bool given = instruction->is(kFeed) || instruction->is(kState);
    const bool constant = instruction->is(kFill) && !std::isnan(instruction->attributes.number("value"));
    if (!checked || constant) continue;
    for (const NodeOutput& output : outputs[instruction->index]) {
      // A placeholder converts its feed.
      const bool fed = instruction->origin.node->op.traits.fed;
      const Making made = output.backward ? Making::Backward : Making::Forward;
      check(output.value, given || fed ? Making::Given : made);
    }
  }
}

}  // namespace hetu
