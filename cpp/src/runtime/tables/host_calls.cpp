#include "runtime/tables/host_calls.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "hetu/ops/custom.h"
#include "hetu/ops/variable.h"

namespace hetu {

void replace_in_waves(Graph& graph, const std::function<bool(Instruction&)>& chosen,
                      const std::function<Values(const Wave&)>& replace) {
  std::vector<Wave> waves;
  std::vector<size_t> depths(graph.capacity());  // how many waves come before each instruction
  size_t effects_depth = 0;
  for (Instruction* instruction : graph.order) {
    size_t& depth = depths[instruction->index];
    for (const Value input : instruction->inputs) depth = std::max(depth, depths[input.producer->index]);
    if (instruction->primitive->effect) depth = effects_depth = std::max(depth, effects_depth);
    if (!chosen(*instruction)) continue;
    if (++depth > waves.size()) waves.emplace_back();
    waves[depth - 1].push_back(instruction);
  }
  if (waves.empty()) return;
  std::ranges::stable_sort(graph.order, {}, [&](const Instruction* instruction) { return depths[instruction->index]; });

  std::vector<Value> replacements(graph.capacity());
  size_t emitted = 0;
  graph.phase = Phase::Forward;
  rewrite(graph, [&](const Instruction& instruction) {
    if (depths[instruction.index] > emitted) {
      const Wave& wave = waves[emitted++];
      // Those that the rewrite has yet to reach may read an earlier wave.
      for (Instruction* member : wave) {
        for (Value& input : member->inputs) {
          const size_t index = input.producer->index;
          if (index < replacements.size() && replacements[index]) input = replacements[index];
        }
      }
      const Values values = replace(wave);
      for (size_t i = 0; i < wave.size(); ++i) replacements[wave[i]->index] = values[i];
    }
    return replacements[instruction.index];
  });
}

const Instruction* state_behind(Value value) {
  while (value.made_by(kIdentity) || value.made_by(kStopGradient)) value = value.operand(0);
  return value.made_by(kState) ? value.producer : nullptr;
}

Values HostCalls::emit(Graph& graph, const std::string& name, const NodeData& user, const Values& inputs,
                       std::vector<TensorType> types, HostFunction::Call call) {
  const Site line(user.site.file, user.site.line, std::nullopt);
  nodes_.push_back(register_operator({.name = name, .forward = std::move(call)})({placeholder("", {}, line)}, line)[0]);
  graph.origin = {&nodes_.back().data(), cpu()};
  return call_host(graph, inputs, std::move(types));
}

}  // namespace hetu
