// A device's memory and queues. What computes on it is a Backend.
#pragma once

#include <chrono>

#include "core/memory_pool.h"
#include "hetu/core/stream.h"

namespace hetu {

/// Work that was queued once, and can be queued again with one call. It uses the same addresses each time.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay(Stream& stream) const = 0;
};

/// Tells when a device's streams reach points of their work, by the host's clock.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  /// `time` will be when `stream` has done the work that is queued now. It is valid after `read`.
  virtual void mark(Stream& stream, std::chrono::steady_clock::time_point& time) = 0;

  /// Call it once the streams are idle.
  virtual void read() = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;
  virtual MemoryPool& memory() = 0;

  /// The bytes of memory that it has in all.
  virtual size_t capacity() const = 0;

  virtual std::unique_ptr<Stream> create_stream() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;

  /// Copies between any two of host memory and this device, and waits for it.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// Records, and does not run, the kernels that `enqueue` launches on `stream`. Null if that cannot be done.
  virtual std::unique_ptr<Recording> record(Stream& /*stream*/, const std::function<void()>& /*enqueue*/) {
    return nullptr;
  }

  /// Null for the CPU, whose kernels run on the thread that reads the clock.
  virtual std::unique_ptr<Stopwatch> start_stopwatch() { return nullptr; }

  virtual void await_other_libraries() {}

  /// Holds the stream's later work back instead of the host.
  virtual void follow_other_libraries(Stream& /*stream*/) { await_other_libraries(); }
};

/// The driver of a device that `resolve_device` returned.
Driver& driver_for(Device device);

/// Makes `gpu(index)` usable, or absent again if `driver` is null. Call it before any other thread uses Hetu.
void register_gpu_driver(int index, Driver* driver);

/// Names the function that registers the GPUs when one is first asked for. It returns why there are none, or "".
void set_gpu_discovery(std::string (*discover)());

/// Why no GPU can be used; empty if one can.
std::string gpu_absence();

/// The indices of the usable GPUs.
std::vector<int> gpu_indices();

}  // namespace hetu
