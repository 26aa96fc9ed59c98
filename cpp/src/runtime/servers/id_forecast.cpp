#include "runtime/servers/id_forecast.h"

#include <algorithm>

#include "runtime/run_context.h"
#include "runtime/servers/served_variables.h"

namespace hetu {

std::unique_ptr<IdForecast> IdForecast::of(const Values& values, VariableStore& store) {
  std::map<size_t, const Instruction*> needed;  // by index, which puts each after its inputs
  for (Values pending = values; !pending.empty();) {
    const Instruction& instruction = *pending.back().producer;
    pending.pop_back();
    if (!needed.emplace(instruction.index, &instruction).second) continue;
    const bool changes = instruction.is(kState) &&
                         (key_of(instruction).node < 0 || store.servers()->tensor(key_of(instruction)) != nullptr);
    const bool is_sparse = std::ranges::any_of(instruction.types, &TensorType::csr);
    if (changes || is_sparse || instruction.has_effect() || instruction.primitive->kind == PrimitiveKind::Control ||
        instruction.primitive->communicates || instruction.primitive->flops != nullptr)
      return nullptr;
    pending.insert(pending.end(), instruction.inputs.begin(), instruction.inputs.end());
  }

  auto forecast = std::make_unique<IdForecast>();
  Graph graph;
  std::map<size_t, Instruction*> copies;
  const auto copy_of = [&](Value value) { return copies.at(value.producer->index)->output(value.output); };
  for (const auto& [index, instruction] : needed) {
    const bool lies_somewhere = instruction->is(kFeed) || instruction->is(kState);
    graph.origin = {instruction->origin.node, lies_somewhere ? instruction->origin.device : cpu()};
    Values inputs;
    std::ranges::transform(instruction->inputs, std::back_inserter(inputs), copy_of);
    copies[index] = graph.emit(*instruction->primitive, inputs, instruction->types, instruction->attributes).producer;
    if (!instruction->is(kFeed)) continue;
    const auto slot = static_cast<size_t>(instruction->attributes.integer("slot"));
    forecast->feeds_.emplace_back(slot, FeedType{instruction->types[0], instruction->origin.device});
  }
  for (const Value value : values) {
    result(copy_of(value), std::ssize(forecast->plan_.forms));
    forecast->plan_.forms.push_back({FetchForm::Kind::Dense, value.shape()});
  }
  forecast->plan_.plan = bound_plan(graph, {.results_on_host = true}, store);
  return forecast;
}

std::vector<Tensor> IdForecast::compute(RunContext& context, DerivedValues& derived) const {
  for (const auto& [slot, type] : feeds_) {
    const BoundFeeds& next = context.feeds;
    if (slot >= next.addresses.size() || next.addresses[slot] == nullptr || next.types[slot] != type) return {};
  }
  std::vector<Tensor> values;
  try {
    std::ranges::transform(context.replay(plan_, derived, nullptr), std::back_inserter(values), &Result::tensor);
  } catch (const Error&) {
    return {};
  }
  return values;
}

}  // namespace hetu
