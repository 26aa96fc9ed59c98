// A pipeline runs the forward pass, the backward pass and the update of each micro-batch at different times.
#pragma once

#include <array>
#include <set>

#include "graph/specialise.h"

namespace hetu {

/// Moves each instruction to the latest phase of its inputs, and reads of state and constants to the first.
void settle_phases(Graph& graph);

/// The length of the longest chain of stages that starts with a worker's, given who sends to whom in the forward phase.
/// Workers that send in a circle are one stage.
int depth_of(int rank, const std::set<std::pair<int, int>>& edges);

/// A step as one graph for each phase. What one hands to a later one is among its results, and the other's feeds.
struct PhaseGraphs {
  /// A tensor that is kept for a micro-batch between its phases.
  struct Handover {
    TensorType type;
    Device device;
    bool mean = false;     ///< The update takes the mean over the micro-batches. Each adds to the sum that it is fed.
    bool updates = false;  ///< The update reads it.
  };

  std::array<Graph, 3> graphs;

  /// Feed slot `first_feed + i` is handover i.
  std::vector<Handover> handovers;

  /// What each result of each graph is: a result slot of the step, or `result_count + i` for handover i.
  std::array<std::vector<size_t>, 3> results;
  size_t result_count = 0;
};

/// With `stash_weights`, the backward pass reads the state that its forward pass saw, even if it was updated between.
/// Feed slot `first_feed - 1` is the f64 count of micro-batches.
void split_phases(const Graph& step, size_t first_feed, bool stash_weights, bool results_on_host, PhaseGraphs& phases);

}  // namespace hetu
