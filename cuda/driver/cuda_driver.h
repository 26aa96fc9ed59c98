#pragma once

#include "core/driver.h"

namespace hetu::cuda {

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device);

  MemoryPool& memory() override { return pool_; }
  size_t capacity() const override;
  std::unique_ptr<Stream> create_stream() override;
  std::unique_ptr<Event> create_event() override;
  void copy(void* to, const void* from, size_t bytes) override;
  std::unique_ptr<Recording> record(Stream& stream, const std::function<void()>& enqueue) override;
  std::unique_ptr<Stopwatch> start_stopwatch() override;
  void await_other_libraries() override;
  void follow_other_libraries(Stream& stream) override;

 private:
  int device_;
  MemoryPool pool_;
};

}  // namespace hetu::cuda
