// The steps of a run that talk to other processes. Those of the host take turns on one thread. A device's collectives
// are queued on its stream, and that thread only watches them: if one fails, giving up ends whatever waits for it.
#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/run_context.h"

// NOLINTBEGIN(misc-no-recursion): a loop's body runs in a context of its own, as deep as loops nest
namespace hetu {
namespace {

const DeviceCollective& collective_of(const Step& step) { return static_cast<const DeviceCollective&>(*step.kernel); }

template <class Call>
auto naming_node(const Step& step, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    throw error.about(step.node->str());
  }
}

}  // namespace

/// Starts the consecutive steps of the host's lane, and returns the position after them. Those that the next step would
/// only wait for run on this thread, which saves waking two.
size_t RunContext::communicate(const Plan& plan, size_t first) {
  const size_t limit = first < plan.first_commit ? plan.first_commit : plan.steps.size();
  size_t end = first;
  while (end < limit && plan.steps[end].lane == communication_lane_) ++end;
  size_t needed = end;
  while (end < limit && needed > first &&
         std::ranges::count(plan.steps[end].waits, plan.steps[needed - 1].signal) == 0) {
    --needed;
  }
  if (needed > first) await_communication();
  for (size_t position = first; position < end; ++position) {
    const Step& step = plan.steps[position];
    if (is_skipped(step)) await_inputs(plan, step);
    else if (position < needed) run_communication(position);
    else communication_thread_.post(position);
    if (step.signal != Step::kNoEvent) tickets_[static_cast<size_t>(step.signal)] = communication_thread_.posted();
  }
  return end;
}

void RunContext::run_communication(size_t position) {
  const Step& step = plan_->steps[position];
  if (step.lane != communication_lane_) {
    Event& done = *events_[static_cast<size_t>(step.signal)];
    return naming_node(step, [&] { collective_of(step).await(done, kept_->order.collective_bytes); });
  }
  for (const int wait : step.waits) events_[static_cast<size_t>(wait)]->synchronize();
  // What a device has computed from bad data must reach nobody.
  for (size_t i = 0; !step.waits.empty() && i < plan_->faulting_devices.size(); ++i) {
    const Device device = plan_->faulting_devices[i];
    const auto earlier = std::views::reverse(std::span(plan_->steps).first(position).subspan(plan_->first_step));
    const auto latest = std::ranges::find_if(earlier, [&](const Step& other) {
      return other.signal != Step::kNoEvent && plan_->lanes[other.lane] == Lane{device};
    });
    if (latest == earlier.end()) continue;
    events_[static_cast<size_t>(latest->signal)]->synchronize();
    Fault fault;
    fault_tensor(fault).copy_from(state_of(device).faults_at_events.rows(latest->signal, 1).reshaped({2}));
    check_fault(*plan_, fault);
  }
  naming_node(step, [&] { launch(*plan_, position, communication_arguments_); });
}

void RunContext::await_communication() {
  if (communication_lane_ == kNoLane && in_flight_ == nullptr) return;
  communication_thread_.await(communication_thread_.posted());
  in_flight_ = nullptr;
}

void RunContext::queue_collective(const Plan& plan, size_t position) {
  const Step& step = plan.steps[position];
  const DeviceCollective& collective = collective_of(step);
  // All ranks announce their calls in the plan's order.
  if (communication_lane_ != kNoLane) await_communication();
  const Route route = met_ ? *met_ : naming_node(step, [&] { return collective.meet(nullptr); });
  met_.reset();
  if (route == Route::ThroughHost) await_devices(plan);
  else in_flight_ = &collective;
  naming_node(step, [&] { launch(plan, position, arguments_); });
  signal(step, *streams_[step.lane]);
  if (route != Route::ThroughHost) communication_thread_.post(position);
}

/// Meets the other members once for the whole step. False if its collectives must then go one by one.
bool RunContext::replay_with_collectives(const Plan& plan) {
  const Segment whole = *kept_->order.with_collectives;
  const auto steps = std::span(plan.steps).subspan(whole.begin, whole.end - whole.begin);
  const auto first = std::ranges::find_if(steps, [&](const Step& step) { return is_device_collective(plan, step); });
  const DeviceCollective& collective = collective_of(*first);
  const Device device = plan.lanes[first->lane].device;
  Stream& compute = stream_of(state_of(device), LaneRole::Compute);
  SharedStep& shared = kept_->shared;
  const Route route = naming_node(*first, [&] { return collective.meet(run_->recorder ? nullptr : &shared); });
  if (route == Route::Record) {
    kept_->whole = collective.share(driver_for(device).record(compute, [&] { queue_on_two_streams(plan, whole); }));
    shared = kept_->whole ? SharedStep{shared.collectives, shared.last_run, shared.last_run} : SharedStep{};
  }
  if (route == Route::ThroughHost || route == Route::Queue || !kept_->whole) {
    met_ = route;
    return false;
  }
  in_flight_ = &collective;
  kept_->whole->replay(compute);
  for (const Step& step : steps) {
    if (step.lane == first->lane) signal(step, compute);
  }
  communication_thread_.post(whole.begin + static_cast<size_t>(first - steps.begin()));
  return true;
}

/// For a recording, in which the collectives' stream leaves the compute stream at the start and joins it at the end.
void RunContext::queue_on_two_streams(const Plan& plan, Segment steps) {
  DeviceState& state = state_of(plan.lanes[plan.steps[steps.begin].lane].device);
  follow(state, LaneRole::Compute, LaneRole::Communication);
  std::vector<bool> is_within(events_.size());
  for (size_t position = steps.begin; position < steps.end; ++position) {
    const Step& step = plan.steps[position];
    for (const int wait : step.waits) {
      if (is_within[static_cast<size_t>(wait)]) streams_[step.lane]->wait(*events_[static_cast<size_t>(wait)]);
    }
    launch(plan, position, arguments_);
    signal(step, *streams_[step.lane]);
    if (step.signal != Step::kNoEvent) is_within[static_cast<size_t>(step.signal)] = true;
  }
  follow(state, LaneRole::Communication, LaneRole::Compute);
}

/// For a job that has failed while the whole run was queued. Whether the collectives had ended well by then, so that
/// the commit has taken place. The next call that communicates raises the error.
bool RunContext::outlasts_failure(const Plan& plan) {
  if (in_flight_ == nullptr || communication_lane_ != kNoLane) return false;
  stop_communication();
  synchronize();
  return std::ranges::all_of(plan.faulting_devices, [&](Device device) {
    const Fault& fault = state_of(device).reported;
    if (fault.step == Fault::kNone) return true;
    if (!plan.steps[static_cast<size_t>(fault.step)].primitive->communicates) check_fault(plan, fault);
    return false;
  });
}

void RunContext::stop_communication() {
  communication_thread_.abandon();
  if (in_flight_ != nullptr) std::exchange(in_flight_, nullptr)->give_up();
}

void RunContext::blame_member(const Step& step) {
  naming_node(step, [&] { collective_of(step).blame_member(); });
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)
