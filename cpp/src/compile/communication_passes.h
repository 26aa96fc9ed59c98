// The passes over what talks to other processes.
#pragma once

#include "compile/passes.h"

namespace hetu {

/// Merges the collectives that allow it. It runs before any optional pass and whether or not the plan is optimised, and
/// goes by the collectives' order and types alone, so that all ranks make the same transfers whatever their batches
/// are.
void fuse_collectives(Graph& graph);

/// The lane of all that communicates, but for the collectives of a GPU: one thread of the host keeps them in order.
inline constexpr Lane kCommunicationLane{cpu(), LaneRole::Communication};

/// Optional. Lets the members of a bucket be computed in their places, which saves their copies.
void fill_buckets_in_place(Schedule& schedule);

}  // namespace hetu
