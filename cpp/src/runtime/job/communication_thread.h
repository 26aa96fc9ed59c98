#pragma once

#include <array>
#include <exception>
#include <functional>

#include "backend/waiting.h"
#include "hetu/core/stream.h"

namespace hetu {

/// The thread of a communication lane, which runs its steps in order. Unlike a stream's, they may block for long and
/// may throw: those after a failed one are dropped, and whoever waits gets the error.
class CommunicationThread {
 public:
  /// `work` runs a step, given its position. `poll` is called by a thread that waits, and may throw.
  CommunicationThread(std::function<void(size_t)> work, std::function<void()> poll)
      : work_(std::move(work)), poll_(std::move(poll)) {}

  void post(size_t position);

  /// How many steps have been posted, which is what `await` takes.
  size_t posted() const { return posted_; }
  void await(size_t count);

  /// Stops the step in progress, drops the others, and forgets any error.
  void abandon();

 private:
  // Fewer than a stream holds, so that posting never waits without polling.
  static constexpr size_t kMaxAhead = 100;

  void serve_next();

  std::function<void(size_t)> work_;
  std::function<void()> poll_;
  size_t posted_ = 0;
  std::array<size_t, kMaxAhead> positions_{};  // a ring
  Demand demand_;                              // its mutex guards the next two
  size_t finished_ = 0;
  std::exception_ptr error_;
  std::condition_variable progress_;
  std::unique_ptr<Stream> thread_;  // last, so that it ends first
};

}  // namespace hetu
