// A run has one loss scale, and one verdict on overflow, however many training nodes it holds.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/precision.h"
#include "primitives/precision.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

bool assigns_statistic(const Instruction& instruction) {
  if (!instruction.is(kCopy) || instruction.targets.empty()) return false;
  const Instruction& state = *instruction.targets[0].producer;
  const StateKey key = key_of(state);
  return key.node >= 0 && state.origin.node->states[static_cast<size_t>(key.slot)].role == StateSpec::Role::Statistic;
}

void adapt_scale(const LoweringContext& context, Value fit) {
  const LossScaling& rule = context.precision.loss_scaling;
  const auto read = [&](StateKey key) { return read_executor_scalar(context.graph, key, context.default_device); };
  const auto number = [&](auto value) { return fill_like(fit, static_cast<double>(value)); };
  const auto reaches = [&](StateKey key, Value counts, int64_t limit) {
    const Value state = read(key);
    const Value count = (state + 1) * counts;
    const Value reached = less_equal(number(limit), count);
    assign(state, count * (1 - reached));
    return reached;
  };
  const Value grows = reaches(kGoodStepsKey, fit, rule.grow_every);
  const Value shrinks = reaches(kBadStepsKey, 1 - fit, rule.shrink_every);
  const Value scale = read(kLossScaleKey);
  const Value larger = scale * rule.growth;
  const Value grown = select(grows * less_equal(larger, number(std::numeric_limits<float>::max())), larger, scale);
  assign(scale, select(shrinks, maximum(scale * rule.shrinkage, number(1)), grown));
}

/// With nothing to adapt the scale or to skip a step, gradients are better left unscaled.
void drop_scale(Graph& graph) {
  rewrite(graph, [](Instruction& instruction) {
    const bool is_scale = instruction.is(kState) && key_of(instruction) == kLossScaleKey;
    return is_scale ? fill_like(instruction.output(), 1) : Value{};
  });
}

}  // namespace

void settle_loss_scale(const LoweringContext& context) {
  Graph& graph = context.graph;
  // Whatever waits for the verdict moves behind all gradients.
  std::vector<Instruction*> waiting;
  std::vector<bool> waits(graph.capacity());
  Values checksums;
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    if (instruction->is(kGradientsFit)) checksums.push_back(instruction->inputs[0]);
    waits[instruction->index] =
        instruction->is(kGradientsFit) || assigns_statistic(*instruction) ||
        std::ranges::any_of(instruction->inputs, [&](Value input) -> bool { return waits[input.producer->index]; });
    (waits[instruction->index] ? waiting : graph.order).push_back(instruction);
  }
  if (checksums.empty()) {
    graph.order.insert(graph.order.end(), waiting.begin(), waiting.end());
    drop_scale(graph);
    return;
  }

  graph.origin = {checksums[0].producer->origin.node, context.default_device};
  Value sum = checksums[0];
  for (const Value checksum : std::span(checksums).subspan(1)) sum = sum + checksum;
  const Value fit = less(abs(sum), fill_like(sum, INFINITY));
  if (context.precision.adapts_loss_scale()) adapt_scale(context, fit);
  for (Instruction* instruction : waiting) {
    graph.origin = instruction->origin;
    if (instruction->is(kGradientsFit)) {
      instruction->primitive = &kIdentity;
      instruction->inputs = {fit};
    } else if (assigns_statistic(*instruction)) {
      // The forward pass may be what overflowed.
      Value& value = instruction->inputs[0];
      value = select(cast(fit, value.dtype()), value, cast(instruction->targets[0], value.dtype()));
    }
    graph.order.push_back(instruction);
  }
}

}  // namespace hetu
