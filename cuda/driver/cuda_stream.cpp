#include "driver/cuda_stream.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/memory_pool.h"

namespace hetu::cuda {
namespace {

// A long copy goes in pieces, so that one crosses the bus while the next is staged.
constexpr size_t kPiece = size_t{2} << 20;
constexpr size_t kLeastStaging = size_t{64} << 10;
constexpr size_t kMostStaging = size_t{256} << 20;

bool is_pageable(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "look up an address");
  return attributes.type == cudaMemoryTypeUnregistered;
}

cudaEvent_t native_event(Event& event) {
  const auto* ours = dynamic_cast<CudaEvent*>(&event);
  require(ours != nullptr, ErrorKind::Value, "the event belongs to another kind of device than the stream");
  return ours->native();
}

}  // namespace

CudaEvent::CudaEvent(int device, unsigned flags) : device_(device) {
  const OnDevice on(device);
  check(cudaEventCreateWithFlags(&event_, flags), "create an event");
}

CudaEvent::~CudaEvent() {
  release_on(device_, [&] { ignore(cudaEventDestroy(event_)); });
}

bool CudaEvent::reached() {
  const OnDevice on(device_);
  const cudaError_t status = cudaEventQuery(event_);
  if (status == cudaErrorNotReady) ignore(status);
  else check(status, "query an event");
  return status == cudaSuccess;
}

void CudaEvent::synchronize() {
  const OnDevice on(device_);
  check(cudaEventSynchronize(event_), "wait for an event");
}

/// Lies in the staging buffer, before the bytes that it is about.
struct CudaStream::HostCopy {
  void* to;
  const void* from;
  size_t bytes;

  void* staged() { return reinterpret_cast<char*>(this) + kDeviceAlignment; }

  static void run(void* self) {
    const auto* copy = static_cast<const HostCopy*>(self);
    std::memcpy(copy->to, copy->from, copy->bytes);
  }
};

CudaStream::CudaStream(int device) : device_(device), default_stream_end_(device) {
  const OnDevice on(device);
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
}

CudaStream::~CudaStream() {
  release_on(device_, [&] {
    ignore(cudaStreamSynchronize(stream_));
    companions_.clear();
    ignore(cudaFreeHost(staging_));
    ignore(cudaStreamDestroy(stream_));
  });
}

void CudaStream::call(void (*function)(void*), void* context) {
  const std::scoped_lock lock(mutex_);
  const OnDevice on(device_);
  queue_on_host(function, context);
  host_may_be_stale_ = true;
}

void CudaStream::queue_on_host(void (*function)(void*), void* context) {
  check(cudaLaunchHostFunc(stream_, function, context), "queue a call");
}

void CudaStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  const OnDevice on(device_);
  const auto transfer = [&](void* target, const void* source, size_t size) {
    check(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, stream_), "queue a copy");
  };
  const bool uploads = is_pageable(from);
  if (!uploads && !is_pageable(to)) return transfer(to, from, bytes);

  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t size = std::min(kPiece, bytes - done);
    void* target = static_cast<char*>(to) + done;
    const void* source = static_cast<const char*>(from) + done;
    HostCopy& on_host = stage(size);
    if (uploads) {
      on_host = {on_host.staged(), source, size};
      host_may_be_stale_ ? queue_on_host(HostCopy::run, &on_host) : HostCopy::run(&on_host);
      transfer(target, on_host.staged(), size);
    } else {
      on_host = {target, on_host.staged(), size};
      transfer(on_host.staged(), source, size);
      queue_on_host(HostCopy::run, &on_host);
    }
    host_may_be_stale_ |= !uploads;
  }
}

// The buffer is reused only once the stream is idle. It grows until a step's copies fit without waiting.
CudaStream::HostCopy& CudaStream::stage(size_t bytes) {
  const size_t needed = kDeviceAlignment + aligned(bytes, kDeviceAlignment);
  if (staging_used_ + needed > staging_size_ && is_idle()) staging_used_ = 0;
  if (staging_used_ + needed > staging_size_) {
    const size_t size = std::clamp(std::bit_ceil(staging_used_ + needed), kLeastStaging, kMostStaging);
    drain();
    if (size > staging_size_) {
      staging_size_ = 0;
      check(cudaFreeHost(std::exchange(staging_, nullptr)), "free pinned memory");
      check(cudaHostAlloc(&staging_, size, cudaHostAllocDefault), "allocate pinned memory");
      staging_size_ = size;
    }
  }
  return *new (static_cast<char*>(staging_) + std::exchange(staging_used_, staging_used_ + needed)) HostCopy{};
}

void CudaStream::record(Event& event) {
  const OnDevice on(device_);
  check(cudaEventRecord(native_event(event), stream_), "record an event");
}

void CudaStream::wait(Event& event) {
  const std::scoped_lock lock(mutex_);
  const OnDevice on(device_);
  check(cudaStreamWaitEvent(stream_, native_event(event), cudaEventWaitDefault), "queue a wait");
  host_may_be_stale_ = true;
}

void CudaStream::follow_default_stream() {
  const OnDevice on(device_);
  check(cudaEventRecord(default_stream_end_.native(), cudaStreamLegacy), "record an event");
  check(cudaStreamWaitEvent(stream_, default_stream_end_.native(), cudaEventWaitDefault), "queue a wait");
}

bool CudaStream::is_idle() {
  const cudaError_t status = cudaStreamQuery(stream_);
  if (status == cudaErrorNotReady) ignore(status);
  else check(status, "query a stream");
  return status == cudaSuccess;
}

void CudaStream::synchronize() {
  const std::scoped_lock lock(mutex_);
  const OnDevice on(device_);
  drain();
}

void CudaStream::drain() {
  check(cudaStreamSynchronize(stream_), "finish its work");
  staging_used_ = 0;
  host_may_be_stale_ = false;
}

}  // namespace hetu::cuda
