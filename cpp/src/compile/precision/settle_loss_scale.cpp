// A run has one loss scale, and one verdict on overflow, however many training nodes it holds.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "compile/passes.h"
#include "compile/precision/precision.h"
#include "graph/control_primitives.h"
#include "primitives/precision/precision.h"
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

/// The last fp16 products on the way to the `pending` assignments. Their overflow need not show in any gradient, and
/// the assigned values cannot tell, since a program may well store an infinity.
Values products_before(std::vector<const Instruction*> pending, const Graph& graph, const Guards& guards) {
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

/// `verdict`, which may be none, and whether all of `products` are finite.
Value and_finite(Value verdict, const Values& products) {
  for (const Value product : products) {
    Graph& graph = product.graph();
    graph.origin = product.producer->origin;
    graph.phase = product.producer->phase;
    const Value sum = reshape(sum_to(product, Shape::filled(product.rank(), 1)), {});
    const Value finite = all_finite({cast(sum, DType::Float64)});
    verdict = verdict ? verdict * finite : finite;
  }
  return verdict;
}

void write_only_if(Value allowed, Instruction& write) {
  if (!allowed) return;
  Graph& graph = allowed.graph();
  graph.origin = write.origin;
  graph.phase = write.phase;
  Value& value = write.inputs[0];
  value = pick(allowed, value, cast(write.targets[0], value.dtype()));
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

void settle_loss_scale(const LoweringContext& context, bool in_phases) {
  Graph& graph = context.graph;
  Guards guards;
  std::vector<const Instruction*> assignments;
  for (Instruction* instruction : graph.order) {
    guards.add(*instruction);
    if (is_users_assignment(*instruction)) assignments.push_back(instruction);
  }
  // The assignments are skipped together, so that a sum and its count stay in step. But a micro-batch's must be done
  // before the next one's, and long before the verdict, so there each has only what it reads to go by.
  const auto products_of = [&](const std::vector<const Instruction*>& writes) {
    return context.precision.amp == DType::Float16 ? products_before(writes, graph, guards) : Values{};
  };
  const Values all_products = in_phases ? Values{} : products_of(assignments);
  std::map<const Instruction*, Values> own_products;
  for (size_t i = 0; in_phases && i < assignments.size(); ++i)
    own_products[assignments[i]] = products_of({assignments[i]});

  // Whatever waits for the verdict moves behind all gradients.
  std::vector<Instruction*> waiting;
  std::vector<bool> waits(graph.capacity());
  Values checksums;
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    if (instruction->is(kGradientsFit)) checksums.push_back(instruction->inputs[0]);
    waits[instruction->index] =
        instruction->is(kGradientsFit) || assigns_statistic(*instruction) || is_users_assignment(*instruction) ||
        std::ranges::any_of(instruction->inputs, [&](Value input) -> bool { return waits[input.producer->index]; });
    (waits[instruction->index] ? waiting : graph.order).push_back(instruction);
  }
  Value fit;
  if (!checksums.empty()) {
    graph.origin = {checksums[0].producer->origin.node, context.default_device};
    fit = all_finite(checksums);
    if (context.precision.adapts_loss_scale()) adapt_scale(context, fit);
  }
  const Value writes = and_finite(fit, all_products);
  for (Instruction* instruction : waiting) {
    if (instruction->is(kGradientsFit)) {
      instruction->primitive = &kIdentity;
      instruction->inputs = {fit};
    } else if (is_users_assignment(*instruction)) {
      write_only_if(in_phases ? and_finite({}, own_products[instruction]) : writes, *instruction);
    } else if (assigns_statistic(*instruction)) {
      write_only_if(fit, *instruction);  // the forward pass may be what overflowed
    }
    graph.order.push_back(instruction);
  }
  if (!fit) drop_scale(graph);
}

}  // namespace hetu
