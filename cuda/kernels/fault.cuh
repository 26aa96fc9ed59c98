#pragma once

#include "backend/backend.h"

namespace hetu::gpu_kernels {

/// Where the threads of a launch report bad data.
class FaultWord {
 public:
  explicit FaultWord(const Launch& launch) : fault_(launch.fault), step_(static_cast<Word>(launch.step)) {}

  /// Whether this thread is the first of its run to meet any, and so must call `describe`.
  __device__ bool claim() const {
    constexpr auto kNone = static_cast<Word>(Fault::kNone);
    return atomicCAS(reinterpret_cast<Word*>(&fault_->step), kNone, step_) == kNone;
  }

  __device__ void describe(int64_t id) const { fault_->id = id; }

 private:
  using Word = unsigned long long;

  Fault* fault_;
  Word step_;
};

}  // namespace hetu::gpu_kernels
