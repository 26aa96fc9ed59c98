#include "parallel/per_rank.h"

#include <ranges>
#include <set>
#include <unordered_map>

#include "hetu/core/communicator.h"
#include "ops/variable.h"
#include "primitives/distributed/replicas.h"

namespace hetu {
namespace {

/// Whether some paths have an even count of alltoalls, and whether some have an odd one.
struct Parities {
  bool even = false;
  bool odd = false;

  bool any() const { return even || odd; }
  Parities flipped() const { return {odd, even}; }
  void add(Parities more) { *this = {even || more.even, odd || more.odd}; }
};

struct Paths {
  Parities from_feeds;
  Parities to_results;
  // Of a node that follows from no feed: where the rows are that it first meets.
  bool meets_away = false;
  bool meets_mixed = false;
};

bool moves_rows(const NodeData& node) {
  return is_alltoall(node) && Communicator::from_id(node.attributes.integer("group")).size() > 1;
}

bool is_forward(const NodeData& node) { return !node.op.traits.follows_data && !node.op.traits.reads_types; }

std::unordered_map<int64_t, Paths> paths_in(const std::vector<Node>& order) {
  std::unordered_map<int64_t, Paths> paths;
  for (const Node& node : order) {
    if (!is_forward(node.data())) continue;
    Parities from{.even = node.data().op.traits.fed && node.inputs().empty()};
    for (const Node& input : node.inputs()) from.add(paths[input.id()].from_feeds);
    if (moves_rows(node.data())) from = from.any() ? from.flipped() : Parities{.odd = true};
    paths[node.id()].from_feeds = from;
  }
  for (const Node& node : std::views::reverse(order)) {
    if (!is_forward(node.data())) continue;
    Paths own = paths[node.id()];
    if (!own.to_results.any()) own.to_results = paths[node.id()].to_results = {.even = true};
    const bool moves = moves_rows(node.data());
    const Parities rows = own.from_feeds;
    for (const Node& input : node.inputs()) {
      Paths& before = paths[input.id()];
      before.to_results.add(moves ? own.to_results.flipped() : own.to_results);
      if (moves) continue;
      before.meets_away |= rows.any() ? !rows.even : own.meets_away;
      before.meets_mixed |= rows.any() ? rows.even && rows.odd : own.meets_mixed;
    }
  }
  return paths;
}

}  // namespace

ExpertVariables find_experts(const std::vector<Node>& order, int replicas) {
  std::set<int64_t> groups;
  for (const Node& node : order) {
    if (moves_rows(node.data())) groups.insert(node.data().attributes.integer("group"));
  }
  if (groups.empty()) return {};
  // Among some of the replicas, an expert may have copies in the other groups.
  const bool among_all = Communicator::from_id(*groups.begin()).size() == replicas;
  std::unordered_map<int64_t, Paths> paths = paths_in(order);
  ExpertVariables found;
  for (const Node& node : order) {
    if (!is_variable(node.data()) || is_constant(node.data())) continue;
    const Paths& own = paths[node.id()];
    const bool common = !own.meets_away && !own.meets_mixed && own.to_results.even;
    if (groups.size() == 1 && among_all && own.meets_away && own.to_results.odd) found.experts.push_back(&node.data());
    else if (node.trainable() && (groups.size() > 1 || !common)) found.unclear.push_back(&node.data());
  }
  return found;
}

}  // namespace hetu
