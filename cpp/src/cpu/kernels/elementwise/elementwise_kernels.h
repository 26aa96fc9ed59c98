#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_fused(const KernelSpec& spec);
Prepared prepare_fused_reduction(const KernelSpec& spec);
Prepared prepare_embed(const KernelSpec& spec);
Prepared prepare_concat(const KernelSpec& spec);
Prepared prepare_sum(const KernelSpec& spec);
Prepared prepare_max(const KernelSpec& spec);
Prepared prepare_length(const KernelSpec& spec);
Prepared prepare_softmax_terms(const KernelSpec& spec);
Prepared prepare_integer_sum(const KernelSpec& spec);
Prepared prepare_integer_max(const KernelSpec& spec);
Prepared prepare_random_uniform(const KernelSpec& spec);
Prepared prepare_copy(const KernelSpec& spec);
Prepared prepare_sum_squares(const KernelSpec& spec);
Prepared prepare_check_nan(const KernelSpec& spec);
Prepared prepare_autoflex(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
