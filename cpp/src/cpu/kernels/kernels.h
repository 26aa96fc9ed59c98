// The CPU's kernels, each as the function that prepares it.
#pragma once

#include <atomic>

#include "backend/kernel_support.h"
#include "core/parallel.h"
#include "cpu/simd/dispatch.h"

namespace hetu::cpu_kernels {

Prepared prepare_fused(const KernelSpec& spec);
Prepared prepare_copy(const KernelSpec& spec);
Prepared prepare_embed(const KernelSpec& spec);
Prepared prepare_concat(const KernelSpec& spec);
Prepared prepare_sum(const KernelSpec& spec);
Prepared prepare_max(const KernelSpec& spec);
Prepared prepare_integer_sum(const KernelSpec& spec);
Prepared prepare_integer_max(const KernelSpec& spec);
Prepared prepare_matmul(const KernelSpec& spec);
Prepared prepare_csr_matmul(const KernelSpec& spec);
Prepared prepare_check_ids(const KernelSpec& spec);
Prepared prepare_gather_rows(const KernelSpec& spec);
Prepared prepare_scatter_rows(const KernelSpec& spec);
Prepared prepare_merge_rows(const KernelSpec& spec);
Prepared prepare_assign_rows(const KernelSpec& spec);
Prepared prepare_one_hot(const KernelSpec& spec);
Prepared prepare_convolution(const KernelSpec& spec);
Prepared prepare_pool(const KernelSpec& spec);
Prepared prepare_pool_gradient(const KernelSpec& spec);
Prepared prepare_batch_norm(const KernelSpec& spec);
Prepared prepare_batch_norm_gradient(const KernelSpec& spec);
Prepared prepare_layer_norm(const KernelSpec& spec);
Prepared prepare_layer_norm_gradient(const KernelSpec& spec);
Prepared prepare_random_uniform(const KernelSpec& spec);
Prepared prepare_softmax(const KernelSpec& spec);
Prepared prepare_softmax_gradient(const KernelSpec& spec);
Prepared prepare_softmax_terms(const KernelSpec& spec);
Prepared prepare_cross_entropy(const KernelSpec& spec);
Prepared prepare_cross_entropy_gradient(const KernelSpec& spec);

KernelList kernel_table();

/// Any thread may call it. The run's first fault stands.
inline void record_fault(const Launch& launch, int64_t detail) {
  int64_t none = Fault::kNone;
  if (std::atomic_ref(launch.fault->step).compare_exchange_strong(none, launch.step)) launch.fault->id = detail;
}

/// The elements of cheap work that make it worth waking one more thread.
inline constexpr int64_t kGrain = 8192;

}  // namespace hetu::cpu_kernels
