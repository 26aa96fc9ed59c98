#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

Prepared prepare_rotation(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
