// Loading this library puts each operand of each CPU kernel in an allocation of its own, for AddressSanitizer to guard.
#include "backend/stand_in.h"
#include "core/team.h"
#include "fenced_kernel.h"

namespace hetu::test {
namespace {

class FencedCpuKernel : public Kernel {
 public:
  FencedCpuKernel(Prepared kernel, const KernelSpec& spec) : fenced_(std::move(kernel), spec) {}

  void launch(const Launch& launch) const override { fenced_.run(launch); }

 private:
  emulator::FencedKernel fenced_;
};

struct ThreadedFencedCpuKernel final : FencedCpuKernel, StartsOwnThreads {
  using FencedCpuKernel::FencedCpuKernel;
};

class FencedCpu final : public Backend {
 public:
  Layout input_layout(const Primitive& primitive, size_t input) const override {
    return cpu_backend().input_layout(primitive, input);
  }
  Layout output_layout(const Primitive& primitive, size_t output) const override {
    return cpu_backend().output_layout(primitive, output);
  }
  std::vector<std::pair<std::string, std::string>> describe() const override { return cpu_backend().describe(); }

  Prepared prepare(const KernelSpec& spec) const override {
    Prepared kernel = cpu_backend().prepare(spec);
    if (dynamic_cast<const StartsOwnThreads*>(kernel.get()) != nullptr) {
      return std::make_unique<ThreadedFencedCpuKernel>(std::move(kernel), spec);
    }
    return std::make_unique<FencedCpuKernel>(std::move(kernel), spec);
  }
};

[[gnu::constructor]] void fence_the_cpu() { stand_in_for_cpu(new FencedCpu); }

}  // namespace
}  // namespace hetu::test
