#pragma once

#include <deque>

#include "core/driver.h"
#include "runtime/fetch_list.h"
#include "runtime/job/communication_thread.h"
#include "runtime/job/journal.h"
#include "runtime/recorder.h"

namespace hetu {

/// The results of a run, from the tensors of its slots.
std::vector<Result> collect_results(const std::vector<FetchForm>& forms, std::span<const Tensor> slots);

/// What one caller needs to replay plans: arenas, streams and events, which all its plans share. They grow to the
/// largest need, after which a run allocates only its results.
class RunContext {
 public:
  std::vector<Result> replay(const CachedPlan& cached, DerivedValues& derived, void (*poll)(),
                             std::span<const Tensor> destinations = {});

  BoundFeeds feeds;

 private:
  struct DeviceState {
    Device device;
    Tensor arena;
    Tensor fault;
    std::array<std::unique_ptr<Stream>, 4> streams;  // by role
    std::vector<std::unique_ptr<Event>> events;
    size_t events_in_use = 0;
    std::unique_ptr<Stopwatch> stopwatch;  // of a run that is profiled
  };

  /// What a plan with segments leaves for its next run. The first warms its kernels up, and the second records them.
  struct Kept {
    uint64_t plan_serial = 0;
    bool warm = false;
    std::vector<std::unique_ptr<Recording>> recordings;  // by segment
    std::vector<char*> derived;                          // the addresses that those have
  };

  /// What a run shares with the bodies of its loops.
  struct Run {
    DerivedValues& derived;
    void (*poll)();
    std::span<const Tensor> destinations;
    Clock::time_point next_poll;
    std::shared_ptr<Profile::Recorder> recorder;
    bool communicates = false;
  };

  static constexpr size_t kMaxRecordedPlans = 64;
  static constexpr size_t kNoLane = ~size_t{0};

  std::vector<Result> attempt(const CachedPlan& cached, Run& run);
  DeviceState& state_of(Device device);
  void bind(const Plan& plan, Run& run);
  void bind_regions(const Plan& plan);
  void bind_lanes(const Plan& plan);
  void grow_arena(const Plan& plan, const Region& region);
  void separate_feeds(const Plan& plan);
  void derive(const Plan& plan);
  void bind_recordings(const Plan& plan);
  void run_steps(const Plan& plan);
  size_t advance(const Plan& plan, size_t position);
  void await_inputs(const Plan& plan, const Step& step);
  size_t communicate(const Plan& plan, size_t first);
  void run_communication(size_t position);
  void await_communication();
  bool is_skipped(const Step& step) const;
  void launch(const Plan& plan, size_t position, std::vector<void*>& arguments);
  void act(const Plan& plan, size_t position, std::span<void* const> arguments);
  void run_loop(const Step& step, std::span<void* const> arguments);
  void note_time(size_t lane, Clock::time_point& time);
  void report_times(const Plan& plan);
  void poll_if_due();
  void await_faults(const Plan& plan);
  void check_fault(const Plan& plan, Device device);
  void synchronize();
  void abandon();

  std::deque<DeviceState> devices_;
  RecentlyUsed<Kept> kept_by_plan_{kMaxRecordedPlans};
  Prologue::Scratch derived_scratch_;
  std::unique_ptr<RunContext> loop_context_;

  // Of the run in progress.
  Run* run_ = nullptr;
  Kept* kept_ = nullptr;
  std::vector<bool> open_guards_;
  std::vector<Interval> intervals_;
  size_t next_segment_ = 0;
  std::vector<char*> bases_;
  std::vector<void*> arguments_;
  std::vector<Stream*> streams_;
  std::vector<Fault*> faults_;
  std::vector<Event*> events_;
  std::vector<Tensor> results_;
  std::vector<Tensor> feed_copies_;
  Journal journal_;

  // Likewise, for the steps that talk to other processes.
  const Plan* plan_ = nullptr;
  size_t communication_lane_ = kNoLane;
  std::vector<size_t> tickets_;  // for each event of that lane, the count of its steps to await
  std::vector<void*> communication_arguments_;
  CommunicationThread communication_thread_{[this](size_t position) { run_communication(position); },
                                            [this] { poll_if_due(); }};
};

}  // namespace hetu
