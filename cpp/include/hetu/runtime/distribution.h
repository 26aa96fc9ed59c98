// How an executor shares its work with other processes.
#pragma once

#include <cstdint>
#include <optional>

#include "hetu/graph/node.h"
#include "hetu/graph/placement.h"
#include "hetu/parallel/parallel.h"

namespace hetu {

enum class CommMode : uint8_t {
  AllReduce,  ///< Every worker holds every variable.
  Servers,    ///< Parameter servers hold the trainable variables.
  Hybrid,     ///< Servers hold the embedding tables, and workers the rest.
};

enum class GradReduce : uint8_t { Sum, Mean };

enum class Pipeline : uint8_t { GPipe, PipeDream, HetPipe, OneFOneB };

enum class CachePolicy : uint8_t { Lru, Lfu, LfuOpt };

/// For the variables that servers hold.
struct ServerOptions {
  /// The steps that a worker may be ahead of the slowest. 0 is bulk-synchronous, and none asynchronous.
  std::optional<int64_t> staleness;

  bool sparse_pull = true;  ///< Pull only the rows that are looked up.
  bool prefetch = true;     ///< Pull the next batch's rows while this one computes.
  std::optional<CachePolicy> cache;
  int64_t cache_bound = 100;
};

struct Distribution {
  /// Makes each worker of the job a replica, whose data the program divides. Otherwise the placements decide.
  std::optional<CommMode> comm_mode;

  /// For the nodes that name no device.
  std::optional<Placement> placement;

  GradReduce grad_reduce = GradReduce::Mean;  ///< Of the replicas' gradients, on workers and on servers.

  /// The trainable variables of which each replica has its own. By default those between two alltoalls, as experts are.
  std::optional<std::vector<Node>> per_rank;

  std::optional<double> timeout;  ///< Sets `job_timeout`.
  std::optional<Pipeline> pipeline;
  bool shard_optimizer = false;     ///< Each replica keeps a part of the optimizer's state, and updates that part.
  bool sync_batch_norm = false;     ///< Batch norms take their statistics over all replicas.
  std::optional<DType> grad_dtype;  ///< BFloat16, in which the replicas' dense gradients travel and are summed.
  ServerOptions servers;

  /// Has all workers run the program of one process together. It excludes the modes above, and placements.
  std::optional<Parallel> parallel;

  /// For `Parallel::automatic` and the estimates of `explain`. By default the job's own, which is measured.
  std::optional<Cluster> cluster;
};

/// An executor's place in its job.
struct WorkerRole {
  int rank = 0;
  int local_rank = 0;
  int workers = 1;
  int replica = 0;
  int replicas = 1;
  std::optional<CommMode> comm_mode;  ///< As given or derived. None if there is one replica, and no server.
};

}  // namespace hetu
