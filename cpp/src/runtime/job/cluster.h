#pragma once

#include "runtime/job/job.h"

namespace hetu {

/// The one that the options describe, or else the job's own. All workers measure that together, once in a process, for
/// products in the precision `amp`. A dry run measures this process alone, and for a GPU nothing.
Cluster cluster_of(const Job& job, std::optional<DType> amp);

}  // namespace hetu
