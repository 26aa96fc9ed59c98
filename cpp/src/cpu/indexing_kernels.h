// More kernels that work with indices.
#pragma once

#include "cpu/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_element_ids(const KernelSpec& spec);
Prepared prepare_iota(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
