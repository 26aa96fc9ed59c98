// NVRTC, behind a cache on disk. It needs no GPU.
#pragma once

#include <string>

namespace hetu::cuda {

/// What CUDA loads: machine code for a compute capability such as 90, or PTX if NVRTC is older than that GPU.
std::string compile_kernel(const std::string& source, int capability);

std::string compiler_version();

}  // namespace hetu::cuda
