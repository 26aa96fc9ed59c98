#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_attention(const KernelSpec& spec);
Prepared prepare_cached_attention(const KernelSpec& spec);
Prepared prepare_attention_gradient(const KernelSpec& spec);
Prepared prepare_attention_mask_gradient(const KernelSpec& spec);
Prepared prepare_rotation(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
