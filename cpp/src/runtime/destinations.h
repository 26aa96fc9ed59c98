#pragma once

#include "runtime/fetch_list.h"

namespace hetu {

/// Whether a run may compute its results in the caller's memory. See `RunOptions::destinations`.
bool suit_results(std::span<const Tensor> destinations, const CachedPlan& cached, const BoundFeeds& feeds);

}  // namespace hetu
