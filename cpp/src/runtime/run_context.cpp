#include "runtime/run_context.h"

#include <algorithm>
#include <utility>

#include "backend/gate.h"
#include "compile/communication_passes.h"
#include "core/first_touch.h"
#include "core/memory_pool.h"
#include "primitives/distributed/communication.h"
#include "primitives/integer_math.h"
#include "runtime/destinations.h"
#include "runtime/servers/server_steps.h"
#include "runtime/tables/table_steps.h"

// NOLINTBEGIN(misc-no-recursion): a loop's body runs in a context of its own, as deep as loops nest
namespace hetu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(100);

constexpr size_t kLargeArena = size_t{4} << 20;

bool is_watched(const Plan& plan) { return plan.watches != nullptr && plan.watches->any(); }

Tensor allocate(const Region& region, bool resident = false) {
  try {
    if (resident) return resident_tensor(region.type, region.device);
    return Tensor::empty(region.type.shape, region.type.dtype, region.device);
  } catch (const Error& error) {
    throw region.node != nullptr ? error.about(region.node->str()) : error;
  }
}

}  // namespace

std::vector<Result> RunContext::replay(const CachedPlan& cached, DerivedValues& derived, void (*poll)(),
                                       std::span<const Tensor> destinations, LoaderFeeds* loaders) {
  loaders_ = loaders != nullptr && !loaders->empty() ? loaders : nullptr;
  if (!suit_results(destinations, cached, feeds)) destinations = {};
  // An interruption would leave them half written.
  Run run{derived, destinations.empty() ? poll : nullptr, destinations, Clock::now() + kPollInterval,
          Profile::Recorder::active()};
  std::shared_ptr<const CachedPlan> replanned;
  const CachedPlan* current = &cached;
  journal_.clear();
  try {
    TableSteps::Transaction tables(cached.tables.get());
    for (;;) {
      try {
        std::vector<Result> results = attempt(*current, run);
        tables.commit();
        return results;
      } catch (const LearnedType& learned) {
        abandon();
        journal_.rewind();
        require(!cached.tables, ErrorKind::Value, "a run with a dynamic table cannot learn a shape from other ranks");
        replanned = current->replan(learned);
        current = replanned.get();
      }
    }
  } catch (const Error& error) {
    // The others may be past what this rank has done, or wait for what it has not.
    if (run.communicates) fail_job(error.what());
    abandon();
    throw;
  } catch (...) {
    if (run.communicates) fail_job("its run was interrupted, or a function that the run called failed");
    abandon();
    throw;
  }
}

std::vector<Result> RunContext::attempt(const CachedPlan& cached, Run& run) {
  bind(cached.plan, run);
  // Nothing may fail once state is written, so the list is made first.
  std::vector<Result> results = collect_results(cached.forms, results_);
  run_steps(cached.plan);
  if (cached.plan.prologue) cached.plan.prologue->renew();
  results_.clear();
  feed_copies_.clear();
  if (cached.servers) cached.servers->push(results);
  return results;
}

void RunContext::abandon() {
  if (loop_context_) loop_context_->abandon();
  stop_communication();
  synchronize();
  Fault none;
  for (DeviceState& state : devices_) {
    state.stopwatch.reset();
    state.fault.copy_from(fault_tensor(none));
  }
  results_.clear();
}

RunContext::DeviceState& RunContext::state_of(Device device) {
  const auto found = std::ranges::find(devices_, device, &DeviceState::device);
  if (found != devices_.end()) return *found;
  Fault none;
  return devices_.emplace_back(DeviceState{.device = device, .fault = fault_tensor(none).copy_to(device)});
}

void RunContext::bind(const Plan& plan, Run& run) {
  run_ = &run;
  plan_ = &plan;
  is_gated_ = false;
  open_guards_.assign(static_cast<size_t>(plan.guard_count), false);
  intervals_.assign(run.recorder ? plan.steps.size() : 0, {});
  bind_regions(plan);
  bind_lanes(plan);
  separate_feeds(plan);
  derive(plan);
  bind_recordings(plan);
}

void RunContext::grow_arena(const Plan& plan, const Region& region) {
  for (Kept& kept : kept_by_plan_.items) kept.drop_recordings();
  Tensor& arena = state_of(region.device).arena;
  const bool was_large = arena.defined() && arena.bytes() >= kLargeArena;
  arena = {};
  // Nothing is likely to ask for that size again, and over growing shapes the pool would fill with such arenas.
  if (was_large && region.device.is_cpu()) host_memory().release_cache();
  arena = allocate(region, /*resident=*/plan.guard_count == 0);  // A branch may never need its part.
}

void RunContext::bind_regions(const Plan& plan) {
  bases_.resize(plan.regions.size());
  results_.resize(plan.result_count);
  arguments_.resize(plan.max_arguments);
  for (size_t i = 0; i < plan.regions.size(); ++i) {
    const Region& region = plan.regions[i];
    const auto slot = static_cast<size_t>(region.slot);
    void* base = nullptr;
    switch (region.storage) {
      case Storage::Constant:
      case Storage::State: base = region.address != nullptr ? *region.address : region.tensor.data(); break;
      case Storage::Feed: base = feeds.addresses[slot]; break;
      case Storage::Derived: break;
      case Storage::Result:
        results_[slot] = run_->destinations.empty() ? allocate(region) : run_->destinations[slot];
        base = results_[slot].data();
        break;
      case Storage::Arena: {
        const Tensor& arena = state_of(region.device).arena;
        if (!arena.defined() || arena.shape()[0] < region.type.shape[0]) grow_arena(plan, region);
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
  communication_lane_ = kNoLane;
  if (const auto found = std::ranges::find(plan.lanes, kCommunicationLane); found != plan.lanes.end()) {
    communication_lane_ = static_cast<size_t>(found - plan.lanes.begin());
    run_->communicates = true;
    tickets_.resize(plan.event_lanes.size());
    communication_arguments_.resize(plan.max_arguments);
    for (const Device device : plan.faulting_devices) {
      Tensor& copies = state_of(device).faults_at_events;
      if (!copies.defined() || copies.shape()[0] < std::ssize(tickets_))
        copies = Tensor::empty({std::ssize(tickets_), 2}, DType::Int64, device);
    }
  }
  for (DeviceState& state : devices_) {
    for (DeviceStream& each : state.streams) each.in_use = false;
  }
  for (const Lane& lane : plan.lanes) {
    DeviceState& state = state_of(lane.device);
    Stream* stream = nullptr;
    if (!lane.device.is_cpu()) {
      Driver& driver = driver_for(lane.device);
      const bool is_first = std::ranges::none_of(state.streams, &DeviceStream::in_use);
      stream = &stream_of(state, lane.role);
      // They may share a feed or a variable through DLPack, and still be writing it. The host's lane may read one too.
      if (communication_lane_ == kNoLane) driver.follow_other_libraries(*stream);
      else if (is_first) driver.await_other_libraries();
      if (run_->recorder && !state.stopwatch) state.stopwatch = driver.start_stopwatch();
    }
    streams_.push_back(stream);
    faults_.push_back(static_cast<Fault*>(state.fault.data()));
    state.events_in_use = 0;
  }
  for (const size_t lane : plan.event_lanes) {
    DeviceState& state = state_of(plan.lanes[lane].device);
    if (state.events_in_use == state.events.size()) state.events.push_back(create_event(state.device));
    events_.push_back(state.events[state.events_in_use++].get());
  }
}

/// Copies the feeds that the commit reads, and that are views of a state which it writes.
void RunContext::separate_feeds(const Plan& plan) {
  feed_copies_.clear();
  if (plan.written.empty()) return;
  const auto start = [&](size_t region) { return reinterpret_cast<uintptr_t>(bases_[region]); };
  const auto starts_within = [&](size_t a, size_t b) { return start(a) - start(b) < plan.regions[b].type.bytes(); };
  for (size_t feed = 0; feed < plan.regions.size(); ++feed) {
    const Region& fed = plan.regions[feed];
    if (fed.storage != Storage::Feed || !fed.in_commit) continue;
    for (size_t state = 0; state < plan.regions.size(); ++state) {
      const Region& written = plan.regions[state];
      if (written.storage != Storage::State || !written.in_commit || written.address != nullptr) continue;
      if (!starts_within(feed, state) && !starts_within(state, feed)) continue;
      feed_copies_.push_back(
          Tensor::wrap(bases_[feed], fed.type.shape, fed.type.dtype, fed.device).copy_to(fed.device));
      bases_[feed] = static_cast<char*>(feed_copies_.back().data());
      break;
    }
  }
}

// It does not poll, since a signal's handler might start another run while this one holds the others up.
void RunContext::derive(const Plan& plan) {
  if (!plan.prologue) return;
  plan.prologue->provide(bases_, derived_scratch_, [&] {
    for (size_t step = 0; step < plan.first_step; ++step) {
      if (derived_scratch_.needed[step]) launch(plan, step, arguments_);
    }
    synchronize();
  });
}

void RunContext::run_steps(const Plan& plan) {
  const bool waits = kept_ == nullptr || kept_->order.waits_before_commit;
  const size_t point_of_no_return = kept_ != nullptr ? kept_->order.point_of_no_return : plan.first_commit;
  if (kept_ != nullptr && kept_->order.collectives > 0) run_->communicates = true;
  is_gated_ = !waits && !plan.faulting_devices.empty();
  next_segment_ = 0;
  met_.reset();
  uploaded_batches_.clear();
  size_t position = plan.first_step;
  while (position < point_of_no_return) {
    position = advance(plan, position);
    if (faults_.front()->step != Fault::kNone) check_fault(plan, *faults_.front());
    poll_if_due();
  }
  if (waits) {
    await_communication();
    await_faults(plan);
  }
  if (!plan.written.empty()) run_->derived.note_writes(plan.written);
  if (is_watched(plan)) {
    for (const StateKey key : plan.written_whole) plan.watches->note_all(key);
  }
  while (position < plan.steps.size()) position = advance(plan, position);
  upload_next_batches();
  try {
    await_devices(plan);
  } catch (const Error&) {
    if (!outlasts_failure(plan)) throw;
  }
  if (run_->recorder) report_times(plan);
}

void RunContext::poll_if_due() {
  if (run_->poll == nullptr || Clock::now() < run_->next_poll) return;
  run_->poll();
  run_->next_poll = Clock::now() + kPollInterval;
}

/// Queues one step, or the whole segment that starts with it, and returns the position after that.
size_t RunContext::advance(const Plan& plan, size_t position) {
  const Step& step = plan.steps[position];
  if (step.lane == communication_lane_) return communicate(plan, position);
  if (kept_ != nullptr) {
    const std::optional<Segment>& whole = kept_->order.with_collectives;
    if (whole && whole->begin == position && replay_with_collectives(plan)) return whole->end;
    if (next_segment_ < plan.segments.size() && plan.segments[next_segment_].begin == position)
      return run_segment(plan);
  }
  await_inputs(plan, step);
  if (!is_skipped(step)) {
    if (kept_ != nullptr && is_device_collective(plan, step)) {
      queue_collective(plan, position);
      return position + 1;
    }
    launch(plan, position, arguments_);
  }
  if (step.signal != Step::kNoEvent) signal(step, *streams_[step.lane]);
  return position + 1;
}

void RunContext::signal(const Step& step, Stream& stream) {
  if (step.signal == Step::kNoEvent) return;
  const Lane& lane = plan_->lanes[step.lane];
  if (communication_lane_ != kNoLane && lane.role == LaneRole::Compute &&
      std::ranges::count(plan_->faulting_devices, lane.device) > 0) {
    const DeviceState& state = state_of(lane.device);
    stream.copy(state.faults_at_events.rows(step.signal, 1).data(), state.fault.data(), sizeof(Fault));
  }
  stream.record(*events_[static_cast<size_t>(step.signal)]);
}

void RunContext::await_inputs(const Plan& plan, const Step& step) {
  for (const int wait : step.waits) {
    if (plan.event_lanes[static_cast<size_t>(wait)] == communication_lane_) {
      communication_thread_.await(tickets_[static_cast<size_t>(wait)]);
      continue;
    }
    Event& event = *events_[static_cast<size_t>(wait)];
    // An event means nothing to the streams of another device, so there the host waits.
    const bool same_device =
        plan.lanes[plan.event_lanes[static_cast<size_t>(wait)]].device == plan.lanes[step.lane].device;
    if (!same_device && in_flight_ != nullptr) await_communication();  // which can be interrupted
    same_device ? streams_[step.lane]->wait(event) : event.synchronize();
  }
}

bool RunContext::is_skipped(const Step& step) const {
  return step.guard != Guards::kNone && !open_guards_[static_cast<size_t>(step.guard)];
}

void RunContext::launch(const Plan& plan, size_t position, std::vector<void*>& arguments) {
  const Step& step = plan.steps[position];
  std::ranges::transform(step.arguments, arguments.begin(),
                         [&](const Address& address) -> void* { return bases_[address.region] + address.offset; });
  const std::span<void* const> used = std::span(arguments).first(step.arguments.size());
  if (step.journaled.empty()) {
    act(plan, position, used);
    return;
  }
  if (journal_.recall(plan, step, used)) return;
  // A check of a learned type has done its work even if it throws.
  const bool has_result = step.journaled[0].bytes() > 0 || step.journaled.size() > 1;
  if (!has_result) journal_.record(plan, step, used);
  act(plan, position, used);
  if (has_result) journal_.record(plan, step, used);
}

void RunContext::act(const Plan& plan, size_t position, std::span<void* const> arguments) {
  const Step& step = plan.steps[position];
  Stream* stream = streams_[step.lane];
  // A loop's time is that of its body's steps.
  const bool timed = run_->recorder && step.action != Step::Action::Loop;
  if (timed) note_time(step.lane, intervals_[position].begin);
  switch (step.action) {
    case Step::Action::Launch: {
      for (size_t i = 0; i < step.row_writes.size() && is_watched(plan); ++i) {
        const auto& [key, argument, ids] = step.row_writes[i];
        plan.watches->note_rows(key, {static_cast<const int64_t*>(arguments[argument]), ids});
      }
      const bool is_gated = is_gated_ && position >= plan.first_commit && obeys_gate(*step.primitive);
      step.kernel->launch({arguments, bases_[step.workspace.region] + step.workspace.offset, faults_[step.lane],
                           is_gated ? kGatedStep : static_cast<int64_t>(position), stream});
      break;
    }
    case Step::Action::Transfer:
      stream->copy(arguments[1], source_of_transfer(plan, step, arguments[0]), step.output.bytes());
      break;
    case Step::Action::Decide:
      // A device that met a bad id has computed on, so the decision may be nonsense, and a loop endless.
      await_faults(plan);
      open_guards_[static_cast<size_t>(step.opens) + (*static_cast<const bool*>(arguments[0]) ? 0 : 1)] = true;
      break;
    case Step::Action::Loop:
      // The body may communicate too, and has a lane of its own for that.
      await_communication();
      await_faults(plan);
      run_loop(step, arguments);
      break;
  }
  if (timed) note_time(step.lane, intervals_[position].end);
}

void RunContext::note_time(size_t lane, Clock::time_point& time) {
  if (streams_[lane] == nullptr) time = Clock::now();
  else state_of(plan_->lanes[lane].device).stopwatch->mark(*streams_[lane], time);
}

void RunContext::report_times(const Plan& plan) {
  for (DeviceState& state : devices_) {
    if (state.stopwatch) std::exchange(state.stopwatch, nullptr)->read();
  }
  run_->recorder->add(plan, intervals_);
}

void RunContext::await_faults(const Plan& plan) {
  if (!plan.faulting_devices.empty()) await_devices(plan);
}

void RunContext::check_fault(const Plan& plan, const Fault& fault) {
  if (fault.step == Fault::kNone) return;
  const Step& whole = plan.steps[static_cast<uint32_t>(fault.step)];
  const Step& step =
      whole.members.empty() ? whole : whole.members[static_cast<size_t>(fault.step >> Fault::kMemberShift)];
  if (step.primitive->communicates) blame_member(step);
  const NodeData* node = step.node;
  if (step.program)
    node = step.program->operations.at(static_cast<size_t>(fault.id / integer_math::kFaultCodes)).checked_for;
  const Error error = step.primitive->explain_fault(step.attributes, fault.id).about(node->str());
  if (error.kind() == ErrorKind::Index) throw BadIdError(error, *node, fault.id);
  throw Error(error);
}

std::vector<Result> collect_results(const std::vector<FetchForm>& forms, std::span<const Tensor> slots) {
  std::vector<Result> results(forms.size());
  auto next = slots.begin();
  for (size_t i = 0; i < results.size(); ++i) {
    const FetchForm& form = forms[i];
    if (form.kind == FetchForm::Kind::Dense) results[i].tensor = *next++;
    if (form.kind == FetchForm::Kind::Rows) {
      results[i].slices = {next[0], next[1], form.dense_shape};
      next += 2;
    }
  }
  return results;
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)
