#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

inline int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (int axis = 0; axis < view.shape().rank(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape()[axis];
  return count;
}

/// Whether its operands are so large that an output would leave the cache before anything could read it. The
/// processor's own figure for that cache counts the parts that belong to other cores and machines.
inline bool outgrows_cache(const KernelSpec& spec) {
  constexpr int64_t kLeastBytes = 20 << 20;
  constexpr int64_t kBytesOfACore = 4 << 20;
  int64_t bytes = 0;
  for (const std::span<const View> views : {spec.inputs, spec.outputs}) {
    for (const View& view : views) bytes += distinct_elements(view) * static_cast<int64_t>(size_of(view.dtype()));
  }
  return bytes >= std::max(kLeastBytes, kBytesOfACore * spec.threads);
}

Prepared prepare_fused(const KernelSpec& spec);
Prepared prepare_fused_reduction(const KernelSpec& spec);
Prepared prepare_embed(const KernelSpec& spec);
Prepared prepare_concat(const KernelSpec& spec);
Prepared prepare_assemble(const KernelSpec& spec);
Prepared prepare_sum(const KernelSpec& spec);
Prepared prepare_max(const KernelSpec& spec);
Prepared prepare_length(const KernelSpec& spec);
Prepared prepare_integer_sum(const KernelSpec& spec);
Prepared prepare_integer_max(const KernelSpec& spec);
Prepared prepare_random_uniform(const KernelSpec& spec);
Prepared prepare_copy(const KernelSpec& spec);
Prepared prepare_sum_squares(const KernelSpec& spec);
Prepared prepare_check_nan(const KernelSpec& spec);
Prepared prepare_autoflex(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
