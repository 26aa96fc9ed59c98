// A stand-in for the CUDA plugin, with one emulated GPU: set HETU_CUDA_PLUGIN to this library. It runs the plugin's
// own kernels and generated kernels. What cuDNN would do falls to those too, and what cuSPARSE would to the CPU's.
#include <cstdlib>
#include <cstring>

#include "backend/plugin.h"
#include "core/driver.h"
#include "fenced_kernel.h"
#include "host_gemm.h"
#include "kernels/kernels.h"

namespace emulator {
namespace {

using namespace hetu;
using Work = std::vector<std::function<void()>>;

/// Does its work at once, unless it is being recorded.
class EmulatedStream final : public Stream {
 public:
  void call(void (*function)(void*), void* context) override { function(context); }
  void copy(void* to, const void* from, size_t bytes) override { std::memmove(to, from, bytes); }
  void record(Event& /*event*/) override {}
  void wait(Event& /*event*/) override {}
  void synchronize() override {}

  Work* recording = nullptr;
};

class EmulatedEvent final : public Event {
 public:
  bool reached() override { return true; }
  void synchronize() override {}
};

struct EmulatedGraph final : Recording {
  void replay(Stream& /*stream*/) const override {
    for (const std::function<void()>& launch : launches) launch();
  }

  Work launches;
};

class EmulatedDriver final : public Driver {
 public:
  MemoryPool& memory() override { return pool_; }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<EmulatedStream>(); }
  std::unique_ptr<Event> create_event() override { return std::make_unique<EmulatedEvent>(); }
  void copy(void* to, const void* from, size_t bytes) override { std::memmove(to, from, bytes); }

  std::unique_ptr<Recording> record(Stream& stream, const std::function<void()>& enqueue) override {
    auto graph = std::make_unique<EmulatedGraph>();
    static_cast<EmulatedStream&>(stream).recording = &graph->launches;
    enqueue();
    static_cast<EmulatedStream&>(stream).recording = nullptr;
    return graph;
  }

 private:
  static void* allocate(size_t bytes) { return std::aligned_alloc(kDeviceAlignment, aligned(bytes, kDeviceAlignment)); }

  // It caches nothing, so that a recording that outlives its memory is caught.
  MemoryPool pool_{{allocate, std::free}, 0};
};

Prepared no_kernel(const KernelSpec& /*spec*/) { return nullptr; }

Prepared prepare_on_cpu(const KernelSpec& spec) { return cpu_backend().prepare(spec); }

class EmulatedBackend final : public TableBackend {
 public:
  EmulatedBackend()
      : TableBackend(gpu_kernels::kernel_table({prepare_host_gemm, prepare_on_cpu, no_kernel, no_kernel, no_kernel})) {}

  // As with CUDA, a recorded launch keeps the addresses that it was given.
  Prepared prepare(const KernelSpec& spec) const override {
    const auto kernel = std::make_shared<FencedKernel>(TableBackend::prepare(spec), spec);
    return make_kernel([kernel](const Launch& launch) {
      Work* recording = static_cast<EmulatedStream*>(launch.stream)->recording;
      if (recording == nullptr) return kernel->run(launch);
      recording->emplace_back([=, arguments = std::vector(launch.arguments.begin(), launch.arguments.end())] {
        kernel->run({arguments, launch.workspace, launch.fault, launch.step, launch.stream});
      });
    });
  }

  std::vector<std::pair<std::string, std::string>> describe() const override { return {{"gpu(0)", "emulated"}}; }
};

}  // namespace
}  // namespace emulator

const char* hetu_plugin_start(const char* build) {
  if (std::string_view(build) != HETU_BUILD_ID) return "the emulated back end is of another build of Hetu";
  hetu::register_gpu(0, new emulator::EmulatedDriver, new emulator::EmulatedBackend);
  return nullptr;
}
