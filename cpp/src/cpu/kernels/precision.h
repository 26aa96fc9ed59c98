#pragma once

#include "backend/kernel_support.h"

namespace hetu::cpu_kernels {

Prepared prepare_sum_squares(const KernelSpec& spec);
Prepared prepare_check_nan(const KernelSpec& spec);
Prepared prepare_autoflex(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
