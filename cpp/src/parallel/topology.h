// Where in a job each node runs, and each state lives.
#pragma once

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "graph/operator.h"
#include "parallel/strategy.h"
#include "parallel/workers.h"

namespace hetu {

/// The distinct placements of `order`, and `fallback`.
std::vector<Placement> placements_of(const std::vector<Node>& order, const std::optional<Placement>& fallback);

/// It is safe on any thread. What it has said of a node changes only by `rearrange`.
class Topology {
 public:
  /// Which trainable variables the parameter servers hold.
  enum class Served : uint8_t { AsPlaced, None, Tables, All };

  struct Options {
    std::optional<Placement> fallback;  ///< For what neither names workers nor is connected to a node that does.
    Served served = Served::AsPlaced;
    bool shard_optimizer = false;
    std::optional<std::vector<Node>> per_rank;  ///< See `Distribution`.
  };

  Topology(Workers workers, Options options) : workers(std::move(workers)), options_(std::move(options)) {}

  /// Null unless a strategy places everything, in which case nodes name no workers.
  std::shared_ptr<const Arrangement> arrangement() const;
  void rearrange(Arrangement arrangement);

  /// Whether placements or a strategy, and not an explicit mode, give the workers their parts and devices.
  bool places_workers() const { return workers.placed() || arrangement() != nullptr; }

  /// Places those of `order`, a topological order, that are new to it.
  void add(const std::vector<Node>& order);

  /// Those of this replica that compute the node, or are fed it. None for a node that follows its data.
  Mesh mesh_of(const NodeData& node) const;

  /// The workers of this replica that a run of `order` needs.
  ProcessGroup involved_in(const std::vector<Node>& order) const;

  /// The layout that a dispatch gives to a tensor.
  Sharding dispatched(const NodeData& dispatch, const Shape& shape) const;

  /// Over this replica; or over all, for what `shard_optimizer` divides among them.
  Sharding state_sharding(const NodeData& owner, size_t slot, const Shape& shape) const;

  /// Where the next value of a variable is computed.
  Sharding update_sharding(const NodeData& variable) const;

  /// The same shards in every replica.
  Sharding in_all_replicas(const Sharding& sharding) const;

  bool on_servers(const NodeData& variable) const;

  /// Whether each replica has values of its own for it.
  bool is_per_rank(const NodeData& variable) const;

  /// Whether some lookup reads it.
  bool is_table(const NodeData& variable) const;

  const Workers workers;

 private:
  struct Entry {
    ProcessGroup team;
    Shape parts;  // of a variable that is dispatched
    bool table = false;
    bool only_table = false;
    bool served = false;
    bool per_rank = false;
  };

  class Placer;

  Entry entry(const NodeData& node) const;
  Sharding variable_sharding(const NodeData& variable) const;
  Sharding arranged(const Arrangement& arrangement, const NodeData& variable, int least_zero) const;

  Options options_;
  std::shared_ptr<const Arrangement> arrangement_;
  mutable std::mutex mutex_;
  std::unordered_map<int64_t, Entry> entries_;
};

}  // namespace hetu
