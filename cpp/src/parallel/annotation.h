// Finds, for the graph of one process, the splits that a strategy asks for.
#pragma once

#include "parallel/propagation.h"
#include "parallel/strategy.h"

namespace hetu {

/// What the partitioner starts from. It completes each division from the shardings of the inputs.
struct Annotation {
  /// If the arrangement `settles` with this graph, it learns where weights and nodes lie, and a degree that the graph
  /// cannot follow is an error. Later runs leave whole what they cannot split, such as a batch of too few rows.
  Annotation(const Graph& graph, Arrangement& arrangement, bool settles);

  const Strategy& strategy;
  Propagation cuts;
  std::vector<int> stages;  ///< By instruction, or empty.
  int64_t rows = 1;         ///< Of the whole batch.
  int micro_batches = 1;
  bool has_barrier = false;  ///< The partitioner sets it if some micro-batch's work waits for all the others'.
  std::optional<DType> amp;  ///< What products round their factors to, and so what those can travel in.
};

}  // namespace hetu
