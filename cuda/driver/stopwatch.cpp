#include "driver/stopwatch.h"

#include <deque>

#include "driver/cuda_stream.h"

namespace hetu::cuda {
namespace {

using Clock = std::chrono::steady_clock;

class CudaStopwatch final : public Stopwatch {
 public:
  // An event on an idle stream ties the GPU's clock to the host's.
  explicit CudaStopwatch(int device) : device_(device), origin_(device, cudaEventDefault) {
    const OnDevice on(device);
    check(cudaEventRecord(origin_.native(), cudaStreamPerThread), "record an event");
    origin_.synchronize();
    start_ = Clock::now();
  }

  void mark(Stream& stream, Clock::time_point& time) override {
    stream.record(events_.emplace_back(device_, cudaEventDefault));
    times_.push_back(&time);
  }

  void read() override {
    const OnDevice on(device_);
    for (size_t i = 0; i < times_.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, origin_.native(), events_[i].native()), "time a step");
      *times_[i] =
          start_ + std::chrono::round<Clock::duration>(std::chrono::duration<double, std::milli>(milliseconds));
    }
  }

 private:
  int device_;
  CudaEvent origin_;
  Clock::time_point start_;
  std::deque<CudaEvent> events_;
  std::vector<Clock::time_point*> times_;
};

}  // namespace

std::unique_ptr<Stopwatch> start_stopwatch(int device) { return std::make_unique<CudaStopwatch>(device); }

}  // namespace hetu::cuda
