// How a thread waits for another process, which it can only ask again and again.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace hetu {

/// What a thread that communicates in the background is told by the thread that it works for.
struct Demand {
  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<bool> urgent{false};  ///< That thread has nothing to do but wait, so its core is free.
  std::atomic<bool> cancelled{false};
};

/// Makes this thread's waits follow `demand`.
void work_on_demand(Demand* demand);

/// One wait. It asks eagerly at first and then ever more rarely, so it is quick to notice a peer that is about to
/// arrive, and leaves the core to others if none is.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  /// `bytes` are on their way, which may move only while they are asked about.
  explicit Backoff(size_t bytes = 0);

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  /// Throws if the wait is cancelled or interrupted.
  void pause();

 private:
  Clock::time_point start_ = Clock::now();
  Clock::time_point eager_since_ = start_;
  Clock::time_point polled_ = start_;
  Clock::time_point resumed_ = start_;
  Clock::time_point moving_until_;
  Clock::duration eagerness_;
  bool is_bulky_;
};

}  // namespace hetu
