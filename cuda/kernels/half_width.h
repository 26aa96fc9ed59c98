#pragma once

#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

using PrepareKernel = std::function<Prepared(const KernelSpec&)>;

/// Lets a kernel of float32 take operands of half width: it works on copies in the workspace, which lie as they do.
PrepareKernel in_float32(PrepareKernel prepare);

/// As `either`, where only the library may take half width as it is.
PrepareKernel either_in_any_width(Libraries::Prepare library, Libraries::Prepare own);

}  // namespace hetu::gpu_kernels
