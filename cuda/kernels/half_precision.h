#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

using PrepareKernel = std::function<Prepared(const KernelSpec&)>;

bool has_half_operand(const KernelSpec& spec);

/// Lets a float32 kernel take half-precision operands: it works on copies in the workspace, which lie as they do.
Prepared prepare_in_float32(const KernelSpec& spec, const PrepareKernel& prepare);

}  // namespace hetu::gpu_kernels
