#include "driver/cuda_driver.h"

#include <cstdio>

#include "core/environment.h"
#include "driver/cuda_stream.h"
#include "driver/stopwatch.h"

namespace hetu::cuda {
namespace {

// More would only keep memory from other libraries: arenas and variables are long-lived.
constexpr size_t kCacheLimit = size_t{2} << 30;

MemoryPool::Source device_memory(int device) {
  const auto allocate = [device](size_t bytes) -> void* {
    const OnDevice on(device);
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status == cudaErrorMemoryAllocation) ignore(status);
    else check(status, "allocate memory");
    return status == cudaSuccess ? block : nullptr;
  };
  return {allocate, [device](void* block) { release_on(device, [&] { ignore(cudaFree(block)); }); }};
}

class CudaGraph final : public Recording {
 public:
  CudaGraph(int device, cudaGraphExec_t graph) : device_(device), graph_(graph) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  ~CudaGraph() override {
    release_on(device_, [&] { ignore(cudaGraphExecDestroy(graph_)); });
  }

  void replay(Stream& stream) const override {
    const OnDevice on(device_);
    check(cudaGraphLaunch(graph_, CudaStream::of(stream).native()), "launch a graph");
  }

 private:
  int device_;
  cudaGraphExec_t graph_;
};

bool graph_setting_is(std::string_view value) {
  const std::string_view setting = environment_variable("HETU_CUDA_GRAPHS");
  require(setting.empty() || setting == "0" || setting == "1" || setting == "require", ErrorKind::Value,
          "HETU_CUDA_GRAPHS is \"{}\", but must be 0, 1 or require", setting);
  return setting == value;
}

}  // namespace

CudaDriver::CudaDriver(int device) : device_(device), pool_(device_memory(device), kCacheLimit) {}

size_t CudaDriver::capacity() const {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device_), "describe the device");
  return properties.totalGlobalMem;
}

std::unique_ptr<Stream> CudaDriver::create_stream() { return std::make_unique<CudaStream>(device_); }
std::unique_ptr<Event> CudaDriver::create_event() { return std::make_unique<CudaEvent>(device_); }
std::unique_ptr<Stopwatch> CudaDriver::start_stopwatch() { return cuda::start_stopwatch(device_); }

// cudaMemcpy may return before the data has arrived, and our streams would not wait for it.
void CudaDriver::copy(void* to, const void* from, size_t bytes) {
  const OnDevice on(device_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copy");
  check(cudaStreamSynchronize(cudaStreamPerThread), "finish a copy");
}

// A capture that fails has run nothing. The kernels are then launched one by one, which reports any real error.
std::unique_ptr<Recording> CudaDriver::record(Stream& stream, const std::function<void()>& enqueue) {
  if (graph_setting_is("0")) return nullptr;
  const OnDevice on(device_);
  cudaStream_t native = CudaStream::of(stream).native();
  // In this mode other threads may go on allocating and copying.
  check(cudaStreamBeginCapture(native, cudaStreamCaptureModeThreadLocal), "begin a capture");
  std::string complaint;
  try {
    enqueue();
  } catch (const std::exception& error) {
    complaint = error.what();
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaError_t status = cudaStreamEndCapture(native, &graph);
  if (status == cudaSuccess && complaint.empty()) status = cudaGraphInstantiate(&executable, graph, 0);
  if (graph != nullptr) ignore(cudaGraphDestroy(graph));
  ignore(status);
  if (status == cudaSuccess && complaint.empty()) return std::make_unique<CudaGraph>(device_, executable);
  if (complaint.empty()) complaint = cudaGetErrorString(status);
  require(!graph_setting_is("require"), ErrorKind::Device, "CUDA could not capture a step: {}", complaint);
  static std::once_flag noticed;
  std::call_once(noticed, [&] {
    std::fprintf(stderr, "hetu: a step could not be captured (%s), and runs as single launches\n", complaint.c_str());
  });
  return nullptr;
}

void CudaDriver::await_other_libraries() {
  const OnDevice on(device_);
  check(cudaStreamSynchronize(cudaStreamLegacy), "finish the default stream's work");
}

void CudaDriver::follow_other_libraries(Stream& stream) { CudaStream::of(stream).follow_default_stream(); }

}  // namespace hetu::cuda
