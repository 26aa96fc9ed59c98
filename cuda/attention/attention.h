// Our own kernels of attention.
#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// For any primitive of `primitives/attention.h`.
Prepared prepare_attention(const KernelSpec& spec);

/// Whether the forward pass of this attention has so few queries that it should split the keys, as in decoding.
bool is_decoding(const KernelSpec& spec);

/// For a `kAttention` that `is_decoding`.
Prepared prepare_decoding(const KernelSpec& spec);

Prepared prepare_cached_attention(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels
