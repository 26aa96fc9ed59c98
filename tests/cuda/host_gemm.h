#pragma once

#include "backend/kernel_support.h"

namespace emulator {

/// A matrix product that hands `GemmArguments` to the host's column-major BLAS, as the plugin does to cuBLASLt.
hetu::Prepared prepare_host_gemm(const hetu::KernelSpec& spec);

}  // namespace emulator
