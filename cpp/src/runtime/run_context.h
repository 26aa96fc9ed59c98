#pragma once

#include <deque>

#include "core/driver.h"
#include "runtime/fetch_list.h"

namespace hetu {

/// What one caller needs to replay plans: arenas, streams and events, which all its plans share. They grow to the
/// largest need, after which a run allocates only its results.
class RunContext {
 public:
  std::vector<Result> replay(const CachedPlan& cached, void (*poll)());

  BoundFeeds feeds;

 private:
  struct DeviceState {
    Device device;
    Tensor arena;
    Tensor fault;
    std::array<std::unique_ptr<Stream>, 3> streams;  // by role
    std::vector<std::unique_ptr<Event>> events;
    size_t events_in_use = 0;
  };

  /// A plan's first run warms its kernels up, and its second records them.
  struct Recordings {
    uint64_t plan_serial = 0;
    bool warm = false;
    std::vector<std::unique_ptr<Recording>> by_segment;
  };

  DeviceState& state_of(Device device);
  void bind_regions(const CachedPlan& cached);
  void bind_lanes(const Plan& plan);
  Recordings* recordings_for(const CachedPlan& cached);
  void run_steps(const Plan& plan, Recordings* recordings, void (*poll)());
  size_t advance(const Plan& plan, Recordings* recordings, size_t position);
  void await_inputs(const Plan& plan, const Step& step);
  void launch(const Plan& plan, size_t position);
  void check_fault(const Plan& plan, Device device);
  void synchronize();
  std::vector<Result> collect(const CachedPlan& cached);

  std::deque<DeviceState> devices_;
  std::list<Recordings> recordings_;  // the most recently used first
  size_t next_segment_ = 0;
  std::vector<char*> bases_;
  std::vector<void*> arguments_;
  std::vector<Stream*> streams_;
  std::vector<Fault*> faults_;
  std::vector<Event*> events_;
  std::vector<Tensor> results_;
};

}  // namespace hetu
