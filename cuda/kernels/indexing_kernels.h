// More kernels that work with indices.
#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

Prepared prepare_element_ids(const KernelSpec& spec);
Prepared prepare_iota(const KernelSpec& spec);
Prepared prepare_assign_bags(const KernelSpec& spec);
Prepared prepare_hash_ids(const KernelSpec& spec);
Prepared prepare_argsort(const KernelSpec& spec);
Prepared prepare_cumsum(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
