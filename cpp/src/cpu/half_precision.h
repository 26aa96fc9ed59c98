#pragma once

#include "backend/kernel_support.h"

namespace hetu::cpu_kernels {

/// Whether a kernel of float32 is given operands in half precision.
bool needs_widening(const KernelSpec& spec);

/// Runs that kernel on slices of them, so that no float32 copy of a whole activation is made.
Prepared prepare_widened(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
