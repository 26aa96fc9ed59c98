// Streams lag as far as CUDA allows: work runs only when the host waits for it. Whatever is still queued is therefore
// work that the host cannot know to be done, and two such pieces that share memory need an event between them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "memory.h"

namespace emulator {

struct Work {
  std::vector<Access> accesses;
  std::function<bool()> attempt;  ///< False while it waits for another process.
  bool reaches_all = false;       ///< A kernel whose operands nobody has declared.
  const char* call = Call::current();
};

class Stream;

/// The first `count` pieces of a stream's work.
struct Point {
  Stream* stream = nullptr;
  uint64_t count = 0;
};

/// For each stream, how much of its work comes before.
using Ancestry = std::map<const Stream*, uint64_t>;

/// A stream joins one by waiting for an event of it. Its nodes are in the order of their calls, which is how they
/// replay.
struct Capture {
  /// Whether the node at `position` comes before the later work of `stream`.
  bool precedes(size_t position, const Stream* stream);

  std::vector<Work> nodes;
  std::vector<const Stream*> owners;          ///< Of the nodes.
  std::map<const Stream*, Ancestry> members;  ///< Their counts are positions among all nodes.
  const Stream* origin = nullptr;
  const HostThread* thread = &this_thread();
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  bool invalidated = false;
};

/// One is never deleted, so that events may name it and a stale handle is noticed.
class Stream {
 public:
  /// Also takes the handles of the default streams.
  static Stream& of(cudaStream_t handle);
  static cudaStream_t create();

  /// Those with work, or with a capture.
  static std::vector<Stream*> active();

  cudaError_t enqueue(Work work);
  void wait_for(Point point, const Ancestry& ancestry);
  Point end() { return {this, done_ + queue_.size()}; }
  const Ancestry& ancestry() const { return ancestry_; }

  /// Runs what `point` needs. False if that waits for another process.
  static bool advance(Point point);
  static void finish(Point point, Call& call);

  /// Says "not yet" the first time that it is asked about unfinished work.
  static bool query(Point point);

  /// The call that queued work which uses this memory, if there is any.
  const char* user_of(const Access& access) const;

  void begin_capture(cudaStreamCaptureMode mode);
  void join_capture(std::shared_ptr<Capture> joined, const Ancestry& ancestry);
  std::shared_ptr<Capture> end_capture();

  const int device = this_thread().device;
  bool destroyed = false;
  std::shared_ptr<Capture> capture;

 private:
  struct Item {
    Work work;
    Point awaited;
  };

  void expect_no_race(const Work& work) const;
  void push(Item item);

  std::deque<Item> queue_;
  uint64_t done_ = 0;
  uint64_t asked_ = 0;
  Ancestry ancestry_;
};

/// For a call that may not be made during a capture: it fails, and invalidates the captures that forbid it.
cudaError_t unsafe_during_capture();

/// Queues a library's computation, on a stream of the current device.
cudaError_t enqueue(cudaStream_t stream, std::vector<Access> accesses, std::function<void()> compute);

/// Queues a kernel that may touch the declared operands, or else all of its device's memory.
cudaError_t enqueue_kernel(cudaStream_t stream, std::function<void()> run);

/// While it lives, the work that this thread queues may touch only these operands.
class DeclaredOperands {
 public:
  explicit DeclaredOperands(const std::vector<Access>& operands);
  DeclaredOperands(const DeclaredOperands&) = delete;
  DeclaredOperands& operator=(const DeclaredOperands&) = delete;
  ~DeclaredOperands();
};

}  // namespace emulator
