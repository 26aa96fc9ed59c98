#pragma once

#include "hetu/runtime/explanation.h"

namespace hetu {

struct CachedPlan;
struct Plan;

Explanation explanation_of(const Plan& plan);

/// Of one step on this worker. Each kernel takes the time of its arithmetic or of its memory traffic, and a pipeline
/// waits while it fills and drains.
double estimate_seconds(const CachedPlan& cached, const Cluster& cluster);

}  // namespace hetu
