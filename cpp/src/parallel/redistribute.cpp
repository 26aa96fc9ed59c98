#include "parallel/redistribute.h"

#include <algorithm>
#include <map>

#include "parallel/micro_batches.h"
#include "parallel/resplit.h"
#include "primitives/section.h"

namespace hetu {
namespace {

// The phases of a pipeline interleave, so each has a tag of its own.
constexpr int64_t kFirstTag = -100;

/// Whether the workers of `mesh` have the tensor among themselves.
bool lies_within(const Sharding& sharding, const Mesh& mesh) {
  if (sharding.everywhere()) return true;
  if (sharding.mesh.has_block(mesh)) {
    return std::ranges::all_of(sharding.splits, [&](const Split& split) {
      return split.over.is_time() || mesh.size() % (split.over.stride * split.over.size) == 0;
    });
  }
  return sharding.splits.empty() &&
         std::ranges::all_of(mesh.ranks(), [&](int rank) { return sharding.mesh.has(rank); });
}

/// `part` of a `local` value that is `whole`.
Value cut_out(Value local, const Box& whole, const Box& part) {
  Section box(part.size);
  for (int axis = 0; axis < part.size.rank(); ++axis) box.begin[axis] = part.begin[axis] - whole.begin[axis];
  return slice(local, box);
}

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

/// The part of `sharding` that is in boxes, and the same for all micro-batches.
Sharding plain_boxes(Sharding sharding) {
  std::erase_if(sharding.splits, [](const Split& split) { return split.is_partial() || split.over.is_time(); });
  return sharding.enclosing_boxes();
}

}  // namespace

bool Redistributor::suffices(const Sharding& from, const Sharding& to) {
  return lies_within(from, to.mesh) &&
         std::ranges::all_of(from.splits, [&](const Split& split) { return to.has(split); });
}

Held Redistributor::convert(Held from, const Sharding& to, const TensorType& type, const Travel& travel) {
  if (!lies_within(from.sharding, to.mesh)) from = move(std::move(from), to, type, travel);
  const int place = to.mesh.place_of(workers_.rank());
  from.sharding.mesh = to.mesh;
  if (place < 0) from.local = {};
  return resplit(std::move(from), to.splits, type.shape, place, travel);
}

/// Brings it to the mesh of `to`, with as few elements as can be.
Held Redistributor::move(Held from, const Sharding& to, const TensorType& type, const Travel& travel) {
  const Mesh mesh = from.sharding.mesh;
  const int place = mesh.place_of(workers_.rank());
  const bool is_counterpart =
      mesh.size() == to.mesh.size() && std::ranges::none_of(to.mesh.ranks(), [&](int rank) { return mesh.has(rank); });
  if (!is_counterpart) {
    const Sharding boxes = plain_boxes(from.sharding);
    return exchange(resplit(std::move(from), boxes.splits, type.shape, place, travel), plain_boxes(to), type);
  }
  Sharding sent = from.sharding;
  std::erase_if(sent.splits,
                [&](const Split& split) { return split.is_partial() || (split.over.is_time() && !to.has(split)); });
  for (const Split& split : to.splits) {
    if (!split.is_partial() && sent.admits(split)) sent = sent.with(split);
  }
  Held held = resplit(std::move(from), sent.splits, type.shape, place, travel);
  const bool goes_on = mesh.rank_at(0) < to.mesh.rank_at(0);
  has_counterflow |= sent.in_time() != nullptr && goes_on != (graph_.phase == Phase::Forward);
  for (int each = 0; workers_.placed() && graph_.phase == Phase::Forward && each < mesh.size(); ++each)
    forward_edges.emplace(mesh.rank_at(each), to.mesh.rank_at(each));
  if (place >= 0) send_to(to.mesh.rank_at(place), held.local, held);
  const int own = to.mesh.place_of(workers_.rank());
  if (own >= 0) held.local = receive_from(mesh.rank_at(own), {type.dtype, sent.shape_at(own, type.shape)}, held);
  return held;
}

// The reader itself if it can be; or else one of its replica, and not the same for all readers.
int Redistributor::holder_for(const ProcessGroup& holders, int reader) const {
  if (std::ranges::count(holders, reader) > 0) return reader;
  ProcessGroup near;
  std::ranges::copy_if(holders, std::back_inserter(near),
                       [&](int rank) { return workers_.replica_of(rank) == workers_.replica_of(reader); });
  return near.empty() ? holders.front() : near[static_cast<size_t>(reader) % near.size()];
}

Held Redistributor::exchange(const Held& from, const Sharding& to, const TensorType& type) {
  const int rank = workers_.rank();
  const Mesh& mesh = from.sharding.mesh;
  std::map<std::vector<int64_t>, std::pair<Box, ProcessGroup>> shards;  // with their holders
  for (int place = 0; place < mesh.size(); ++place) {
    const Box box = from.sharding.box_at(place, type.shape);
    auto& [known, holders] = shards[{box.begin.begin(), box.begin.end()}];
    known = box;
    holders.push_back(mesh.rank_at(place));
  }
  const bool notes_edges = workers_.placed() && graph_.phase == Phase::Forward;
  std::vector<std::pair<Box, int>> awaited;
  for (const auto& [begin, shard] : shards) {
    const auto& [box, holders] = shard;
    const bool concerns_all = notes_edges || std::ranges::count(holders, rank) > 0;
    for (const int reader : concerns_all ? to.mesh.ranks() : ProcessGroup{rank}) {
      if (!to.mesh.has(reader)) continue;
      const Box piece = box.overlap(to.box_at(to.mesh.place_of(reader), type.shape));
      if (piece.empty()) continue;
      const int holder = holder_for(holders, reader);
      if (notes_edges) forward_edges.emplace(holder, reader);
      if (reader == rank) awaited.emplace_back(piece, holder);
      else if (holder == rank) send_to(reader, cut_out(from.local, box, piece), from);
    }
  }
  if (!to.mesh.has(rank)) return {to, {}, from.level};
  std::vector<std::pair<Shape, Value>> pieces;
  pieces.reserve(awaited.size());
  for (const auto& [piece, holder] : awaited) {
    pieces.emplace_back(
        piece.begin, holder == rank ? cut_out(from.local, from.sharding.box_at(mesh.place_of(rank), type.shape), piece)
                                    : receive_from(holder, {type.dtype, piece.size}, from));
  }
  const TensorType own{type.dtype, to.shape_at(to.mesh.place_of(rank), type.shape)};
  return {to, pieces.empty() ? fill(graph_, own, 0) : assemble(std::move(pieces)), from.level};
}

void Redistributor::send_to(int rank, Value local, const Held& whole) {
  send(local, Communicator::world(), rank, kFirstTag + static_cast<int64_t>(graph_.phase));
  note_turn(*graph_.order.back(), whole.level, whole.sharding.in_time() != nullptr);
}

Value Redistributor::receive_from(int rank, const TensorType& type, const Held& whole) {
  const Value value =
      receive(graph_, type, Communicator::world(), rank, kFirstTag + static_cast<int64_t>(graph_.phase));
  note_turn(*value.producer, whole.level, whole.sharding.in_time() != nullptr);
  return value;
}

}  // namespace hetu
