#include "parallel/redistribute.h"

#include <algorithm>

#include "primitives/distributed/communication.h"
#include "primitives/section.h"

namespace hetu {
namespace {

// The phases of a pipeline interleave, so each has a tag of its own.
constexpr int64_t kFirstTag = -100;

constexpr int kNoAxis = -1;

using Shards = std::vector<Shard>;

std::optional<Shard> overlap(const Shard& a, const Shard& b) {
  Shard both = a;
  for (int axis = 0; axis < a.size.rank(); ++axis) {
    both.begin[axis] = std::max(a.begin[axis], b.begin[axis]);
    both.size[axis] = std::min(a.begin[axis] + a.size[axis], b.begin[axis] + b.size[axis]) - both.begin[axis];
    if (both.size[axis] <= 0) return std::nullopt;
  }
  return both;
}

bool contains(const Shard& outer, const Shard& inner) {
  for (int axis = 0; axis < outer.size.rank(); ++axis) {
    const int64_t offset = inner.begin[axis] - outer.begin[axis];
    if (offset < 0 || offset + inner.size[axis] > outer.size[axis]) return false;
  }
  return true;
}

/// `part` of a `local` value that is `whole`.
Value cut_out(Value local, const Shard& whole, const Shard& part) {
  Section box(part.size);
  for (int axis = 0; axis < part.size.rank(); ++axis) box.begin[axis] = part.begin[axis] - whole.begin[axis];
  return slice(local, box);
}

/// The axis along which `pieces`, in order, are equal parts of `whole`.
int tiled_axis(const Shards& pieces, const Shard& whole) {
  const auto axis = static_cast<int>(std::ranges::mismatch(pieces.front().size, whole.size).in2 - whole.size.begin());
  if (axis == whole.size.rank() || whole.size[axis] % std::ssize(pieces) != 0) return kNoAxis;
  Shard expected = whole;
  expected.size[axis] /= std::ssize(pieces);
  for (const Shard& piece : pieces) {
    if (!piece.same_box(expected)) return kNoAxis;
    expected.begin[axis] += expected.size[axis];
  }
  return axis;
}

Value swap_with_first(Value x, int axis) {
  Shape permutation = axes_in_order(x.rank());
  std::swap(permutation[0], permutation[axis]);
  return transpose(x, permutation);
}

/// The shards, grouped by `key` in their order.
template <class Key>
std::vector<Shards> grouped(const Sharding& sharding, const Key& key) {
  std::vector<Shards> groups;
  std::vector<decltype(key(sharding.shards.front()))> keys;
  for (const Shard& shard : sharding.shards) {
    const auto own = key(shard);
    const auto place = static_cast<size_t>(std::ranges::find(keys, own) - keys.begin());
    if (place == keys.size()) keys.push_back(own);
    groups.resize(keys.size());
    groups[place].push_back(shard);
  }
  return groups;
}

/// Each has one copy of every term of one box.
std::vector<Shards> summing_groups(const Sharding& sharding) {
  return grouped(sharding, [&](const Shard& shard) { return std::tuple(shard.begin, sharding.copy_number(shard)); });
}

Communicator group_of(const Shards& members) { return Communicator::group(Sharding{members}.team()); }

bool includes(const Shards& group, int rank) { return std::ranges::count(group, rank, &Shard::rank) > 0; }

/// Joins pieces that form a grid.
Value assemble(std::vector<std::pair<Shape, Value>> pieces) {
  std::ranges::sort(pieces, std::ranges::lexicographical_compare, &std::pair<Shape, Value>::first);
  for (int axis = pieces.front().first.rank(); axis-- > 0;) {
    std::vector<std::pair<Shape, Value>> joined;
    for (auto next = pieces.begin(); next != pieces.end();) {
      const Shape row = next->first.slice(0, axis);
      Values parts;
      for (; next != pieces.end() && next->first.slice(0, axis) == row; ++next) parts.push_back(next->second);
      joined.emplace_back(row, concat(parts, axis));
    }
    pieces = std::move(joined);
  }
  return pieces.front().second;
}

}  // namespace

bool Redistributor::suffices(const Sharding& from, const Sharding& to) {
  return from.everywhere() || (!from.partial() && std::ranges::all_of(to.shards, [&](const Shard& wanted) {
    const Shard* own = from.of(wanted.rank);
    return own != nullptr && contains(*own, wanted);
  }));
}

Held Redistributor::convert(Held from, const Sharding& to, DType dtype) {
  if (from.sharding.partial()) {
    if (const std::optional<Held> scattered = reduce_scatter(from, to)) return *scattered;
    from = reduce(from, false);
  }
  if (!suffices(from.sharding, to)) {
    const std::optional<Held> gathered = all_gather(from, to);
    return gathered ? *gathered : exchange(from, to, dtype);
  }
  const Shard* wanted = to.of(rank());
  if (wanted == nullptr) return {to};
  const Shard whole{rank(), Shape::filled(from.local.rank(), 0), from.local.shape()};
  return {to, cut_out(from.local, from.sharding.everywhere() ? whole : *from.sharding.of(rank()), *wanted)};
}

Held Redistributor::reduce(const Held& from, bool buckets) {
  Held sum = from;
  for (Shard& shard : sum.sharding.shards) shard.term = 0;
  for (const Shards& group : summing_groups(from.sharding)) {
    if (!includes(group, rank())) continue;
    const Merging merging{buckets ? Merging::Gradients : Merging::Never};
    sum.local = from.summed_in ? sum_in_half(kAllReduce, from.local, group_of(group), *from.summed_in, merging)
                               : all_reduce(from.local, group_of(group), ReduceOp::Sum, merging);
  }
  return sum;
}

std::optional<Held> Redistributor::reduce_scatter(const Held& from, const Sharding& to) {
  if (from.sharding.team() != to.team()) return std::nullopt;
  std::optional<std::pair<Shards, int>> own;
  for (const Shards& group : summing_groups(from.sharding)) {
    Shards pieces;
    for (const Shard& member : group) pieces.push_back(*to.of(member.rank));
    const int axis = tiled_axis(pieces, group.front());
    if (axis == kNoAxis) return std::nullopt;
    if (includes(group, rank())) own = {group, axis};
  }
  if (!own) return Held{to};
  const auto& [group, axis] = *own;
  const Value terms = swap_with_first(from.local, axis);
  const Value piece = from.summed_in ? sum_in_half(kReduceScatter, terms, group_of(group), *from.summed_in)
                                     : hetu::reduce_scatter(terms, group_of(group));
  return Held{to, swap_with_first(piece, axis)};
}

std::optional<Held> Redistributor::all_gather(const Held& from, const Sharding& to) {
  if (from.sharding.team() != to.team()) return std::nullopt;
  const auto key = [&](const Shard& shard) {
    return std::tuple(to.of(shard.rank)->begin, from.sharding.copy_number(shard));
  };
  std::optional<std::pair<Shards, int>> own;
  for (const Shards& group : grouped(from.sharding, key)) {
    const int axis = tiled_axis(group, *to.of(group.front().rank));
    if (axis == kNoAxis) return std::nullopt;
    if (includes(group, rank())) own = {group, axis};
  }
  if (!own) return Held{to};
  const auto& [group, axis] = *own;
  return Held{to, swap_with_first(hetu::all_gather(swap_with_first(from.local, axis), group_of(group)), axis)};
}

// The reader itself if it can be; or else one of its replica, and not the same for all readers.
Shard Redistributor::holder_for(const Sharding& from, const Shard& box, int reader) const {
  const Workers& workers = topology_.workers;
  std::vector<const Shard*> near;
  for (const Shard& shard : from.shards) {
    if (!shard.same_box(box)) continue;
    if (shard.rank == reader) return shard;
    if (workers.replica_of(shard.rank) == workers.replica_of(reader)) near.push_back(&shard);
  }
  return near.empty() ? box : *near[static_cast<size_t>(reader) % near.size()];
}

Held Redistributor::exchange(const Held& from, const Sharding& to, DType dtype) {
  const Communicator world = Communicator::world();
  const int64_t tag = kFirstTag + static_cast<int64_t>(graph_.phase);
  const std::vector<Shards> boxes = grouped(from.sharding, [](const Shard& shard) { return shard.begin; });
  Shards awaited;
  for (const Shard& wanted : to.shards) {
    for (const Shards& copies : boxes) {
      const Shard holder = holder_for(from.sharding, copies.front(), wanted.rank);
      const std::optional<Shard> piece = overlap(holder, wanted);
      if (!piece) continue;
      if (graph_.phase == Phase::Forward) forward_edges.emplace(holder.rank, wanted.rank);
      if (wanted.rank == rank()) awaited.push_back(*piece);
      else if (holder.rank == rank()) send(cut_out(from.local, holder, *piece), world, wanted.rank, tag);
    }
  }
  const Shard* wanted = to.of(rank());
  if (wanted == nullptr) return {to};
  std::vector<std::pair<Shape, Value>> pieces;
  for (const Shard& piece : awaited) {
    pieces.emplace_back(piece.begin, piece.rank == rank()
                                         ? cut_out(from.local, *from.sharding.of(rank()), piece)
                                         : receive(graph_, {dtype, piece.size}, world, piece.rank, tag));
  }
  return {to, pieces.empty() ? fill(graph_, {dtype, wanted->size}, 0) : assemble(std::move(pieces))};
}

Value Redistributor::gather_replicas(Value local) {
  return hetu::all_gather(local, Communicator::group(topology_.workers.peers(rank())));
}

}  // namespace hetu
