#pragma once

#include <deque>

#include "backend/collective_kernels.h"
#include "compile/run_order.h"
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
  /// With `loaders`, whose batches the run consumes, it uploads their next ones meanwhile.
  std::vector<Result> replay(const CachedPlan& cached, DerivedValues& derived, void (*poll)(),
                             std::span<const Tensor> destinations = {}, LoaderFeeds* loaders = nullptr);

  BoundFeeds feeds;

 private:
  struct DeviceStream {
    std::unique_ptr<Event> end;
    std::unique_ptr<Stream> stream;
    bool in_use = false;  // by this run
  };

  struct DeviceState {
    Device device;
    Tensor arena;
    Tensor fault;
    Tensor faults_at_events;              // its copies, which the host's lane can read while the device goes on
    Fault reported;                       // its copy on the host
    std::array<DeviceStream, 4> streams;  // by role
    std::vector<std::unique_ptr<Event>> events;
    size_t events_in_use = 0;
    std::unique_ptr<Stopwatch> stopwatch;  // of a run that is profiled
  };

  /// A segment's first run warms its kernels up, and its second records them.
  struct Recorded {
    bool warm = false;
    std::optional<std::unique_ptr<Recording>> recording;  // null if that has failed
  };

  /// What a plan that uses a GPU leaves for its next run.
  struct Kept {
    explicit Kept(const Plan& plan);
    void drop_recordings();

    uint64_t plan_serial;
    RunOrder order;
    std::vector<Recorded> segments;
    std::unique_ptr<Recording> whole;  // of the order's segment with collectives
    SharedStep shared;
    std::vector<char*> derived;  // the addresses that the recordings have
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

  static Tensor fault_tensor(Fault& fault) { return Tensor::wrap(&fault, {2}, DType::Int64); }

  std::vector<Result> attempt(const CachedPlan& cached, Run& run);
  DeviceState& state_of(Device device);
  void bind(const Plan& plan, Run& run);
  void bind_regions(const Plan& plan);
  void bind_lanes(const Plan& plan);
  void grow_arena(const Plan& plan, const Region& region);
  void separate_feeds(const Plan& plan);
  void derive(const Plan& plan);
  void run_steps(const Plan& plan);
  size_t advance(const Plan& plan, size_t position);
  void await_inputs(const Plan& plan, const Step& step);
  void signal(const Step& step, Stream& stream);
  bool is_skipped(const Step& step) const;
  void launch(const Plan& plan, size_t position, std::vector<void*>& arguments);
  void act(const Plan& plan, size_t position, std::span<void* const> arguments);
  void run_loop(const Step& step, std::span<void* const> arguments);
  void note_time(size_t lane, Clock::time_point& time);
  void report_times(const Plan& plan);
  void poll_if_due();
  void await_faults(const Plan& plan);
  static void check_fault(const Plan& plan, const Fault& fault);
  void abandon();

  // In run_streams.cpp.
  void bind_recordings(const Plan& plan);
  size_t run_segment(const Plan& plan);
  const void* source_of_transfer(const Plan& plan, const Step& step, const void* from);
  void upload_next_batches();
  static Stream& stream_of(DeviceState& state, LaneRole role);
  static void follow(DeviceState& state, LaneRole leader, LaneRole follower);
  void await_devices(const Plan& plan);
  void synchronize();

  // In job/run_communication.cpp.
  size_t communicate(const Plan& plan, size_t first);
  void run_communication(size_t position);
  void await_communication();
  void queue_collective(const Plan& plan, size_t position);
  bool replay_with_collectives(const Plan& plan);
  void queue_on_two_streams(const Plan& plan, Segment steps);
  bool outlasts_failure(const Plan& plan);
  void stop_communication();
  static void blame_member(const Step& step);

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
  bool is_gated_ = false;
  LoaderFeeds* loaders_ = nullptr;
  std::vector<std::pair<const NodeData*, Device>> uploaded_batches_;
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
  const DeviceCollective* in_flight_ = nullptr;  // one of those that are queued, and not known to have ended
  std::optional<Route> met_;                     // for the next collective, if its members have met already
  CommunicationThread communication_thread_{[this](size_t position) { run_communication(position); },
                                            [this] { poll_if_due(); }};
};

}  // namespace hetu
