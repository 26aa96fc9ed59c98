// How one tensor lies over the workers of a job. Its size does not depend on how many they are.
#pragma once

#include <algorithm>
#include <optional>

#include "core/runs.h"
#include "io/box.h"
#include "parallel/mesh.h"

namespace hetu {

/// What differs along one axis of a mesh: a piece of one of the tensor's axes, or a term of the whole.
///
/// That axis is seen as `outer` blocks of `units` equal units. Each worker has a run of units in every block, and the
/// last ones take one each of the remainder. Where there is none, there are as many units as workers.
struct Split {
  static constexpr int kSum = -1;
  static constexpr int kMaximum = -2;

  /// For an axis with `units` in each of `outer` blocks.
  static Split of(MeshAxis over, int axis, int64_t outer, int64_t units) {
    return {axis, outer, units % over.size == 0 ? over.size : units, over};
  }

  static Split terms(MeshAxis over, int reduction = kSum) { return {reduction, 1, 1, over}; }

  bool is_partial() const { return axis < 0; }
  bool is_even() const { return units == over.size; }
  int64_t short_runs() const { return over.size - units % over.size; }
  int64_t first_unit(int index) const {
    return index * (units / over.size) + std::max<int64_t>(index - short_runs(), 0);
  }
  int64_t unit_count(int index) const { return first_unit(index + 1) - first_unit(index); }

  /// Whether they cut different axes, or one cuts only within the units of the other.
  bool cuts_other_units(const Split& other) const;

  /// Whether a tensor can have both.
  bool is_apart_from(const Split& other) const { return over.is_apart_from(other.over) && cuts_other_units(other); }

  auto operator<=>(const Split&) const = default;

  int axis = 0;
  int64_t outer = 1;
  int64_t units = 1;
  MeshAxis over;
};

/// Workers that differ only along other axes than those of the splits have copies. With an empty mesh, every worker has
/// all of the tensor.
struct Sharding {
  /// Axis i is cut into `parts[i]` pieces. The mesh is ordered by copy, then row-major by piece.
  static Sharding pieces(const Mesh& mesh, const Shape& shape, const Shape& parts);

  bool everywhere() const { return mesh.empty(); }
  bool is_partial() const { return !splits.empty() && splits.front().is_partial(); }
  bool has(const Split& split) const;
  bool admits(const Split& split) const;

  /// Null if that axis of the mesh has copies.
  const Split* along(MeshAxis over) const;
  const Split* in_time() const;

  Sharding with(const Split& split) const;
  Sharding without(const Split& split) const;

  /// Splits `axis` evenly within the blocks that it has so far, if they allow it.
  std::optional<Sharding> nested(MeshAxis over, int axis, const Shape& whole) const;

  /// For a tensor that broadcasts to this one: nothing is cut along its axes of extent 1.
  Sharding collapsed_to(const Shape& shape) const;

  /// Without the splits of each axis on which a shard is not in one piece.
  Sharding enclosing_boxes() const;

  /// As many shards, or fewer where a split is uneven, each of which is a box.
  Sharding in_boxes(const Shape& whole) const;

  // Of the shard at a place in the mesh.
  Shape shape_at(int place, const Shape& whole) const;
  Box box_at(int place, const Shape& whole) const;  ///< Only if it is a box.
  Runs runs_at(int place, const Shape& whole, int micro_batch = 0) const;

  /// The ranks that have the same shard as the one at `place`.
  ProcessGroup copies_of(int place) const;

  bool operator==(const Sharding&) const = default;

  Mesh mesh;
  std::vector<Split> splits;  ///< In ascending order, so terms come first.
};

}  // namespace hetu
