#pragma once

#include "compile/passes.h"

namespace hetu {

/// Off the CPU, moves the half-precision copies of the weights that the plan updates to the prologue, and lets each
/// update write them anew in its own pass. Their regions are derived, and `in_commit`.
void renew_copies(Schedule& schedule, size_t max_growth);

}  // namespace hetu
