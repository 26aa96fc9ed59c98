#pragma once

#include "cpu/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_max(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels
