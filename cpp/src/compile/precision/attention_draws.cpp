#include "compile/precision/attention_draws.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "primitives/attention.h"
#include "primitives/precision/full_precision.h"
#include "primitives/primitives.h"

namespace hetu {

void mark_exact_draws(Graph& graph, bool amp) {
  std::vector<Instruction*> dropping;
  std::set<int64_t> exact;  // by their numbers
  for (std::vector<const Graph*> pending{&graph}; !pending.empty();) {
    const Graph& next = *pending.back();
    pending.pop_back();
    // Every mask has a gradient until what is dead has been removed.
    std::vector<bool> live(next.capacity());
    for (Instruction* instruction : std::views::reverse(next.order)) {
      if (!live[instruction->index] && !instruction->has_effect()) continue;
      for (const Value input : instruction->inputs) live[input.producer->index] = true;
      if (instruction->body) pending.push_back(instruction->body.get());
      const bool attends = instruction->is(kAttention) || instruction->is(kAttentionGradient);
      if (!attends && !instruction->is(kAttentionMaskGradient) && !instruction->is(kRandomUniform)) continue;
      if (!instruction->is(kRandomUniform) && instruction->attributes.number("keep_prob") == 1) continue;
      if (attends) dropping.push_back(instruction);
      if (!attends || !amp || std::ranges::any_of(std::span(instruction->inputs).first(3), keeps_full_precision))
        exact.insert(instruction->attributes.integer("number"));
    }
  }
  for (Instruction* instruction : dropping) {
    Attributes& attributes = instruction->attributes;
    if (exact.contains(attributes.integer("number")) && !attributes.has("exact_draws"))
      attributes.add({"exact_draws", true});
  }
}

}  // namespace hetu
