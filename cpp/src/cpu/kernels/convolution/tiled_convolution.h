#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_pack_filter(const KernelSpec& spec);
Prepared prepare_tiled_convolution(const KernelSpec& spec);
Prepared prepare_tiled_filter_gradient(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
