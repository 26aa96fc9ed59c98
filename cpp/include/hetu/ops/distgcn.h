#pragma once

#include "hetu/core/communicator.h"
#include "hetu/graph/node.h"

namespace hetu {

/// How P ranks share a graph of n vertices. With c copies, rank r has block r / c of P / c blocks of rows, each of
/// b = ceil(n c / P) rows. Of those rows of the adjacency it has part r % c of the columns, P / c^2 blocks wide.
struct GraphPartition {
  Communicator group;
  int64_t vertices = 0;
  int replication = 1;  ///< c, whose square must divide P.

  /// The ranks whose gradients for the weight are summed: by default, those with the same part of the columns.
  std::optional<Communicator> weight_group;

  /// How many rows this rank has.
  int64_t own_rows() const;
};

/// This rank's rows of `adjacency @ features @ weight`, by the 1.5D method of Tripathy et al., "Reducing Communication
/// in Graph Neural Network Training" (2020). `weight` may be undefined. The adjacency is fed sparse. The
/// gradient of the weight is summed over the ranks.
Node distgcn_15d_op(const Node& adjacency, const Node& features, const Node& weight, const GraphPartition& partition,
                    const Site& site = {});

}  // namespace hetu
