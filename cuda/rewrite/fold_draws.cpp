#include "rewrite/fold_draws.h"

#include "backend/program.h"
#include "graph/rewrite.h"
#include "primitives/primitives.h"

namespace hetu::cuda {

const Primitive kDrawingFused{"elementwise", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                              kMemoryBound,  PrecisionClass::Follows, any_input};

std::vector<DrawnInput> drawn_inputs(const Attributes& attributes) {
  std::vector<DrawnInput> drawn;
  for (const auto& [name, value] : attributes.entries()) {
    if (name == "drawn") drawn.push_back({static_cast<size_t>(std::get<int64_t>(value)), 0});
    if (name == "sequence") drawn.back().number = std::get<int64_t>(value);
  }
  return drawn;
}

void fold_draws(Graph& graph) {
  for (Instruction* fused : graph.order) {
    if (!fused->is(kFused) || fused->origin.device.is_cpu() || !fused->targets.empty()) continue;
    Value step;
    for (size_t i = 0; i < fused->inputs.size(); ++i) {
      Value draws = fused->inputs[i];
      while (draws.made_by(kReshape)) draws = draws.operand(0);
      if (!draws.made_by(kRandomUniform) || (step && step != draws.operand(1))) continue;
      if (draws_in(draws.producer->attributes) != Runs{}) continue;
      fused->inputs[i] = draws.operand(0);
      fused->attributes.add({"drawn", i});
      fused->attributes.add({"sequence", draws.producer->attributes.integer("number")});
      step = draws.operand(1);
    }
    if (!step) continue;
    fused->inputs.push_back(step);
    fused->primitive = &kDrawingFused;
  }
  remove_dead(graph);
}

}  // namespace hetu::cuda
