#pragma once

#include "graph/lowering.h"

namespace hetu {

/// The float64 count of the earlier runs that drew random numbers. A run that asks for it advances it, once.
Value random_step(const Lowering& op);

}  // namespace hetu
