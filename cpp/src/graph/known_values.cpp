#include "graph/known_values.h"

#include <cmath>
#include <map>

#include "core/convert.h"
#include "graph/basic_primitives.h"
#include "graph/control_primitives.h"

namespace hetu {
namespace {

static_assert(std::numeric_limits<KnownNumber>::digits >= 63);

constexpr int64_t kMostElements = 1 << 16;

KnownNumber held_by(DType dtype, KnownNumber number) {
  if (std::isnan(number)) return number;
  if (is_floating(dtype) || size_of(dtype) < 8) return rounded_to(dtype, static_cast<double>(number)).number;
  return std::clamp<KnownNumber>(std::trunc(number), INT64_MIN, INT64_MAX);
}

bool is_small(Value x) { return x.shape().is_known() && x.shape().elements() <= kMostElements; }

bool can_evaluate(Value x) {
  return x.producer->primitive->evaluate != nullptr && std::ranges::all_of(data_inputs(*x.producer), is_small);
}

}  // namespace

bool KnownValue::complete() const {
  return std::ranges::none_of(numbers, [](KnownNumber number) { return std::isnan(number); });
}

KnownValue known_value(Value x, std::span<const Numbers* const> feeds) {
  const auto key = [](Value value) { return std::pair(value.producer->index, value.output); };
  // An instruction's index is larger than those of its inputs.
  std::map<std::pair<size_t, int>, std::pair<Value, Numbers>> entries;
  for (Values pending{x}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (entries.try_emplace(key(value), value, Numbers{}).second && can_evaluate(value))
      std::ranges::copy(data_inputs(*value.producer), std::back_inserter(pending));
  }
  Value obstacle;
  for (auto& [position, entry] : entries) {
    auto& [value, numbers] = entry;
    const auto slot = value.made_by(kFeed) ? static_cast<size_t>(value.producer->attributes.integer("slot")) : SIZE_MAX;
    if (value.shape().elements() == 0) continue;
    if (slot < feeds.size() && !feeds[slot]->empty()) {
      numbers = *feeds[slot];
    } else if (can_evaluate(value)) {
      std::vector<const Numbers*> operands;
      for (const Value input : data_inputs(*value.producer)) operands.push_back(&entries[key(input)].second);
      numbers = value.producer->primitive->evaluate(value, operands);
      for (KnownNumber& number : numbers) number = held_by(value.dtype(), number);
    } else {
      numbers.assign(static_cast<size_t>(value.shape().elements()), NAN);
      obstacle = value;
    }
  }
  return {std::move(entries[key(x)].second), obstacle};
}

}  // namespace hetu
