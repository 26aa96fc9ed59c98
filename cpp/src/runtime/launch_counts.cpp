#include "runtime/launch_counts.h"

#include <algorithm>

#include "compile/plan.h"

namespace hetu {

LaunchCounts count_launches(const Plan& plan) {  // NOLINT(misc-no-recursion): as deep as loops nest
  const auto on_gpu = [](const Lane& lane) { return !lane.device.is_cpu(); };
  const int64_t streams = std::ranges::count_if(plan.lanes, on_gpu);
  const int64_t fault_check = plan.faulting_devices.empty() ? 0 : streams + std::ssize(plan.faulting_devices);
  // Other libraries' work is awaited first, the fault words before the commit, and all streams last.
  LaunchCounts counts{.waits = fault_check + streams};
  for (const Lane& lane : plan.lanes) counts.waits += on_gpu(lane) && lane.role == LaneRole::Compute ? 1 : 0;
  for (const Step& step : std::span(plan.steps).subspan(plan.first_step)) {
    const Lane& lane = plan.lanes[step.lane];
    counts.launches += step.kernel && on_gpu(lane) ? 1 : 0;
    for (const int event : step.waits) {
      const Lane& source = plan.lanes[plan.event_lanes[static_cast<size_t>(event)]];
      counts.waits += on_gpu(source) && source.device != lane.device ? 1 : 0;
    }
    if (step.action == Step::Action::Decide || step.action == Step::Action::Loop) counts.waits += fault_check;
    if (!step.body) continue;
    const LaunchCounts pass = count_launches(*step.body);
    counts.launches += pass.launches;
    counts.waits += pass.waits;
  }
  for (const Segment& segment : plan.segments) counts.launches -= static_cast<int64_t>(segment.end - segment.begin) - 1;
  return counts;
}

}  // namespace hetu
