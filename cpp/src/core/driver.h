// A device's memory and queues. What computes on it is a Backend.
#pragma once

#include "core/memory_pool.h"
#include "hetu/core/stream.h"

namespace hetu {

class Driver {
 public:
  virtual ~Driver() = default;
  virtual MemoryPool& memory() = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;

  /// Copies between any two of host memory and this device, and waits for it.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
};

/// The driver of a device that `resolve_device` returned.
Driver& driver_for(Device device);

/// Makes `gpu(index)` usable, or absent again if `driver` is null. Call it before any other thread uses Hetu.
void register_gpu_driver(int index, Driver* driver);

}  // namespace hetu
