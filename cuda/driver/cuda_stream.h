#pragma once

#include <map>
#include <mutex>
#include <typeindex>

#include "driver/status.h"
#include "hetu/core/stream.h"

namespace hetu::cuda {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int device, unsigned flags = cudaEventDisableTiming);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  bool reached() override;
  void synchronize() override;

  cudaEvent_t native() const { return event_; }

 private:
  int device_;
  cudaEvent_t event_ = nullptr;
};

/// Copies to and from ordinary host memory pass through a pinned buffer, which keeps them asynchronous.
class CudaStream final : public Stream {
 public:
  explicit CudaStream(int device);
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override;

  static CudaStream& of(Stream& stream) { return static_cast<CudaStream&>(stream); }

  void call(void (*function)(void*), void* context) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;
  std::unique_ptr<Event> create_event() override { return std::make_unique<CudaEvent>(device_); }

  cudaStream_t native() const { return stream_; }

  /// Holds later work back until the default stream has done what it has now.
  void follow_default_stream();

  /// Call it with the device current.
  bool is_idle();

  /// This stream's own `Companion`, such as a library's handle, made from the stream when it is first asked for.
  template <class Companion>
  Companion& companion() {
    std::shared_ptr<void>& held = companions_[typeid(Companion)];
    if (!held) held = std::make_shared<Companion>(*this);
    return *static_cast<Companion*>(held.get());
  }

 private:
  struct HostCopy;

  HostCopy& stage(size_t bytes);
  void queue_on_host(void (*function)(void*), void* context);
  void drain();

  int device_;
  cudaStream_t stream_ = nullptr;
  CudaEvent default_stream_end_;
  std::map<std::type_index, std::shared_ptr<void>> companions_;

  std::mutex mutex_;  // for the rest
  void* staging_ = nullptr;
  size_t staging_size_ = 0;
  size_t staging_used_ = 0;
  bool host_may_be_stale_ = false;  // queued work may yet write to the host memory that a later copy reads
};

}  // namespace hetu::cuda
