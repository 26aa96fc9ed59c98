#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// For `kSum`, `kMax`, `kMoments` and `kFusedReduction`, with operands in any layout and precision.
Prepared prepare_reduction(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
