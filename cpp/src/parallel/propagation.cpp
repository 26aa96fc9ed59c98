#include "parallel/propagation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/ordering.h"
#include "parallel/strategy.h"
#include "primitives/loops/loop_form.h"
#include "primitives/primitives.h"

namespace hetu {

double work_of(const Instruction& instruction) {  // NOLINT(misc-no-recursion): as deep as loops nest
  if (!instruction.body) return instruction.primitive->flops != nullptr ? instruction.primitive->flops(instruction) : 0;
  double flops = 0;
  for (const Instruction* inner : instruction.body->order) flops += work_of(*inner);
  return flops * static_cast<double>(LoopForm::of(instruction.attributes).length.value_or(1));
}

const Instruction* weight_under(Value value) {
  while ((value = under_views(value)).made_by(kCopy)) value = value.operand(0);
  const bool is_read = value.made_by(kState) && key_of(*value.producer).node == value.producer->origin.node->id;
  return is_read && is_weight(*value.producer->origin.node) ? value.producer : nullptr;
}

Propagation::Propagation(const Graph& graph) : graph_(graph), places_(places_of(graph)), entries_(graph.capacity()) {
  divisions_.reserve(graph.order.size());
  for (Instruction* instruction : graph.order) {
    guards_.add(*instruction);
    divisions_.emplace_back(*instruction);
    Entry& entry = entries_[instruction->index];
    entry.visits.resize(instruction->types.size());
    entry.follows_feeds = instruction->is(kFeed) && !instruction->origin.node->op.traits.optimizes;
    // Draws are as large as what they drop, and belong where that is.
    entry.follows_weights =
        instruction->is(kRandomUniform) || (instruction->is(kState) && weight_under(instruction->output()) != nullptr);
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      Entry& input = entries_[instruction->inputs[i].producer->index];
      input.readers.push_back({instruction, i});
      entry.follows_feeds |= input.follows_feeds;
      entry.follows_weights |= input.follows_weights;
    }
  }
}

void Propagation::arrive(Value value, const Split& split) {
  int& visit = entries_[value.producer->index].visits[static_cast<size_t>(value.output)];
  if (!split.is_partial() && std::exchange(visit, spreads_) != spreads_) frontier_.emplace_back(value, split);
}

void Propagation::try_cut(Instruction& instruction, size_t operand, const Split& split, const Reach& reach,
                          Spread& spread) {
  const PrimitiveKind kind = instruction.primitive->kind;
  if (instruction.phase == Phase::Update || kind == PrimitiveKind::Result || !instruction.targets.empty()) return;
  if (reach.node != nullptr && instruction.origin.node != reach.node && kind != PrimitiveKind::View &&
      !instruction.is(kCopy))
    return;
  Division& own = division(instruction);
  const bool was_cut = own.is_cut(split.over);
  if (was_cut && own.split_of(operand, split.over) == split) return;
  if (!was_cut && !is_in_branch(instruction) && own.cut(operand, split)) {
    spread.cut.push_back(&instruction);
    spread.flops += work_of(instruction);
    const size_t inputs = instruction.inputs.size();
    for (size_t i = 0; i < inputs + instruction.types.size(); ++i) {
      if (const std::optional<Split> next = own.split_of(i, split.over))
        arrive(i < inputs ? instruction.inputs[i] : instruction.output(static_cast<int>(i - inputs)), *next);
    }
    return;
  }
  spread.gave_up |=
      follows_weights(instruction) && (reach.giving_up == Reach::GivingUp::AtObstacles ||
                                       (reach.giving_up == Reach::GivingUp::AtReshapes && instruction.is(kReshape)));
  if (!reach.leaps || was_cut || operand >= instruction.inputs.size() || is_in_branch(instruction)) return;
  const Shape leading = instruction.inputs[operand].shape().slice(0, split.axis + 1);
  for (int i = 0; i < std::ssize(instruction.types); ++i) {
    const Shape& shape = instruction.output(i).shape();
    if (shape.rank() > split.axis && shape.slice(0, split.axis + 1) == leading) arrive(instruction.output(i), split);
  }
}

Propagation::Spread Propagation::spread(Value seed, const Split& split, const Reach& reach) {
  Spread spread{split.over};
  ++spreads_;
  frontier_.clear();
  arrive(seed, split);
  for (size_t next = 0; next < frontier_.size() && !spread.gave_up; ++next) {
    const auto [value, held] = frontier_[next];
    Instruction& producer = *value.producer;
    if (producer.primitive->kind != PrimitiveKind::Source)
      try_cut(producer, division(producer).output_number(value.output), held, reach, spread);
    else if (weight_under(value) != nullptr) spread.weights.emplace_back(&producer, held);
    for (const auto& [reader, input] : entries_[producer.index].readers) {
      if (reader->inputs[input] == value) try_cut(*reader, input, held, reach, spread);
    }
  }
  return spread;
}

void Propagation::undo(const Spread& spread) {
  for (const Instruction* instruction : spread.cut) division(*instruction).uncut(spread.over);
}

void Propagation::release_fed_values(MeshAxis over) {
  for (const Instruction* instruction : std::views::reverse(graph_.order)) {
    Division& own = division(*instruction);
    if (follows_weights(*instruction) || !own.is_cut(over) || work_of(*instruction) > 0) continue;
    const auto wants_it = [&](const Reader& reader) {
      return division(*reader.instruction).split_of(reader.input, over) ==
             own.split_of(own.output_number(reader.instruction->inputs[reader.input].output), over);
    };
    if (!std::ranges::all_of(entries_[instruction->index].readers, wants_it)) own.uncut(over);
  }
}

}  // namespace hetu
