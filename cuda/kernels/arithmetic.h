// Kernels of reductions and of integers.
#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

Prepared prepare_max(const KernelSpec& spec);
Prepared prepare_softmax_terms(const KernelSpec& spec);
Prepared prepare_integer_arithmetic(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
