#include <algorithm>

#include "compile/passes.h"

namespace hetu {
namespace {

// Replaying fewer launches than this saves nothing.
constexpr size_t kShortestSegment = 3;

/// Whether the step is a device's kernel whose addresses are the same in every run.
bool is_fixed(const Plan& plan, const Step& step) {
  const auto moves = [&](const Address& address) {
    const Storage storage = plan.regions[address.region].storage;
    return storage == Storage::Feed || storage == Storage::Result;
  };
  return step.kernel && step.guard == Guards::kNone && !plan.lanes[step.lane].device.is_cpu() &&
         std::ranges::none_of(step.arguments, moves);
}

}  // namespace

void find_segments(Plan& plan) {
  for (size_t begin = plan.first_step; begin < plan.steps.size();) {
    size_t end = begin;
    while (end < plan.steps.size() && is_fixed(plan, plan.steps[end]) &&
           plan.steps[end].lane == plan.steps[begin].lane && (end == begin || end != plan.first_commit)) {
      ++end;
    }
    if (end - begin >= kShortestSegment) plan.segments.push_back({begin, end});
    begin = std::max(end, begin + 1);
  }
}

}  // namespace hetu
