// What a `Parallel` means for a job's workers and for its weights.
#pragma once

#include <unordered_map>

#include "graph/operator.h"
#include "hetu/parallel/parallel.h"
#include "parallel/sharding.h"

namespace hetu {

/// Ranks count through the tensor axis first, so that its many collectives stay within a host, and the stages last.
struct Strategy {
  /// Throws unless the degrees fit the count of workers.
  Strategy(const Parallel& wanted, int workers);

  /// Whether the graph decides where weights lie, and not only their shapes.
  bool follows_graph() const { return degrees.tensor > 1 || degrees.pipeline > 1 || degrees.expert > 1; }

  /// Shares a weight out among the workers that `sharding` gives copies, as far as its sizes allow.
  Sharding without_copies(Sharding sharding, const Shape& shape, bool by_columns) const;

  Parallel degrees;
  MeshAxis tensor;
  MeshAxis context;
  MeshAxis expert;
  MeshAxis data;
  Mesh all;
  std::vector<Mesh> stages;
};

/// A strategy, and what it has made of the graph.
struct Arrangement {
  Strategy strategy;
  bool is_settled = false;
  std::unordered_map<int64_t, Sharding> weights;  ///< By variable, and before `without_copies`.
  std::unordered_map<int64_t, int> stages;        ///< By node.
  int64_t rows_at_once = INT64_MAX;               ///< That a worker has of one micro-batch.
  std::optional<size_t> memory_limit;             ///< Under which the strategy was chosen.
};

/// Whether it is a variable that is worth a place of its own. Every worker has any other state.
bool is_weight(const NodeData& node);

}  // namespace hetu
