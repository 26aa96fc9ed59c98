// Converts a tensor from one sharding to another. Every worker works out the whole conversion, and emits its own part.
#pragma once

#include <set>

#include "parallel/topology.h"

namespace hetu {

/// A tensor of the whole graph, as one worker has it.
struct Held {
  Sharding sharding;
  Value local;                     ///< None if this worker holds no shard.
  std::optional<DType> summed_in;  ///< A half type, if its terms are to travel in that.
};

class Redistributor {
 public:
  Redistributor(Graph& graph, const Topology& topology) : graph_(graph), topology_(topology) {}

  /// `to` has one term.
  Held convert(Held from, const Sharding& to, DType dtype);

  /// Sums the terms, each among those that hold its box. With `buckets`, the sum may wait to travel with others.
  Held reduce(const Held& from, bool buckets);

  /// The values of all replicas, joined along axis 0.
  Value gather_replicas(Value local);

  /// Whether each worker of `to` already holds what it needs.
  static bool suffices(const Sharding& from, const Sharding& to);

  /// Who sends to whom in the forward phase.
  std::set<std::pair<int, int>> forward_edges;

 private:
  int rank() const { return topology_.workers.rank(); }
  std::optional<Held> reduce_scatter(const Held& from, const Sharding& to);
  std::optional<Held> all_gather(const Held& from, const Sharding& to);
  Held exchange(const Held& from, const Sharding& to, DType dtype);
  Shard holder_for(const Sharding& from, const Shard& box, int reader) const;

  Graph& graph_;
  const Topology& topology_;
};

}  // namespace hetu
