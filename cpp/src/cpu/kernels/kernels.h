// What the CPU's kernels share. Each family has a folder, whose `table.cpp` lists its primitives and their layouts.
#pragma once

#include <atomic>

#include "backend/kernel_support.h"
#include "core/parallel.h"
#include "cpu/simd/dispatch.h"

namespace hetu::cpu_kernels {

KernelList matmul_kernels();
KernelList attention_kernels();
KernelList convolution_kernels();
KernelList sampling_kernels();
KernelList normalization_kernels();
KernelList elementwise_kernels();
KernelList indexing_kernels();
KernelList recurrence_kernels();

/// Any thread may call it. The run's first fault stands.
inline void record_fault(const Launch& launch, int64_t detail) {
  int64_t none = Fault::kNone;
  if (std::atomic_ref(launch.fault->step).compare_exchange_strong(none, launch.step)) launch.fault->id = detail;
}

/// The elements of cheap work that make it worth waking one more thread.
inline constexpr int64_t kGrain = 8192;

}  // namespace hetu::cpu_kernels
