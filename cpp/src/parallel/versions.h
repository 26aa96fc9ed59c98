// The shardings that the values of a whole graph have been given so far, and how a reader gets the one that it wants.
#pragma once

#include "graph/control_primitives.h"
#include "parallel/overlap.h"
#include "parallel/redistribute.h"
#include "parallel/topology.h"

namespace hetu {

class Versions {
 public:
  /// With `regathers`, a gathered weight serves only one pass of one micro-batch, so that it is not kept.
  Versions(const Graph& whole, Graph& local, const Topology& topology, bool regathers);

  /// Call it for each instruction in turn. The conversions that follow are for it.
  void begin(Instruction& reader);
  void note(Value value, Held held);

  /// As it was made.
  const Held& first(Value value) const { return of(value).front(); }

  /// `per_micro_batch` says whether the reader runs for each of them.
  Held bring(Value value, const Sharding& wanted, const Travel& travel = {}, bool per_micro_batch = false);

  bool crosses_replicas(const Sharding& sharding) const;

  Redistributor redistributor;

 private:
  /// Whom a gathered weight serves.
  struct Pass {
    Phase phase;
    bool per_micro_batch;

    bool operator==(const Pass&) const = default;
  };

  struct Version : Held {
    Phase phase;
    std::optional<Pass> pass;
    std::optional<DType> rounded_to;
  };

  struct Request {
    Travel travel;
    Pass pass;
    int depth = 0;  // of views
  };

  const std::vector<Version>& of(Value value) const {
    return versions_[value.producer->index][static_cast<size_t>(value.output)];
  }

  std::pair<Held, Sharding> on_common_replicas(Held held, const Sharding& wanted) const;
  Held fetch(Value value, const Sharding& wanted, const Request& request);
  std::optional<Held> through_view(Value view, const Sharding& wanted, const Request& request);
  Held convert(Value value, Held held, const Sharding& to, Travel travel);
  Held gather_weight(Value state, const Sharding& wanted, const Request& request);
  void require_movable(Value value) const;

  Graph& local_;
  const Topology& topology_;
  bool regathers_;
  Guards guards_;
  Buckets weight_buckets_{1};
  Phase last_phase_ = Phase::Forward;
  std::vector<std::vector<std::vector<Version>>> versions_;  // by instruction and output
};

}  // namespace hetu
