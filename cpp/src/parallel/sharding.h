// How one tensor lies over the workers of a job.
#pragma once

#include <functional>
#include <vector>

#include "hetu/core/shape.h"

namespace hetu {

/// World ranks. None stands for whoever needs the value, each having all of it.
using ProcessGroup = std::vector<int>;

/// What one worker holds.
struct Shard {
  int rank = 0;
  Shape begin;
  Shape size;
  int term = 0;

  bool same_box(const Shard& other) const { return begin == other.begin && size == other.size; }
  bool operator==(const Shard&) const = default;
};

/// Calls `visit(place in the whole, place in the shard, count)` for each run of elements that lie together in both.
void for_each_run(const Shard& shard, const Shape& whole, const std::function<void(int64_t, int64_t, int64_t)>& visit);

/// The tensor is the sum of its terms, and the boxes of each term tile it. Shards of one term and box are copies.
/// With no shards, every worker has all of it.
struct Sharding {
  /// All of it on each of `team`.
  static Sharding copies(const ProcessGroup& team, const Shape& shape);

  /// Axis i is cut into `parts[i]` pieces, the last of which takes the remainder. The team is ordered by copy, then
  /// row-major by piece.
  static Sharding pieces(const ProcessGroup& team, const Shape& shape, const Shape& parts);

  /// Null if that worker holds nothing.
  const Shard* of(int rank) const;

  /// How many shards before `shard` are copies of it.
  int copy_number(const Shard& shard) const;

  /// For a tensor that broadcasts to this one: nothing is cut along its axes of extent 1.
  Sharding collapsed_to(const Shape& shape) const;

  ProcessGroup team() const;
  bool everywhere() const { return shards.empty(); }
  bool partial() const;
  bool operator==(const Sharding&) const = default;

  std::vector<Shard> shards;
};

}  // namespace hetu
