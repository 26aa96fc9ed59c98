#pragma once

#include "backend/kernel_support.h"

namespace hetu::cpu_kernels {

bool has_half_operand(const KernelSpec& spec);

/// Runs the float32 kernel on slices of the operands, so that no float32 copy of a whole activation is made.
Prepared prepare_widened(const KernelSpec& spec);

/// The row of a kernel that takes any mixture of float32 and half-precision operands itself.
TableBackend::Entry mixed(TableBackend::Entry entry);

/// The row of a float32 kernel, which `prepare_widened` lets take half-precision operands.
TableBackend::Entry widened(TableBackend::Entry entry);

}  // namespace hetu::cpu_kernels
