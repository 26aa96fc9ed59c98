#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_pool(const KernelSpec& spec);
Prepared prepare_pool_gradient(const KernelSpec& spec);
Prepared prepare_resize(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
