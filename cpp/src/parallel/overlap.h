// When the weights and the gradients of a strategy travel.
#pragma once

#include "primitives/distributed/communication.h"

namespace hetu {

/// Deals collectives into buckets by sizes that all workers know alike. A large one travels alone, and is not copied.
class Buckets {
 public:
  /// No two of a graph have the same `number`.
  explicit Buckets(int number) : last_id_(int64_t{number} << 32) {}

  Merging next(size_t bytes);
  void close() { open_.reset(); }

 private:
  int64_t last_id_;
  std::optional<int64_t> open_;
  size_t filled_ = 0;
};

/// In the whole graph: settles the phases, and moves the reduction of each gradient up to where that is made, so that
/// it need not be kept.
void reduce_gradients_early(Graph& graph);

/// Marks the gathers from this place in the graph's order on as those of weights.
void mark_weight_gathers(Graph& graph, size_t first);

/// In a worker's graph: starts each bucket of those where the one before it is first needed.
void prefetch_weights(Graph& graph);

}  // namespace hetu
