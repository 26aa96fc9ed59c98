#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_row_norm(const KernelSpec& spec);
Prepared prepare_row_norm_gradient(const KernelSpec& spec);
Prepared prepare_channel_norm(const KernelSpec& spec);
Prepared prepare_channel_norm_gradient(const KernelSpec& spec);
Prepared prepare_channel_map(const KernelSpec& spec);
Prepared prepare_softmax(const KernelSpec& spec);
Prepared prepare_softmax_gradient(const KernelSpec& spec);
Prepared prepare_log_softmax(const KernelSpec& spec);
Prepared prepare_log_softmax_gradient(const KernelSpec& spec);
Prepared prepare_softmax_terms(const KernelSpec& spec);
Prepared prepare_softmax_terms_gradient(const KernelSpec& spec);
Prepared prepare_cross_entropy(const KernelSpec& spec);
Prepared prepare_cross_entropy_gradient(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
