#pragma once

#include "backend/backend.h"
#include "backend/gate.h"

namespace hetu::gpu_kernels {

/// What a kernel that may write state asks first. See `kGatedStep`.
class Gate {
 public:
  Gate() = default;
  explicit Gate(const Launch& launch) : fault_(launch.step == kGatedStep ? launch.fault : nullptr) {}

  __device__ bool closed() const { return fault_ != nullptr && fault_->step != Fault::kNone; }

 private:
  const Fault* fault_ = nullptr;
};

}  // namespace hetu::gpu_kernels
