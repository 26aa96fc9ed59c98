#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/rewrite/fused_images.h"

namespace hetu::cpu_kernels::tiled {

Prepared prepare_planar_convolution(const KernelSpec& spec, const TiledConvolution& p);
Prepared prepare_planar_filter_gradient(const KernelSpec& spec, const TiledConvolution& p);

}  // namespace hetu::cpu_kernels::tiled
