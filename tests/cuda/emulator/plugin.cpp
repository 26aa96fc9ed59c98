// The entry of the emulated plugin: set HETU_CUDA_PLUGIN to this library. It starts the real plugin, and tells the
// stand-ins what each of its kernels may touch. Otherwise an overrun would land unseen in a neighbour in the arena.
#include "backend/plugin.h"

#include <algorithm>

#include "backend/gate.h"
#include "core/driver.h"
#include "core/dry_run.h"
#include "fences.h"
#include "kernels/platform.h"
#include "streams.h"

/// The real plugin's `hetu_plugin_start`, which the build renames.
extern "C" const char* start_real_plugin(const char* build);

namespace emulator {
namespace {

using hetu::KernelSpec;

class FencedKernel final : public hetu::Kernel {
 public:
  FencedKernel(hetu::Prepared kernel, const KernelSpec& spec)
      : kernel_(std::move(kernel)),
        reaches_(hetu::test::reaches_of(spec)),
        is_sparse_(std::ranges::any_of(spec.inputs, [](const hetu::View& view) { return view.type.csr; })) {
    workspace_bytes = kernel_->workspace_bytes / (has_quirk("planted-short-workspace") ? 2 : 1);
    implementation = kernel_->implementation;
  }

  void launch(const hetu::Launch& launch) const override {
    if (has_quirk("planted-synchronisation")) launch.stream->synchronize();
    // A sparse product keeps memory of its own.
    if (is_sparse_) return kernel_->launch(launch);
    std::vector<Access> unset{{launch.workspace, workspace_bytes, true}};
    std::vector<Access> operands{unset[0], {launch.fault, sizeof(hetu::Fault), true}};
    for (const hetu::test::Reach& reach : reaches_) {
      operands.push_back({reach.first_byte(launch), reach.bytes(), reach.is_written});
      if (!reach.is_read && launch.step != hetu::kGatedStep) unset.push_back(operands.back());
    }
    {
      const Call call("the fill of a kernel's outputs with NaN");
      Stream::of(static_cast<cudaStream_t>(hetu::gpu_kernels::native_stream(*launch.stream))).enqueue({unset, [=] {
        std::ranges::for_each(unset, scribble);
        return true;
      }});
    }
    const DeclaredOperands declared(operands);
    kernel_->launch(launch);
  }

 private:
  hetu::Prepared kernel_;
  std::vector<hetu::test::Reach> reaches_;
  bool is_sparse_;
};

}  // namespace
}  // namespace emulator

const char* hetu_plugin_start(const char* build) {
  if (const char* refusal = start_real_plugin(build)) return refusal;
  const auto fence = [](hetu::Prepared kernel, const hetu::KernelSpec& spec) -> hetu::Prepared {
    if (hetu::is_dry_run()) return kernel;
    return std::make_unique<emulator::FencedKernel>(std::move(kernel), spec);
  };
  for (int index = 0; index < emulator::device_count(); ++index) {
    const hetu::Device device = hetu::gpu(index);
    hetu::register_gpu(index, &driver_for(device), new hetu::test::WrappedBackend(backend_for(device), fence));
  }
  return nullptr;
}
