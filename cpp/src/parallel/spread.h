// How one tensor lies over the workers of a job.
#pragma once

#include <functional>
#include <vector>

#include "hetu/core/shape.h"

namespace hetu {

/// World ranks. None stands for whoever needs the value, each having all of it.
using Team = std::vector<int>;

/// What one worker holds.
struct Share {
  int rank = 0;
  Shape begin;
  Shape size;
  int term = 0;

  bool same_box(const Share& other) const { return begin == other.begin && size == other.size; }
  bool operator==(const Share&) const = default;
};

/// Calls `visit(place in the whole, place in the share, count)` for each run of elements that lie together in both.
void for_each_run(const Share& share, const Shape& whole, const std::function<void(int64_t, int64_t, int64_t)>& visit);

/// The tensor is the sum of its terms, and the boxes of each term tile it. Shares of one term and box are copies.
/// With no shares, every worker has all of it.
struct Spread {
  /// All of it on each of `team`.
  static Spread copies(const Team& team, const Shape& shape);

  /// Axis i is cut into `parts[i]` pieces, the last of which takes the remainder. The team is ordered by copy, then
  /// row-major by piece.
  static Spread pieces(const Team& team, const Shape& shape, const Shape& parts);

  /// Null if that worker holds nothing.
  const Share* of(int rank) const;

  /// How many shares before `share` are copies of it.
  int copy_number(const Share& share) const;

  /// For a tensor that broadcasts to this one: nothing is cut along its axes of extent 1.
  Spread collapsed_to(const Shape& shape) const;

  Team team() const;
  bool everywhere() const { return shares.empty(); }
  bool partial() const;
  bool operator==(const Spread&) const = default;

  std::vector<Share> shares;
};

}  // namespace hetu
