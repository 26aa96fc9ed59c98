#pragma once

#include "backend/kernel_support.h"

namespace hetu::cpu_kernels {

Prepared prepare_batch_statistics(const KernelSpec& spec);
Prepared prepare_normalise(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
