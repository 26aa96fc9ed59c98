#pragma once

#include "backend/kernel_support.h"

namespace hetu::cuda {

/// The kernel of each primitive: a library's where there is one, and else our own.
KernelList kernel_table();

}  // namespace hetu::cuda
