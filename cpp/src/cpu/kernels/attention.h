#pragma once

#include "backend/kernel_support.h"

namespace hetu::cpu_kernels {

/// For any primitive of `primitives/attention.h`.
Prepared prepare_attention(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
