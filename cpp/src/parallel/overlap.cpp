#include "parallel/overlap.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/ordering.h"
#include "parallel/phases.h"
#include "primitives/distributed/replicas.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

constexpr size_t kLeastAlone = size_t{1} << 20;
constexpr size_t kFullBucket = size_t{4} << 20;

void sort_by(Graph& graph, const std::vector<size_t>& keys) {
  std::ranges::stable_sort(graph.order, {}, [&](const Instruction* instruction) { return keys[instruction->index]; });
}

}  // namespace

Merging Buckets::next(size_t bytes) {
  if (bytes >= kLeastAlone) return {Merging::ById, ++last_id_};
  if (!open_ || filled_ + bytes > kFullBucket) std::tie(open_, filled_) = std::pair(++last_id_, 0);
  filled_ += bytes;
  return {Merging::ById, open_.value_or(0)};
}

void reduce_gradients_early(Graph& graph) {
  // The norm of the gradients asks for their sums too.
  for (Instruction* instruction : graph.order)
    instruction->phase = instruction->is(kReplicaSum) ? Phase::Update : instruction->phase;
  settle_phases(graph);
  std::vector<bool> moves(graph.capacity());
  for (const Instruction* instruction : std::views::reverse(graph.order)) {
    const PrimitiveKind kind = instruction->primitive->kind;
    const bool is_light = kind == PrimitiveKind::View || is_pointwise(*instruction);
    const bool follows = kind == PrimitiveKind::Source || (is_light && instruction->phase != Phase::Forward);
    moves[instruction->index] = instruction->is(kReplicaSum) || (moves[instruction->index] && follows);
    for (const Value input : instruction->inputs)
      moves[input.producer->index] = moves[input.producer->index] || moves[instruction->index];
  }
  std::vector<size_t> places = places_of(graph);
  for (const Instruction* instruction : graph.order) {
    if (!moves[instruction->index]) continue;
    size_t& place = places[instruction->index] = 0;
    for (const Value input : instruction->inputs) place = std::max(place, places[input.producer->index]);
  }
  sort_by(graph, places);
}

void mark_weight_gathers(Graph& graph, size_t first) {
  for (Instruction* instruction : std::span(graph.order).subspan(first)) {
    if (instruction->is(kAllGather)) instruction->attributes.add({"of_weights", true});
  }
}

void prefetch_weights(Graph& graph) {
  std::vector<size_t> places = places_of(graph);
  for (size_t& place : places) place = 2 * place + 1;
  std::map<int64_t, size_t> starts;  // by bucket
  std::optional<size_t> last_need;
  for (const Instruction* gather : graph.order) {
    if (!gather->attributes.has("of_weights")) continue;
    // What has to be received first keeps its place among the messages.
    Value shard = gather->inputs[0];
    while ((shard = under_views(shard)).made_by(kEmbed) || shard.made_by(kCopy)) shard = shard.operand(0);
    const Instruction& source = *shard.producer;
    const bool is_at_hand = source.is(kState) || (source.is(kAllGather) && places[source.index] % 2 == 0);
    if (!is_at_hand) continue;
    const size_t need = places[gather->index] - 1;
    const auto [start, is_first] =
        starts.try_emplace(gather->attributes.integer("merging_id"), last_need.value_or(need));
    if (is_first) last_need = need;
    places[gather->index] = start->second;
  }
  if (starts.empty()) return;
  sort_by(graph, places);
  restore_order(graph);
}

}  // namespace hetu
