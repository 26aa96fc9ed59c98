#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// The generated kernels of `kRowProgram`, and of each primitive that has a `RowRule`.
KernelList row_kernels();

}  // namespace hetu::gpu_kernels
