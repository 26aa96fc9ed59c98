#pragma once

#include "graph/lowering.h"
#include "parallel/sharding.h"

namespace hetu {

struct FedNode {
  const NodeData* node;
  ProcessGroup owners;  ///< Those of this replica that are fed it; none for all.
};

/// Every worker plans the whole graph, but is fed only its own inputs. This tells all of `involved` the types that the
/// owners of each slot were fed, for each micro-batch of a run.
void share_feed_types(const ProcessGroup& involved, const std::vector<FedNode>& slots,
                      std::span<std::vector<FeedType>* const> micro_batches);

}  // namespace hetu
