// Kernels of reductions and of integers.
#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_max(const KernelSpec& spec);
Prepared prepare_softmax_terms(const KernelSpec& spec);
Prepared prepare_integer_arithmetic(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
