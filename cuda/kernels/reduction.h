#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

Prepared prepare_max(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
