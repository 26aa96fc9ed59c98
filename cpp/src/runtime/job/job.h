// An executor's part in a job of several processes.
#pragma once

#include "hetu/runtime/executor.h"
#include "parallel/topology.h"

namespace hetu {

class ServedVariables;

/// What the executors that share one store have settled with the other workers.
struct Job {
  /// Joins the other workers, if `order` or the options ask for any.
  Job(const std::vector<Node>& order, const ExecutorOptions& executor);

  /// Whether there are several workers that talk to each other.
  bool divided() const { return topology && topology->workers.size() > 1 && !servers_only; }

  /// Whether all state lies where it will stay. Under a strategy it may not, until the first run that trains.
  bool is_settled() const { return !options.parallel || topology->arrangement()->is_settled; }

  /// Whether each worker has the `digest` that those of the other replicas with its part have. All workers call it.
  bool replicas_agree(uint64_t digest) const;

  /// The device of this process that holds what names `named`.
  Device place(const std::optional<Device>& named) const;

  /// Gives each copy of a variable's share the value of the first. All workers call it.
  void equalise(const NodeData& variable, const Sharding& sharding, const Tensor& tensor) const;

  Distribution options;
  std::unique_ptr<Topology> topology;        ///< Null for a process that works alone, and in no pipeline.
  std::shared_ptr<ServedVariables> servers;  ///< Null unless they hold some variable.
  bool servers_only;                         ///< The workers talk only to the servers, and need no MPI.
  std::optional<WorkerRole> role;
  Device device;
  uint64_t seed = 0;
};

}  // namespace hetu
