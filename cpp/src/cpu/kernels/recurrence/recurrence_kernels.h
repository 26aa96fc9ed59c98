#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_recurrence(const KernelSpec& spec);
Prepared prepare_recurrence_gradient(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
