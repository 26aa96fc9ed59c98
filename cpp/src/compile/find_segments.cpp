#include <algorithm>

#include "compile/passes.h"

namespace hetu {
namespace {

// Replaying fewer launches than this saves nothing.
constexpr size_t kShortestSegment = 3;

bool reads_feed(const Schedule& schedule, const Task& task) {
  return std::ranges::any_of(task.inputs,
                             [&](const View& input) { return schedule.region_of(input).storage == Storage::Feed; });
}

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

void hoist_feeds(Schedule& schedule) {
  std::ranges::stable_partition(schedule.tasks, [&](const Task& task) {
    return !task.lane.device.is_cpu() && task.guard == Guards::kNone && task.inputs.size() == 1 &&
           reads_feed(schedule, task);
  });
}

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
