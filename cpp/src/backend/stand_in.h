#pragma once

#include "backend/backend.h"

namespace hetu {

/// Plans for the CPU take their kernels from `backend`, which is how tests watch them. Call it before any plan is made.
void stand_in_for_cpu(const Backend* backend);

}  // namespace hetu
