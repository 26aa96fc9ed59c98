// Every status of CUDA and its libraries passes through a `check`.
#pragma once

#include <cuda_runtime_api.h>

#include "hetu/core/error.h"

namespace hetu::cuda {

inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  // An error that is not sticky would otherwise be blamed on the next launch.
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::Memory : ErrorKind::Device, "CUDA could not {}: {} ({})",
       action, cudaGetErrorString(status), cudaGetErrorName(status));
}

/// For destructors, which have nobody to tell. At exit, or after a fault, releasing may fail and need not succeed.
inline void ignore(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "tell the current device");
  return device;
}

/// Makes a device current, and afterwards restores the one that another library on this thread may count on. Waiting
/// and releasing need it too: on a thread that has chosen no device, they may make a context on device 0.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int device_;
  int before_;
};

/// For destructors. A device that cannot be selected, as at exit or in a forked child, has nothing left to release.
template <class Release>
void release_on(int device, const Release& release) noexcept {
  try {
    const OnDevice on(device);
    release();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace hetu::cuda
