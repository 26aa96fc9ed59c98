// Nodes that talk to other processes. All members of a group must evaluate the same collectives in the same order,
// which is the depth-first order of the fetches. Roots and peers are ranks within the group. A collective's gradient is
// that of the sum of all ranks' objectives, so every member must ask for it.
#pragma once

#include "hetu/core/communicator.h"
#include "hetu/graph/node.h"

namespace hetu {

/// Lets collectives of one kind, group, dtype, reduction and root travel as one, unless one depends on another.
struct FusionOptions {
  int fusion = 0;  ///< 0: never. 1: allreduces, in a few buckets. 2: those of one `id`.
  int64_t id = -1;
};

/// Sums and means have a gradient. The mean of integers is float32.
Node allreduce_op(const Node& x, const Communicator& group, ReduceOp reduction = ReduceOp::Sum,
                  FusionOptions fusion = {}, const Site& site = {});

/// Zeros off the root.
Node reduce_to_root_op(const Node& x, const Communicator& group, int root, ReduceOp reduction = ReduceOp::Sum,
                       FusionOptions fusion = {}, const Site& site = {});

/// Rank i keeps block i of axis 0.
Node reduce_scatter_op(const Node& x, const Communicator& group, ReduceOp reduction = ReduceOp::Sum,
                       FusionOptions fusion = {}, const Site& site = {});

/// The root's `x`. The others give a tensor of its type.
Node broadcast_from_root_op(const Node& x, const Communicator& group, int root, FusionOptions fusion = {},
                            const Site& site = {});

/// The members' tensors, which have one type, joined along axis 0.
Node allgather_op(const Node& x, const Communicator& group, FusionOptions fusion = {}, const Site& site = {});

/// Of n ranks each gets an n-th of the root's `x` along `axis`, rounded down, and the last one also the rest. The
/// others give a tensor of its type. One that lacks the axis is broadcast.
Node scatter_from_root_op(const Node& x, const Communicator& group, int root = 0, int64_t axis = 0,
                          const Site& site = {});

/// The members' tensors joined along `axis`, where their lengths may differ; off the root, zeros. Those that lack the
/// axis are averaged.
Node gather_to_root_op(const Node& x, const Communicator& group, int root = 0, int64_t axis = 0, const Site& site = {});

/// Block i of axis 0 goes to rank i, and block i of the result comes from it.
Node alltoall_op(const Node& x, const Communicator& group, FusionOptions fusion = {}, const Site& site = {});

/// For each rank, how many elements of a flattened tensor are its, and where they start. Without `offsets` they lie one
/// after another.
struct PeerBlocks {
  std::vector<int64_t> counts;
  std::vector<int64_t> offsets;
};

/// The result is a vector that ends with the last block, and is zero between blocks.
Node alltoallv_op(const Node& x, const Communicator& group, const PeerBlocks& sent, const PeerBlocks& received,
                  FusionOptions fusion = {}, const Site& site = {});

/// It has no value, and never waits for the receiver. Messages of one peer and tag arrive in order.
Node pipeline_send_op(const Node& x, const Communicator& group, int destination, int64_t tag = 0,
                      const Site& site = {});

/// Without a `type` it learns that from each message. A gradient with respect to it sends nothing.
Node pipeline_receive_op(const Communicator& group, int source, int64_t tag = 0,
                         const std::optional<TensorType>& type = std::nullopt, const Site& site = {});

/// Where the buckets of a group's `fusion = 1` end: after these positions among its allreduces, or at these percentages
/// of their bytes, which come first. There are at most 8. It holds for the plans that are made from then on.
void set_split_strategy_by_index(const Communicator& group, const std::vector<int64_t>& last_indices);
void set_split_strategy_by_size(const Communicator& group, const std::vector<double>& percentages);

}  // namespace hetu
