// The workers that a tensor lies over, and the ways to count them off.
#pragma once

#include <compare>
#include <vector>

namespace hetu {

/// World ranks. None stands for whoever needs the value, each having all of it.
using ProcessGroup = std::vector<int>;

/// A process group whose members are known by their places in it. It is one pointer, however many they are.
class Mesh {
 public:
  Mesh() : Mesh(ProcessGroup{}) {}
  explicit Mesh(const ProcessGroup& ranks);
  static Mesh range(int first, int size);

  const ProcessGroup& ranks() const { return *ranks_; }
  int size() const { return static_cast<int>(ranks_->size()); }
  bool empty() const { return ranks_->empty(); }
  int rank_at(int place) const { return (*ranks_)[static_cast<size_t>(place)]; }

  /// Negative for a rank that is no member.
  int place_of(int rank) const;
  bool has(int rank) const { return place_of(rank) >= 0; }

  /// Whether `part` is one of the equal runs of ranks that it is made of. Its members have the same indices in both.
  bool has_block(const Mesh& part) const;

  bool operator==(const Mesh& other) const { return ranks_ == other.ranks_; }

 private:
  const ProcessGroup* ranks_ = nullptr;  // never freed, and shared by equal meshes
  bool is_range_ = false;
};

/// One digit of a worker's place in a mesh.
struct MeshAxis {
  /// Counts the micro-batches, which each worker takes in turn. Graphs are written for the first.
  static MeshAxis in_time(int micro_batches) { return {0, micro_batches}; }

  bool is_time() const { return stride == 0; }
  int index_of(int place) const { return is_time() ? 0 : place / stride % size; }

  /// Whether all pairs of their indices occur.
  bool is_apart_from(MeshAxis other) const;

  auto operator<=>(const MeshAxis&) const = default;

  int stride = 1;
  int size = 1;
};

/// The ranks whose places differ from `place` only along `axes`, of which the first varies fastest.
ProcessGroup group_along(const Mesh& mesh, int place, const std::vector<MeshAxis>& axes);

}  // namespace hetu
