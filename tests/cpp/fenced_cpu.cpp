// Loading this library puts each operand of each CPU kernel in an allocation of its own, for AddressSanitizer to guard.
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <cstring>
#include <list>

#include "backend/stand_in.h"
#include "fences.h"

namespace hetu::test {
namespace {

/// Memory that is aligned as `model` is, and poisoned on both sides.
class Fenced {
 public:
  Fenced(const void* model, size_t bytes) : shift_(reinterpret_cast<uintptr_t>(model) % kDeviceAlignment) {
    require(posix_memalign(&block_, kDeviceAlignment, shift_ + bytes) == 0, ErrorKind::Memory, "out of memory");
    std::memset(data(), 0xff, bytes);
    ASAN_POISON_MEMORY_REGION(block_, shift_);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { std::free(block_); }

  char* data() const { return static_cast<char*>(block_) + shift_; }

 private:
  size_t shift_;
  void* block_ = nullptr;
};

/// Runs a kernel on copies of its operands. Outputs and workspace start as NaN.
class FencedKernel : public Kernel {
 public:
  FencedKernel(Prepared kernel, const KernelSpec& spec) : kernel_(std::move(kernel)), reaches_(reaches_of(spec)) {
    implementation = kernel_->implementation;
  }

  void launch(const Launch& launch) const override {
    std::vector<void*> arguments(launch.arguments.begin(), launch.arguments.end());
    std::list<Fenced> copies;
    for (const Reach& reach : reaches_) {
      char* copy = copies.emplace_back(reach.first_byte(launch), reach.bytes()).data();
      if (reach.is_read) std::memcpy(copy, reach.first_byte(launch), reach.bytes());
      for (const auto& [argument, offset] : reach.arguments) arguments[argument] = copy + offset - reach.begin;
    }
    const Fenced workspace(nullptr, kernel_->workspace_bytes);
    kernel_->launch({arguments, workspace.data(), launch.fault, launch.step, launch.stream});
    auto copy = copies.begin();
    for (const Reach& reach : reaches_) {
      const char* data = copy++->data();
      if (reach.is_written) std::memcpy(reach.first_byte(launch), data, reach.bytes());
    }
  }

 private:
  Prepared kernel_;
  std::vector<Reach> reaches_;
};

Prepared fence(Prepared kernel, const KernelSpec& spec) {
  return std::make_unique<FencedKernel>(std::move(kernel), spec);
}

[[gnu::constructor]] void fence_the_cpu() { stand_in_for_cpu(new WrappedBackend(cpu_backend(), fence)); }

}  // namespace
}  // namespace hetu::test
