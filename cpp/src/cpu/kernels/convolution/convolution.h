#pragma once

#include "backend/convolution_problem.h"
#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

// Images are channels-last, and filters row-major.
Prepared prepare_portable_convolution(const KernelSpec& spec, const Convolution& problem);

/// For float32. Null if oneDNN is absent, is switched off by `HETU_ONEDNN=0`, or has no fast kernel for the problem.
Prepared prepare_onednn_convolution(const Convolution& problem);

std::string describe_onednn();

Prepared prepare_convolution(const KernelSpec& spec);

/// The rows of the convolutions that `fuse_images` has left as they were.
KernelList general_convolution_kernels();

}  // namespace hetu::cpu_kernels
