#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// For any primitive of `primitives/attention.h`.
Prepared prepare_attention(const KernelSpec& spec);

// cuDNN keeps one log-sum-exp for each query, where our statistics have a shift and a total.
void to_statistics(Stream& stream, float* statistics, const float* log_sums, int64_t queries);
void to_log_sums(Stream& stream, float* log_sums, const float* statistics, int64_t queries);

}  // namespace hetu::gpu_kernels
