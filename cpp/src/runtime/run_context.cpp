#include "runtime/run_context.h"

#include <algorithm>
#include <chrono>

namespace hetu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(100);
constexpr size_t kMaxRecordedPlans = 64;

Tensor fault_tensor(Fault& fault) { return Tensor::wrap(&fault, {2}, DType::Int64); }

Tensor allocate(const Region& region) {
  try {
    return Tensor::empty(region.type.shape, region.type.dtype, region.device);
  } catch (const Error& error) {
    throw region.node != nullptr ? error.about(region.node->str()) : error;
  }
}

}  // namespace

std::vector<Result> RunContext::replay(const CachedPlan& cached, void (*poll)()) {
  std::vector<Result> results;
  try {
    bind_regions(cached);
    bind_lanes(cached.plan);
    // Nothing may fail once state is written, so the list is made first.
    results = collect(cached);
    run_steps(cached.plan, recordings_for(cached), poll);
  } catch (...) {
    synchronize();
    Fault none;
    for (const DeviceState& state : devices_) state.fault.copy_from(fault_tensor(none));
    results_.clear();
    throw;
  }
  results_.clear();
  return results;
}

RunContext::DeviceState& RunContext::state_of(Device device) {
  const auto found = std::ranges::find(devices_, device, &DeviceState::device);
  if (found != devices_.end()) return *found;
  Fault none;
  return devices_.emplace_back(DeviceState{.device = device, .fault = fault_tensor(none).copy_to(device)});
}

void RunContext::bind_regions(const CachedPlan& cached) {
  const Plan& plan = cached.plan;
  bases_.resize(plan.regions.size());
  results_.resize(plan.result_count);
  arguments_.resize(plan.max_arguments);
  for (size_t i = 0; i < plan.regions.size(); ++i) {
    const Region& region = plan.regions[i];
    const auto slot = static_cast<size_t>(region.slot);
    void* base = nullptr;
    switch (region.storage) {
      case Storage::Constant: base = region.constants.data(); break;
      case Storage::Feed: base = feeds.addresses[slot]; break;
      case Storage::State: base = cached.states[i].data(); break;
      case Storage::Result: base = (results_[slot] = allocate(region)).data(); break;
      case Storage::Arena: {
        Tensor& arena = state_of(region.device).arena;
        if (!arena.defined() || arena.shape()[0] < region.type.shape[0]) {
          recordings_.clear();
          arena = {};
          arena = allocate(region);
        }
        base = arena.data();
      }
    }
    bases_[i] = static_cast<char*>(base);
  }
}

void RunContext::bind_lanes(const Plan& plan) {
  streams_.clear();
  faults_.clear();
  events_.clear();
  for (const Lane& lane : plan.lanes) {
    DeviceState& state = state_of(lane.device);
    std::unique_ptr<Stream>& stream = state.streams[static_cast<size_t>(lane.role)];
    if (!stream && !lane.device.is_cpu()) stream = create_stream(lane.device);
    // They may share a feed or a variable through DLPack, and still be writing it.
    if (lane.role == LaneRole::Compute) driver_for(lane.device).await_other_libraries();
    streams_.push_back(stream.get());
    faults_.push_back(static_cast<Fault*>(state.fault.data()));
    state.events_in_use = 0;
  }
  for (const size_t lane : plan.event_lanes) {
    DeviceState& state = state_of(plan.lanes[lane].device);
    if (state.events_in_use == state.events.size()) state.events.push_back(create_event(state.device));
    events_.push_back(state.events[state.events_in_use++].get());
  }
}

RunContext::Recordings* RunContext::recordings_for(const CachedPlan& cached) {
  if (cached.plan.segments.empty()) return nullptr;
  const auto found = std::ranges::find(recordings_, cached.serial, &Recordings::plan_serial);
  if (found != recordings_.end()) recordings_.splice(recordings_.begin(), recordings_, found);
  else recordings_.push_front({cached.serial});
  if (recordings_.size() > kMaxRecordedPlans) recordings_.pop_back();
  return &recordings_.front();
}

void RunContext::run_steps(const Plan& plan, Recordings* recordings, void (*poll)()) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_poll = Clock::now() + kPollInterval;
  next_segment_ = 0;
  size_t position = 0;
  while (position < plan.first_commit) {
    position = advance(plan, recordings, position);
    if (faults_.front()->step != Fault::kNone) check_fault(plan, cpu());
    if (poll != nullptr && Clock::now() >= next_poll) {
      poll();
      next_poll = Clock::now() + kPollInterval;
    }
  }
  if (!plan.faulting_devices.empty()) synchronize();
  for (const Device device : plan.faulting_devices) check_fault(plan, device);
  while (position < plan.steps.size()) position = advance(plan, recordings, position);
  synchronize();
  if (recordings != nullptr) recordings->warm = true;
}

/// Queues one step, or the whole segment that starts with it, and returns the position after that.
size_t RunContext::advance(const Plan& plan, Recordings* recordings, size_t position) {
  Segment steps{position, position + 1};
  const Recording* recording = nullptr;
  const auto launch_all = [&] {
    for (size_t i = steps.begin; i < steps.end; ++i) launch(plan, i);
  };
  const size_t lane = plan.steps[position].lane;
  if (next_segment_ < plan.segments.size() && plan.segments[next_segment_].begin == position && recordings->warm) {
    steps = plan.segments[next_segment_];
    if (recordings->by_segment.size() == next_segment_) {
      recordings->by_segment.push_back(driver_for(plan.lanes[lane].device).record(*streams_[lane], launch_all));
    }
    recording = recordings->by_segment[next_segment_++].get();
  }
  for (size_t i = steps.begin; i < steps.end; ++i) await_inputs(plan, plan.steps[i]);
  recording != nullptr ? recording->replay(*streams_[lane]) : launch_all();
  for (size_t i = steps.begin; i < steps.end; ++i) {
    const int event = plan.steps[i].signal;
    if (event != Step::kNoEvent) streams_[lane]->record(*events_[static_cast<size_t>(event)]);
  }
  return steps.end;
}

void RunContext::await_inputs(const Plan& plan, const Step& step) {
  for (const int wait : step.waits) {
    Event& event = *events_[static_cast<size_t>(wait)];
    // An event means nothing to the streams of another device, so there the host waits.
    const bool same_device =
        plan.lanes[plan.event_lanes[static_cast<size_t>(wait)]].device == plan.lanes[step.lane].device;
    same_device ? streams_[step.lane]->wait(event) : event.synchronize();
  }
}

void RunContext::launch(const Plan& plan, size_t position) {
  const Step& step = plan.steps[position];
  Stream* stream = streams_[step.lane];
  const auto pointer = [&](const Address& address) -> void* { return bases_[address.region] + address.offset; };
  std::ranges::transform(step.arguments, arguments_.begin(), pointer);
  if (step.kernel) {
    step.kernel->launch({std::span(arguments_).first(step.arguments.size()), pointer(step.workspace),
                         faults_[step.lane], static_cast<int64_t>(position), stream});
  } else {
    stream->copy(arguments_[1], arguments_[0], step.bytes);
  }
}

void RunContext::check_fault(const Plan& plan, Device device) {
  Fault fault;
  fault_tensor(fault).copy_from(state_of(device).fault);
  if (fault.step == Fault::kNone) return;
  const Step& step = plan.steps[static_cast<size_t>(fault.step)];
  throw step.primitive->explain_fault(step.attributes, fault.id).about(step.node->str());
}

void RunContext::synchronize() {
  for (const DeviceState& state : devices_) {
    for (const std::unique_ptr<Stream>& stream : state.streams) {
      if (stream) stream->synchronize();
    }
  }
}

std::vector<Result> RunContext::collect(const CachedPlan& cached) {
  std::vector<Result> results(cached.forms.size());
  auto next = results_.begin();
  for (size_t i = 0; i < results.size(); ++i) {
    const FetchForm& form = cached.forms[i];
    if (form.kind == FetchForm::Kind::Dense) results[i].tensor = *next++;
    if (form.kind == FetchForm::Kind::Rows) {
      results[i].slices = {next[0], next[1], form.dense_shape};
      next += 2;
    }
  }
  return results;
}

}  // namespace hetu
