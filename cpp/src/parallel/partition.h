#pragma once

#include "graph/specialise.h"
#include "parallel/annotation.h"
#include "parallel/topology.h"

namespace hetu {

/// Emits into `local` this worker's part of `whole`, with the communication that it needs. `involved` are the workers
/// of this replica that run the graph. Fetches that are another worker's become `Nothing`.
///
/// Returns this worker's depth in a pipeline: the length of the longest chain of stages that starts with its own, or
/// all the micro-batches of the `annotation` if they cannot overlap so. That is null unless there is a strategy.
int partition(const Graph& whole, Graph& local, const Topology& topology, const ProcessGroup& involved,
              Annotation* annotation, std::vector<FetchForm>& forms);

}  // namespace hetu
