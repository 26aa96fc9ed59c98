#include "parallel/versions.h"

#include <algorithm>
#include <utility>

#include "parallel/division.h"
#include "parallel/micro_batches.h"
#include "primitives/primitives.h"

// NOLINTBEGIN(misc-no-recursion): through a few views, to what they show
namespace hetu {
namespace {

constexpr int kMostViews = 16;

}  // namespace

Versions::Versions(const Graph& whole, Graph& local, const Topology& topology, bool regathers)
    : redistributor(local, topology.workers),
      local_(local),
      topology_(topology),
      regathers_(regathers),
      versions_(whole.capacity()) {}

void Versions::begin(Instruction& reader) {
  guards_.add(reader);
  local_.origin = reader.origin;
  local_.phase = reader.phase;
  versions_[reader.index].resize(reader.types.size());
}

void Versions::note(Value value, Held held) {
  versions_[value.producer->index][static_cast<size_t>(value.output)].push_back({std::move(held), local_.phase});
}

bool Versions::crosses_replicas(const Sharding& sharding) const {
  const Workers& workers = topology_.workers;
  return workers.replica_count() > 1 && std::ranges::any_of(sharding.mesh.ranks(), [&](int rank) {
    return workers.replica_of(rank) != workers.replica();
  });
}

std::pair<Held, Sharding> Versions::on_common_replicas(Held held, const Sharding& wanted) const {
  if (crosses_replicas(held.sharding) == crosses_replicas(wanted)) return {std::move(held), wanted};
  held.sharding = topology_.in_all_replicas(held.sharding);
  return {std::move(held), topology_.in_all_replicas(wanted)};
}

Held Versions::bring(Value value, const Sharding& wanted, const Travel& travel, bool per_micro_batch) {
  return fetch(value, wanted, {travel, {local_.phase, per_micro_batch}});
}

Held Versions::fetch(Value value, const Sharding& wanted, const Request& request) {
  if (value.made_by(kFill) && !wanted.is_partial()) {
    const int place = wanted.mesh.place_of(topology_.workers.rank());
    if (place < 0) return {wanted};
    return {wanted, fill(local_, {value.dtype(), wanted.shape_at(place, value.shape())},
                         value.producer->attributes.scalar("value"))};
  }
  const auto distance = [&](const Version& version) {
    const auto [held, to] = on_common_replicas(version, wanted);
    const bool is_gone = version.phase > local_.phase ||
                         (version.pass && (version.pass != request.pass || held.sharding.mesh != to.mesh)) ||
                         (version.rounded_to && version.rounded_to != request.travel.rounded_to);
    const auto lacks = [&to = to](const Split& split) { return !to.has(split); };
    return std::tuple(is_gone, !Redistributor::suffices(held.sharding, to), held.sharding.mesh != to.mesh,
                      held.sharding.is_partial(), std::ranges::count_if(held.sharding.splits, lacks),
                      held.sharding != to);
  };
  const Version nearest = *std::ranges::min_element(of(value), {}, distance);
  const auto [held, to] = on_common_replicas(nearest, wanted);
  if (Redistributor::suffices(held.sharding, to)) return redistributor.convert(held, to, value.type());
  if (std::optional<Held> shown = through_view(value, wanted, request)) return *shown;
  require_movable(value);
  if (regathers_ && value.made_by(kState) && local_.phase != Phase::Update &&
      held.sharding.mesh.size() == to.mesh.size() && !Redistributor::suffices({to.mesh, held.sharding.splits}, to)) {
    return gather_weight(value, wanted, request);
  }
  return convert(value, held, to, request.travel);
}

/// Notes the result as a version.
Held Versions::convert(Value value, Held held, const Sharding& to, Travel travel) {
  // Terms are added before they are rounded, and what goes to another stage has other readers there.
  if (value.dtype() != DType::Float32 || held.sharding.is_partial() || held.sharding.mesh != to.mesh)
    travel.rounded_to.reset();
  const DType dtype = travel.rounded_to.value_or(value.dtype());
  if (held.local) held.local = cast(held.local, dtype);
  held = redistributor.convert(std::move(held), to, {dtype, value.shape()}, travel);
  if (held.local) held.local = cast(held.local, value.dtype());
  note(value, held);
  versions_[value.producer->index][static_cast<size_t>(value.output)].back().rounded_to = travel.rounded_to;
  return held;
}

/// What a view shows is converted in its place, so that all its views share that, and a broadcast never travels.
std::optional<Held> Versions::through_view(Value view, const Sharding& wanted, const Request& request) {
  const Instruction& instruction = *view.producer;
  if (instruction.primitive->kind != PrimitiveKind::View || wanted.is_partial() || request.depth == kMostViews)
    return std::nullopt;
  const Value shown = view.operand(0);
  const bool is_alike = shown.count() == view.count() && !instruction.origin.node->op.traits.dispatches &&
                        first(shown).sharding.mesh == first(view).sharding.mesh;
  Division division(instruction);
  if ((!is_alike && !view.made_by(kBroadcast)) || !division.follow(1, wanted)) return std::nullopt;
  Request deeper{request.travel, request.pass, request.depth + 1};
  if (view.made_by(kFullPrecision)) deeper.travel.rounded_to.reset();
  const Held held = fetch(shown, division.sharding_of(0, wanted.mesh), deeper);
  const int place = wanted.mesh.place_of(topology_.workers.rank());
  return Held{wanted, place >= 0 ? division.emit_part(local_, place, {held.local}) : Value{}, held.level};
}

Held Versions::gather_weight(Value state, const Sharding& wanted, const Request& request) {
  // The shard of a weight that two stages share is sent once.
  Held shard = fetch(state, {wanted.mesh, first(state).sharding.splits}, request);
  if (shard.local && request.pass.per_micro_batch) shard.local = for_each_micro_batch(shard.local);
  if (std::exchange(last_phase_, request.pass.phase) != request.pass.phase) weight_buckets_.close();
  Sharding gathered = wanted;
  std::erase_if(gathered.splits, [](const Split& split) { return split.over.is_time(); });
  const size_t before = local_.order.size();
  convert(state, shard, gathered,
          {.merging = weight_buckets_.next(state.type().bytes()), .rounded_to = request.travel.rounded_to});
  mark_weight_gathers(local_, before);
  versions_[state.producer->index][0].back().pass = request.pass;
  return redistributor.convert(of(state).back(), wanted, state.type());
}

void Versions::require_movable(Value value) const {
  const NodeData& reader = *local_.origin.node;
  require(!value.type().csr, ErrorKind::Device, "{}: its sparse input cannot be sent. Place the two on one worker",
          reader);
  require(!value.made_by(kDecide) && guards_.of(value) == Guards::kNone, ErrorKind::Device,
          "{}: a value of a branch cannot be sent. Place the whole branch on the workers of its condition, undivided",
          reader);
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)
