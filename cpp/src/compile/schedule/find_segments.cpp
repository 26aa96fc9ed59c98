#include <algorithm>

#include "backend/gate.h"
#include "compile/communication_passes.h"
#include "compile/run_order.h"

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
  return step.kernel && !plan.lanes[step.lane].device.is_cpu() && std::ranges::none_of(step.arguments, moves);
}

std::optional<Segment> segment_with_collectives(const Plan& plan) {
  const auto is_queued = [&](const Step& step) { return is_device_collective(plan, step); };
  const auto first = std::ranges::find_if(plan.steps, is_queued);
  if (first == plan.steps.end()) return std::nullopt;
  const Lane compute{plan.lanes[first->lane].device};
  if (std::ranges::count(plan.lanes, compute) == 0) return std::nullopt;
  const auto is_recordable = [&](const Step& step) {
    if (!is_fixed(plan, step) || step.guard != Guards::kNone) return false;
    if (!is_queued(step)) return plan.lanes[step.lane] == compute;
    return step.lane == first->lane && step.kernel->implementation.fallback.empty() &&
           step.attributes.integer("group") == first->attributes.integer("group");
  };
  Segment whole{plan.first_step, plan.steps.size()};
  const auto stays_outside = [&](size_t position) {
    return plan.lanes[plan.steps[position].lane] == compute && !is_fixed(plan, plan.steps[position]);
  };
  while (stays_outside(whole.begin)) ++whole.begin;
  while (stays_outside(whole.end - 1)) --whole.end;
  const auto within = std::span(plan.steps).subspan(whole.begin, whole.end - whole.begin);
  return std::ranges::all_of(within, is_recordable) ? std::optional(whole) : std::nullopt;
}

}  // namespace

bool waits_before_commit(const Plan& plan) {
  if (std::ranges::count(plan.lanes, kCommunicationLane) > 0) return true;
  if (plan.faulting_devices.empty()) return false;
  const auto is_written_state = [&](const Address& address) {
    const Region& region = plan.regions[address.region];
    return region.storage == Storage::State && region.in_commit;
  };
  const auto escapes_gate = [&](const Step& step) {
    if (std::ranges::none_of(step.arguments, is_written_state)) return false;
    return plan.faulting_devices.size() > 1 || plan.lanes[step.lane] != Lane{plan.faulting_devices[0]} ||
           !obeys_gate(*step.primitive);
  };
  return std::ranges::any_of(std::span(plan.steps).subspan(plan.first_commit), escapes_gate);
}

RunOrder::RunOrder(const Plan& plan)
    : waits_before_commit(hetu::waits_before_commit(plan)), point_of_no_return(plan.first_commit) {
  if (!waits_before_commit) with_collectives = segment_with_collectives(plan);
  const auto go_back_to = [&](const Segment& segment) {
    if (segment.end > plan.first_commit) point_of_no_return = std::min(point_of_no_return, segment.begin);
  };
  std::ranges::for_each(plan.segments, go_back_to);
  if (with_collectives) go_back_to(*with_collectives);
  for (const Step& step : plan.steps) {
    if (!is_device_collective(plan, step)) continue;
    ++collectives;
    collective_bytes += step.bytes;
  }
}

void find_segments(Plan& plan) {
  const size_t border = waits_before_commit(plan) ? plan.first_commit : plan.steps.size();
  for (size_t begin = plan.first_step; begin < plan.steps.size();) {
    const Step& first = plan.steps[begin];
    const auto continues = [&](const Step& step) {
      return is_fixed(plan, step) && !step.primitive->communicates && step.lane == first.lane &&
             step.guard == first.guard;
    };
    size_t end = begin;
    while (end < plan.steps.size() && continues(plan.steps[end]) && (end == begin || end != border)) ++end;
    if (end - begin >= kShortestSegment) plan.segments.push_back({begin, end});
    begin = std::max(end, begin + 1);
  }
}

}  // namespace hetu
