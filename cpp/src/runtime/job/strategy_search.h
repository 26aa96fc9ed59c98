#pragma once

#include "runtime/cached_plan.h"

namespace hetu {

/// The fastest strategy for a run whose peak fits `memory`, among those that plans made in dry runs have tried. All
/// workers call it, and take the first one's answer. If none fits, it throws and names the memory that would do.
Parallel choose_strategy(const PlanSource& source, const std::vector<FeedType>& feed_types, PlanOptions options,
                         const Job& job, const Cluster& cluster, size_t memory);

}  // namespace hetu
