#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_layer_norm(const KernelSpec& spec);
Prepared prepare_layer_norm_gradient(const KernelSpec& spec);
Prepared prepare_batch_norm(const KernelSpec& spec);
Prepared prepare_batch_norm_gradient(const KernelSpec& spec);
Prepared prepare_batch_statistics(const KernelSpec& spec);
Prepared prepare_normalise(const KernelSpec& spec);
Prepared prepare_softmax(const KernelSpec& spec);
Prepared prepare_softmax_gradient(const KernelSpec& spec);
Prepared prepare_cross_entropy(const KernelSpec& spec);
Prepared prepare_cross_entropy_gradient(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
