// More kernels that work with indices.
#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

Prepared prepare_element_ids(const KernelSpec& spec);
Prepared prepare_iota(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
