// Converts a tensor from one sharding to another. Every worker works out the conversion, and emits its own part.
#pragma once

#include <set>

#include "parallel/sharding.h"
#include "parallel/workers.h"
#include "primitives/distributed/communication.h"

namespace hetu {

/// A tensor of the whole graph, as one worker has it.
struct Held {
  Sharding sharding;
  Value local;    ///< None if this worker holds no shard.
  int level = 0;  ///< See `note_turn`.
};

/// How the collectives of one conversion travel.
struct Travel {
  Merging merging;
  std::optional<DType> summed_in;  ///< A half type, if terms are to travel in that.

  std::optional<DType> rounded_to;  ///< A half type, if the reader would round the tensor to that anyway.

  /// Whether each micro-batch's terms are reduced among the workers, so that only shards of their sum are kept.
  bool scatters_first = false;
};

class Redistributor {
 public:
  Redistributor(Graph& graph, const Workers& workers) : graph_(graph), workers_(workers) {}

  Held convert(Held from, const Sharding& to, const TensorType& type, const Travel& travel = {});

  /// Whether each worker of `to` already holds what it needs.
  static bool suffices(const Sharding& from, const Sharding& to);

  /// Who sends to whom in the forward phase, if the workers are placed.
  std::set<std::pair<int, int>> forward_edges;

  /// Whether some micro-batch's value has gone against its pass: to an earlier stage going forward, or the reverse.
  bool has_counterflow = false;

 private:
  Held move(Held from, const Sharding& to, const TensorType& type, const Travel& travel);
  Held exchange(const Held& from, const Sharding& to, const TensorType& type);
  int holder_for(const ProcessGroup& holders, int reader) const;
  void send_to(int rank, Value local, const Held& whole);
  Value receive_from(int rank, const TensorType& type, const Held& whole);

  Graph& graph_;
  const Workers& workers_;
};

}  // namespace hetu
