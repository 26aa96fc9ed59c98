// A run has one loss scale, and one verdict on overflow, however many training nodes it holds.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/precision.h"
#include "graph/control_primitives.h"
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

bool is_users_assignment(const Instruction& instruction) {
  return instruction.is(kCopy) && !instruction.targets.empty() && instruction.origin.node->op.traits.writes.contains(0);
}

/// An overflow skips all of these, so that a sum and its count stay in step. The forward pass may be what overflowed.
bool is_skipped_by_overflow(const Instruction& instruction) {
  return assigns_statistic(instruction) || is_users_assignment(instruction);
}

/// The last fp16 products on the way to each assignment, whose overflow need not show in any gradient. The assigned
/// values themselves cannot tell, since a program may well store an infinity.
Values products_before_assignments(const Graph& graph) {
  Guards guards;
  std::vector<const Instruction*> pending;
  for (Instruction* instruction : graph.order) {
    guards.add(*instruction);
    if (is_users_assignment(*instruction)) pending.push_back(instruction);
  }
  Values products;
  std::vector<bool> seen(graph.capacity());
  while (!pending.empty()) {
    const Instruction& reader = *pending.back();
    pending.pop_back();
    for (const Value input : reader.inputs) {
      Instruction& producer = *input.producer;
      if (seen[producer.index]) continue;
      seen[producer.index] = true;
      // What a branch computes may not exist.
      const bool rounds = producer.primitive->precision == PrecisionClass::Half && guards.of(producer) == Guards::kNone;
      if (rounds && producer.types[0].dtype == DType::Float32) products.push_back(producer.output());
      else pending.push_back(&producer);
    }
  }
  return products;
}

Value all_finite(const Values& checksums) {
  Value sum = checksums[0];
  for (const Value checksum : std::span(checksums).subspan(1)) sum = sum + checksum;
  return less(abs(sum), fill_like(sum, INFINITY));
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
  const Values products = context.precision.amp == DType::Float16 ? products_before_assignments(graph) : Values{};
  // Whatever waits for the verdict moves behind all gradients.
  std::vector<Instruction*> waiting;
  std::vector<bool> waits(graph.capacity());
  Values checksums;
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    if (instruction->is(kGradientsFit)) checksums.push_back(instruction->inputs[0]);
    waits[instruction->index] =
        instruction->is(kGradientsFit) || is_skipped_by_overflow(*instruction) ||
        std::ranges::any_of(instruction->inputs, [&](Value input) -> bool { return waits[input.producer->index]; });
    (waits[instruction->index] ? waiting : graph.order).push_back(instruction);
  }
  Value fit;
  if (!checksums.empty()) {
    graph.origin = {checksums[0].producer->origin.node, context.default_device};
    fit = all_finite(checksums);
    if (context.precision.adapts_loss_scale()) adapt_scale(context, fit);
  }
  Value writes = fit;
  for (const Value product : products) {
    graph.origin = product.producer->origin;
    const Value sum = reshape(sum_to(product, Shape::filled(product.rank(), 1)), {});
    const Value finite = all_finite({cast(sum, DType::Float64)});
    writes = writes ? writes * finite : finite;
  }
  for (Instruction* instruction : waiting) {
    graph.origin = instruction->origin;
    if (instruction->is(kGradientsFit)) {
      instruction->primitive = &kIdentity;
      instruction->inputs = {fit};
    } else if (const Value allowed = is_users_assignment(*instruction) ? writes : fit;
               allowed && is_skipped_by_overflow(*instruction)) {
      Value& value = instruction->inputs[0];
      value = pick(allowed, value, cast(instruction->targets[0], value.dtype()));
    }
    graph.order.push_back(instruction);
  }
  if (!fit) drop_scale(graph);
}

}  // namespace hetu
