#pragma once

#include "runtime/cached_plan.h"

namespace hetu {

struct BoundFeeds;
class RunContext;

/// Works out ahead of time what some values of a graph will be in the next run, as hashed or sliced ids are.
class IdForecast {
 public:
  /// Null unless the values follow from feeds and from this process's variables alone.
  static std::unique_ptr<IdForecast> of(const Values& values, VariableStore& store);

  void add_slots_to(std::set<size_t>& slots) const {
    for (const auto& [slot, type] : feeds_) slots.insert(slot);
  }

  /// From the context's feeds. Empty if one that it needs is unknown or of another type, or if the next run will be
  /// refused for them.
  std::vector<Tensor> compute(RunContext& context, DerivedValues& derived) const;

 private:
  CachedPlan plan_;
  std::vector<std::pair<size_t, FeedType>> feeds_;  // by slot
};

}  // namespace hetu
