#include "runtime/launch_counts.h"

#include <algorithm>

#include "compile/communication_passes.h"
#include "compile/run_order.h"

namespace hetu {
namespace {

int64_t count_gpus(const Plan& plan) {
  std::vector<Device> gpus;
  for (const Lane& lane : plan.lanes) {
    if (!lane.device.is_cpu() && std::ranges::count(gpus, lane.device) == 0) gpus.push_back(lane.device);
  }
  return std::ssize(gpus);
}

}  // namespace

// It follows `RunContext::run_steps`.
LaunchCounts count_launches(const Plan& plan) {  // NOLINT(misc-no-recursion): as deep as loops nest
  const RunOrder order(plan);
  const int64_t gpus = count_gpus(plan);
  const int64_t fault_check = plan.faulting_devices.empty() ? 0 : gpus;
  LaunchCounts counts{.waits = gpus + (order.waits_before_commit ? fault_check : 0)};
  if (std::ranges::count(plan.lanes, kCommunicationLane) > 0) counts.waits += gpus;  // for other libraries
  for (const Step& step : std::span(plan.steps).subspan(plan.first_step)) {
    const Lane& lane = plan.lanes[step.lane];
    counts.launches += step.kernel && !lane.device.is_cpu() ? 1 : 0;
    for (const int event : step.waits) {
      const Lane& source = plan.lanes[plan.event_lanes[static_cast<size_t>(event)]];
      counts.waits += !source.device.is_cpu() && source.device != lane.device ? 1 : 0;
    }
    if (lane == kCommunicationLane && !step.waits.empty()) counts.waits += std::ssize(plan.faulting_devices);
    // One that passes through the host waits for its input, and for a copy each way.
    if (is_device_collective(plan, step) && !step.kernel->implementation.fallback.empty()) counts.waits += gpus + 2;
    if (step.action == Step::Action::Decide || step.action == Step::Action::Loop) counts.waits += fault_check;
    if (!step.body) continue;
    const LaunchCounts pass = count_launches(*step.body);
    counts.launches += pass.launches;
    counts.waits += pass.waits;
  }
  for (const Segment& segment : order.with_collectives ? std::vector{*order.with_collectives} : plan.segments)
    counts.launches -= static_cast<int64_t>(segment.end - segment.begin) - 1;
  return counts;
}

}  // namespace hetu
