#include <algorithm>
#include <map>
#include <queue>
#include <set>
#include <utility>

#include "compile/communication_passes.h"
#include "compile/graph/buckets.h"
#include "graph/operator.h"
#include "graph/ordering.h"
#include "primitives/distributed/communication.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Merging::Mode mode_of(const Instruction& instruction) {
  if (!is_among_all(*instruction.primitive)) return Merging::Never;
  return static_cast<Merging::Mode>(instruction.attributes.integer("merging"));
}

/// Whether its place among the others of its kind matters.
bool is_ordered(const Instruction& instruction) { return instruction.primitive->effect && !instruction.is(kResult); }

/// Whether a run may stop there, to go on with another plan.
bool is_border(const Instruction& instruction) {
  return instruction.is(kExpectMessage) || instruction.is(kExpectLengths);
}

Communicator group_of(const Instruction& collective) {
  return Communicator::from_id(collective.attributes.integer("group"));
}

/// Equal for those that may travel as one. The device is left out, since it need not be alike on all ranks.
using BucketKey = std::tuple<const Primitive*, DType, std::array<int64_t, 6>>;

BucketKey bucket_key(const Instruction& collective, int guard) {
  const auto of = [&](std::string_view name) { return collective.attributes.integer(name); };
  return {collective.primitive,
          collective.types[0].dtype,
          {of("group"), of("reduction"), of("root"), of("merging"), of("merging_id"), guard}};
}

/// One gather or reduce-scatter in the place of `members`, whose results it returns. For each rank it has a block of
/// each member.
Values merge_blocks(const std::vector<Instruction*>& members) {
  const Instruction& first = *members.front();
  const int64_t ranks = group_of(first).size();
  const int64_t blocks = first.is(kReduceScatter) ? ranks : 1;
  Values inputs;
  for (const Instruction* member : members)
    inputs.push_back(reshape(member->inputs[0], {blocks, member->inputs[0].shape().elements() / blocks}));
  const Value input = concat(inputs, 1);
  const Value output = emit(*first.primitive, {input}, {ranks / blocks, input.shape()[1]}, first.attributes);
  Values results;
  int64_t offset = 0;
  for (size_t i = 0; i < members.size(); offset += inputs[i++].shape()[1])
    results.push_back(reshape(slice_axis(output, 1, offset, inputs[i].shape()[1]), members[i]->types[0].shape));
  return results;
}

/// The same for alltoalls, whose blocks may differ in length.
Values merge_uneven_blocks(const std::vector<Instruction*>& members) {
  std::vector<Counts> sent;
  std::vector<Counts> received;
  for (const Instruction* member : members) {
    sent.push_back(counts_of(member->attributes.integer("sent")));
    received.push_back(counts_of(member->attributes.integer("received")));
  }
  Values pieces;
  Counts all_sent(sent[0].size());
  Counts taken(members.size());
  for (size_t rank = 0; rank < all_sent.size(); ++rank) {
    for (size_t i = 0; i < members.size(); ++i) {
      pieces.push_back(slice_axis(flattened(members[i]->inputs[0]), 0, taken[i], sent[i][rank]));
      taken[i] += sent[i][rank];
      all_sent[rank] += sent[i][rank];
    }
  }
  Counts all_received(received[0].size());
  for (const Counts& counts : received) std::ranges::transform(all_received, counts, all_received.begin(), std::plus());

  const Value output = all_to_all(concat(pieces, 0), group_of(*members.front()), all_sent, all_received);

  std::vector<Values> parts(members.size());
  int64_t offset = 0;
  for (size_t rank = 0; rank < all_received.size(); ++rank) {
    for (size_t i = 0; i < members.size(); ++i) {
      parts[i].push_back(slice_axis(output, 0, std::exchange(offset, offset + received[i][rank]), received[i][rank]));
    }
  }
  Values results;
  for (size_t i = 0; i < members.size(); ++i)
    results.push_back(reshape(concat(parts[i], 0), members[i]->types[0].shape));
  return results;
}

/// The same for those that keep their types, which `assign_layouts` lays side by side.
Values merge_whole(const std::vector<Instruction*>& members) {
  const Instruction& first = *members.front();
  Values inputs;
  std::vector<TensorType> types;
  for (const Instruction* member : members) {
    inputs.push_back(member->inputs[0]);
    types.push_back(member->types[0]);
  }
  const Value merged = first.graph->emit(*first.primitive, inputs, types, first.attributes);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = merged.sibling(static_cast<int>(i));
  return inputs;
}

/// Sorts the graph by `places`, but holds each instruction back until its inputs have come.
void sort_by_places(Graph& graph, const std::vector<size_t>& places) {
  std::vector<std::vector<Instruction*>> readers(graph.capacity());
  std::vector<size_t> missing(graph.capacity());
  const auto later = [&](const Instruction* a, const Instruction* b) {
    return std::pair(places[a->index], a->index) > std::pair(places[b->index], b->index);
  };
  std::priority_queue<Instruction*, std::vector<Instruction*>, decltype(later)> ready(later);
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    for (const Value input : instruction->inputs) readers[input.producer->index].push_back(instruction);
    missing[instruction->index] = instruction->inputs.size();
    if (instruction->inputs.empty()) ready.push(instruction);
  }
  while (!ready.empty()) {
    graph.order.push_back(ready.top());
    ready.pop();
    for (Instruction* reader : readers[graph.order.back()->index]) {
      if (--missing[reader->index] == 0) ready.push(reader);
    }
  }
}

class CollectiveFusion {
 public:
  explicit CollectiveFusion(Graph& graph) : graph_(graph), places_(places_of(graph)), awaits_(graph.capacity()) {}

  void run() {
    Guards guards;
    for (Instruction* instruction : graph_.order) {
      guards.add(*instruction);
      add(*instruction, guards.of(*instruction));
    }
    std::vector<Bucket> buckets;
    for (const Run& run : runs_) cut(run.members, buckets);
    const auto last_place = [&](const Bucket& bucket) { return places_[bucket.back()->index]; };
    std::ranges::sort(buckets, {}, last_place);
    for (const Bucket& bucket : buckets) {
      merge(bucket, mode_of(*bucket.back()) == Merging::ById ? last_place(bucket) : hoist(bucket));
    }
    sort_by_places(graph_, places_);
  }

 private:
  using Bucket = std::vector<Instruction*>;

  /// Collectives of one key, none of which another effect needs before the last.
  struct Run {
    Bucket members;
    bool open = true;
  };

  void add(Instruction& instruction, int guard) {
    std::vector<size_t>& awaited = awaits_[instruction.index];
    for (const Value input : instruction.inputs) {
      for (const size_t run : awaits_[input.producer->index]) {
        if (runs_[run].open && std::ranges::count(awaited, run) == 0) awaited.push_back(run);
      }
    }
    if (!is_ordered(instruction)) return;
    for (const size_t run : std::exchange(awaited, {})) runs_[run].open = false;
    if (is_border(instruction)) latest_.clear();
    if (mode_of(instruction) != Merging::Gradients)
      fixed_.emplace_back(places_[instruction.index], instruction.primitive);
    if (mode_of(instruction) == Merging::Never) return;
    const auto [entry, added] = latest_.try_emplace(bucket_key(instruction, guard));
    if (added || !runs_[entry->second].open) {
      entry->second = runs_.size();
      runs_.emplace_back();
    }
    runs_[entry->second].members.push_back(&instruction);
    awaited = {entry->second};
  }

  static void cut(const Bucket& members, std::vector<Bucket>& buckets) {
    if (mode_of(*members.front()) == Merging::ById) {
      buckets.push_back(members);
      return;
    }
    if (!keeps_type(*members.front()->primitive)) {
      // These are copied into their bucket, and are there to save memory.
      constexpr size_t kFullBucket = size_t{1} << 20;
      size_t bytes = kFullBucket + 1;
      for (Instruction* member : members) {
        const size_t size = member->inputs[0].type().bytes();
        if (bytes + size > kFullBucket) buckets.emplace_back();
        bytes = buckets.back().empty() ? size : bytes + size;
        buckets.back().push_back(member);
      }
      return;
    }
    std::vector<size_t> sizes;
    sizes.reserve(members.size());
    for (const Instruction* member : members) sizes.push_back(member->types[0].bytes());
    const std::vector<bool> ends = bucket_ends(group_of(*members.front()), sizes);
    for (size_t i = 0; i < members.size(); ++i) {
      if (i == 0 || ends[i - 1]) buckets.emplace_back();
      buckets.back().push_back(members[i]);
    }
  }

  /// The place where the bucket's members exist. What its own node does to them, such as scaling, moves there too.
  size_t hoist(const Bucket& bucket) {
    const Instruction& last = *bucket.back();
    // Only of replicas is it known that all of them would overtake the same collectives.
    const bool of_replicas = last.phase == Phase::Update || last.origin.node->op.traits.optimizes;
    for (const auto& [place, primitive] : fixed_) {
      const bool overtaken = of_replicas && is_among_all(*primitive);
      if (place < places_[last.index] && !overtaken) hoisted_to_ = std::max(hoisted_to_, place);
    }
    std::set<size_t> moving;
    for (Bucket open = bucket; !open.empty();) {
      const Instruction& reader = *open.back();
      open.pop_back();
      for (const Value input : reader.inputs) {
        Instruction& maker = *input.producer;
        const PrimitiveKind kind = maker.primitive->kind;
        const bool is_own = kind == PrimitiveKind::Elementwise && maker.origin.node == last.origin.node;
        const bool moves = is_own || kind == PrimitiveKind::Source || kind == PrimitiveKind::View || maker.is(kCopy);
        if (!moves) hoisted_to_ = std::max(hoisted_to_, places_[maker.index]);
        else if (moving.insert(maker.index).second) open.push_back(&maker);
      }
    }
    for (const size_t index : moving) places_[index] = std::min(places_[index], hoisted_to_);
    return hoisted_to_;
  }

  /// The members become views of one collective, which follows the instruction at `place`.
  void merge(const Bucket& members, size_t place) {
    const Instruction& first = *members.front();
    graph_.origin = first.origin;
    graph_.phase = first.phase;
    const bool whole = keeps_type(*first.primitive) || members.size() == 1;
    const auto merge_parts = first.is(kAllToAll) ? merge_uneven_blocks : merge_blocks;
    const Values results = whole ? merge_whole(members) : merge_parts(members);
    places_.resize(graph_.capacity(), place);
    for (size_t i = 0; i < members.size(); ++i) {
      members[i]->primitive = &kIdentity;
      members[i]->inputs = {results[i]};
      members[i]->attributes = {};
      members[i]->origin.device = first.origin.device;
    }
  }

  Graph& graph_;
  std::vector<size_t> places_;
  std::vector<std::vector<size_t>> awaits_;  // by instruction: the open runs that it depends on
  std::vector<Run> runs_;
  std::map<BucketKey, size_t> latest_;
  std::vector<std::pair<size_t, const Primitive*>> fixed_;  // the effects that are not hoisted, with their places
  size_t hoisted_to_ = 0;                                   // buckets keep their order
};

}  // namespace

void fuse_collectives(Graph& graph) {
  const auto merges = [](const Instruction* instruction) { return mode_of(*instruction) != Merging::Never; };
  if (std::ranges::any_of(graph.order, merges)) CollectiveFusion(graph).run();
}

}  // namespace hetu
