#pragma once

#include <cstdint>

namespace hetu {

struct Plan;

/// What the host does for the GPUs in a steady run, in which every branch is taken and each loop makes one pass.
struct LaunchCounts {
  int64_t launches = 0;  ///< Of recorded graphs, and of the kernels' steps outside them.
  int64_t waits = 0;     ///< Synchronisations and blocking reads.
};

LaunchCounts count_launches(const Plan& plan);

}  // namespace hetu
