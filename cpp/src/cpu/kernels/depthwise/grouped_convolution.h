#pragma once

#include "backend/convolution_problem.h"
#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// For depthwise and other grouped convolutions, on any mixture of float32 and half-precision operands. None is empty.
Prepared prepare_grouped_convolution(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
