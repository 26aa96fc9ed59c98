#pragma once

#include "graph/lowering.h"
#include "parallel/mesh.h"

namespace hetu {

struct FedNode {
  const NodeData* node;
  ProcessGroup owners;  ///< Those of this replica that are fed it; none for all.
};

/// What one micro-batch was fed, by slot.
struct FedSlots {
  std::vector<FeedType>* types;
  std::span<void* const> addresses;
};

/// Every worker plans the whole graph, but is fed only its own inputs. This tells all of `involved` the types that the
/// owners of each slot were fed, for each micro-batch of a run. Throws if those were fed unlike each other, which
/// it tells from a sample of the values in host memory.
void share_feed_types(const ProcessGroup& involved, const std::vector<FedNode>& slots,
                      std::span<const FedSlots> micro_batches);

}  // namespace hetu
