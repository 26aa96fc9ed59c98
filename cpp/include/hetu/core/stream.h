#pragma once

#include <memory>

#include "hetu/core/device.h"

namespace hetu {

/// Marks a point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() = 0;
  virtual void synchronize() = 0;
};

/// A queue whose work runs in order, apart from the caller. Destroying it waits for that work.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Queues `function(context)`, which runs on the host and must not throw.
  virtual void call(void (*function)(void*), void* context) = 0;

  /// Queues a copy between any two of host memory and this stream's device, or to that from another of its kind.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  virtual void record(Event& event) = 0;

  /// Holds later work back until the point that `event` marks now is reached.
  virtual void wait(Event& event) = 0;

  virtual void synchronize() = 0;

  /// An event that this stream can record; by default, one of the CPU's.
  virtual std::unique_ptr<Event> create_event();
};

std::unique_ptr<Stream> create_stream(Device device);

/// An event for the streams of `device`.
std::unique_ptr<Event> create_event(Device device);

/// Waits for the work on the device's default stream, after which DLPack's producers have written their tensors.
void await_other_libraries(Device device);

}  // namespace hetu
