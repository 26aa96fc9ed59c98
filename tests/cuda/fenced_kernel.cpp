#include "fenced_kernel.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>

#include "ops/fused_rows.h"
#include "ops/primitives.h"

namespace emulator {
namespace {

using namespace hetu;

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

}  // namespace

FencedKernel::FencedKernel(Prepared kernel, const KernelSpec& spec) : kernel_(std::move(kernel)) {
  size_t argument = 0;
  for (const View& input : spec.inputs) add(input, argument++, true, false);
  const bool keeps_other_rows = &spec.primitive == &kAssignRows || &spec.primitive == &kUpdateRows;
  for (const View& output : spec.outputs) add(output, argument++, keeps_other_rows, true);
}

void FencedKernel::add(const View& view, size_t argument, bool is_read, bool is_written) {
  if (view.type.csr || view.elements() == 0) return;
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  int64_t lowest = view.offset;
  int64_t highest = view.offset;
  for (int axis = 0; axis < view.shape().rank(); ++axis) {
    (view.strides[axis] < 0 ? lowest : highest) += view.strides[axis] * (view.shape()[axis] - 1);
  }
  Reach& reach = buffers_.try_emplace(view.buffer, Reach{lowest * size, lowest * size}).first->second;
  reach.begin = std::min(reach.begin, lowest * size);
  reach.end = std::max(reach.end, (highest + 1) * size);
  // What lies between the elements of an output is copied back with them.
  reach.is_read |= is_read || !reach.arguments.empty() || view.elements() != highest + 1 - lowest;
  reach.is_written |= is_written;
  reach.arguments[argument] = view.offset * size;
}

void FencedKernel::run(const Launch& launch) const {
  const auto original = [&](const Reach& reach) {
    const auto& [argument, offset] = *reach.arguments.begin();
    return launch.get<char>(argument) - offset + reach.begin;
  };
  std::vector<void*> arguments(launch.arguments.begin(), launch.arguments.end());
  std::list<Fenced> copies;
  for (const auto& [buffer, reach] : buffers_) {
    const auto bytes = static_cast<size_t>(reach.end - reach.begin);
    char* copy = copies.emplace_back(original(reach), bytes).data();
    if (reach.is_read) std::memcpy(copy, original(reach), bytes);
    for (const auto& [argument, offset] : reach.arguments) arguments[argument] = copy + offset - reach.begin;
  }
  const Fenced workspace(nullptr, kernel_->workspace_bytes);
  kernel_->launch({arguments, workspace.data(), launch.fault, launch.step, launch.stream});
  auto copy = copies.begin();
  for (const auto& [buffer, reach] : buffers_) {
    const char* data = copy++->data();
    if (reach.is_written) std::memcpy(original(reach), data, static_cast<size_t>(reach.end - reach.begin));
  }
}

}  // namespace emulator
