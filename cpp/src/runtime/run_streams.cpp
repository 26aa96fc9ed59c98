// How a run keeps a device busy: it replays recorded segments, uploads the next batches meanwhile, and waits once.
#include <algorithm>
#include <utility>

#include "runtime/run_context.h"

// NOLINTBEGIN(misc-no-recursion): a loop's body runs in a context of its own, as deep as loops nest
namespace hetu {

RunContext::Kept::Kept(const Plan& plan)
    : plan_serial(plan.serial),
      order(plan),
      segments(plan.segments.size()),
      shared{.collectives = order.collectives},
      derived(plan.regions.size()) {}

void RunContext::Kept::drop_recordings() {
  for (Recorded& segment : segments) segment = {.warm = segment.warm};
  whole.reset();
  shared.recorded_at = 0;
}

void RunContext::bind_recordings(const Plan& plan) {
  kept_ = nullptr;
  if (std::ranges::all_of(plan.lanes, &Device::is_cpu, &Lane::device)) return;
  kept_ = &kept_by_plan_.find_or_add([&](const Kept& kept) { return kept.plan_serial == plan.serial; },
                                     [&] { return Kept(plan); });
  bool has_moved = false;
  for (size_t i = 0; i < plan.regions.size(); ++i) {
    if (plan.regions[i].storage == Storage::Derived)
      has_moved |= std::exchange(kept_->derived[i], bases_[i]) != bases_[i];
  }
  if (has_moved) kept_->drop_recordings();
}

size_t RunContext::run_segment(const Plan& plan) {
  Recorded& kept = kept_->segments[next_segment_];
  const Segment steps = plan.segments[next_segment_++];
  const Step& first = plan.steps[steps.begin];
  Stream& stream = *streams_[first.lane];
  const auto launch_all = [&] {
    for (size_t i = steps.begin; i < steps.end; ++i) launch(plan, i, arguments_);
  };
  for (size_t i = steps.begin; i < steps.end; ++i) await_inputs(plan, plan.steps[i]);
  if (!is_skipped(first)) {
    const bool replays = kept.warm && !run_->recorder;
    if (replays && !kept.recording)
      kept.recording = driver_for(plan.lanes[first.lane].device).record(stream, launch_all);
    replays && *kept.recording ? (*kept.recording)->replay(stream) : launch_all();
    kept.warm = true;
  }
  for (size_t i = steps.begin; i < steps.end; ++i) signal(plan.steps[i], stream);
  return steps.end;
}

/// Where a transfer reads: at `from`, unless that is a loader's batch which the last run has brought to the device.
const void* RunContext::source_of_transfer(const Plan& plan, const Step& step, const void* from) {
  const Region& source = plan.regions[step.arguments[0].region];
  const bool uploads_batch = loaders_ != nullptr && source.storage == Storage::Feed && source.device.is_cpu() &&
                             step.output.bytes() == source.type.bytes() && loaders_->source_of(*source.node) != nullptr;
  if (!uploads_batch) return from;
  const Device device = plan.lanes[step.lane].device;
  if (std::ranges::count(uploaded_batches_, std::pair(source.node, device)) == 0)
    uploaded_batches_.emplace_back(source.node, device);
  const void* ahead = loaders_->uploaded_batch(*source.node, device);
  return ahead != nullptr ? ahead : from;
}

void RunContext::upload_next_batches() {
  try {
    for (const auto& [loader, device] : uploaded_batches_)
      loaders_->upload_next_batch(*loader, device, stream_of(state_of(device), LaneRole::Upload));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The commit is queued, so this run must not fail. The next one uploads by itself.
  }
}

Stream& RunContext::stream_of(DeviceState& state, LaneRole role) {
  DeviceStream& own = state.streams[static_cast<size_t>(role)];
  if (!own.stream) {
    own.end = create_event(state.device);
    own.stream = create_stream(state.device);
  }
  own.in_use = true;
  return *own.stream;
}

/// Holds the later work of one stream back until another has done what it has now.
void RunContext::follow(DeviceState& state, LaneRole leader, LaneRole follower) {
  Stream& stream = stream_of(state, leader);
  Event& end = *state.streams[static_cast<size_t>(leader)].end;
  stream.record(end);
  stream_of(state, follower).wait(end);
}

/// One wait for each device, whose compute stream collects the others and then brings the fault word home.
void RunContext::await_devices(const Plan& plan) {
  if (kept_ == nullptr) return await_communication();
  for (DeviceState& state : devices_) {
    for (const LaneRole role : {LaneRole::Upload, LaneRole::Download, LaneRole::Communication}) {
      if (state.streams[static_cast<size_t>(role)].in_use) follow(state, role, LaneRole::Compute);
    }
  }
  for (const Device device : plan.faulting_devices) {
    DeviceState& state = state_of(device);
    stream_of(state, LaneRole::Compute).copy(&state.reported, state.fault.data(), sizeof(Fault));
  }
  await_communication();
  for (const DeviceState& state : devices_) {
    const DeviceStream& compute = state.streams[static_cast<size_t>(LaneRole::Compute)];
    if (compute.in_use) compute.stream->synchronize();
  }
  for (const Device device : plan.faulting_devices) check_fault(plan, state_of(device).reported);
}

void RunContext::synchronize() {
  for (const DeviceState& state : devices_) {
    for (const DeviceStream& each : state.streams) {
      if (each.stream) each.stream->synchronize();
    }
  }
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)
