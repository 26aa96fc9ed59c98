// Grows a group around each instruction that reduces along rows, by taking in the neighbours that work on the same
// rows.
#include <algorithm>
#include <map>
#include <queue>
#include <set>
#include <utility>

#include "graph/basic_primitives.h"
#include "graph/ordering.h"
#include "rewrite/rewrites.h"
#include "rewrite/row_members.h"

namespace hetu::cuda {
namespace {

/// Bounds the time that a kernel takes to compile, and its parameters.
constexpr size_t kMostNodes = 160;

/// Bounds the search for a path between two groups, which then stay apart.
constexpr size_t kLongestSearch = 512;

bool is_view(const Instruction& instruction) { return instruction.primitive->kind == PrimitiveKind::View; }

/// Every instruction but the views is in a group, most of them alone. A group is known by one member's index.
class RowFusion {
 public:
  explicit RowFusion(Graph& graph)
      : graph_(graph),
        places_(places_of(graph)),
        followers_(graph.capacity()),
        group_of_(graph.capacity()),
        groups_(graph.capacity()) {
    Instruction* last_effect = nullptr;
    for (Instruction* instruction : graph.order) {
      if (is_view(*instruction)) continue;
      group_of_[instruction->index] = instruction->index;
      groups_[instruction->index].members = {instruction};
      for (size_t i = 0; i < instruction->inputs.size(); ++i)
        followers_[under_views(instruction->inputs[i]).producer->index].push_back({instruction, i});
      if (!instruction->has_effect() || instruction->primitive->kind == PrimitiveKind::Result) continue;
      if (last_effect != nullptr) followers_[last_effect->index].push_back({instruction, std::nullopt});
      last_effect = instruction;
    }
  }

  void run() {
    for (Instruction* instruction : graph_.order) {
      if (!is_view(*instruction) && !instruction->origin.device.is_cpu()) grow(*instruction);
    }
    emit_groups();
  }

 private:
  /// What must come after an instruction.
  struct Follower {
    Instruction* instruction;
    std::optional<size_t> input;  // none if both only have effects
  };

  RowGroup& group(const Instruction& member) { return groups_[group_of_[member.index]]; }
  static bool has_space(const RowGroup& group) { return group.space.width > 0; }

  void grow(Instruction& latest) {
    horizon_ = places_[latest.index];
    if (const std::optional<RowSpace> space = space_of_seed(latest)) group(latest).space = *space;
    for (const Value input : latest.inputs) {
      const Instruction& maker = *under_views(input).producer;
      if (!has_space(group(latest)) && has_space(group(maker))) join(maker, latest);
    }
    if (!has_space(group(latest))) return;
    for (std::vector<const Instruction*> pending{&latest}; !pending.empty();) {
      const Instruction& member = *pending.back();
      pending.pop_back();
      for (const Value input : member.inputs) {
        const Instruction& maker = *under_views(input).producer;
        if (&group(maker) != &group(member) && join(member, maker)) pending.push_back(&maker);
      }
    }
  }

  /// Adds the group of `other` to that of `member`, if it can.
  bool join(const Instruction& member, const Instruction& other) {
    RowGroup& host = group(member);
    RowGroup& guest = group(other);
    if (has_space(guest) ? guest.space != host.space : !roles_in(host.space, other)) return false;
    RowGroup joined{host.space};
    std::ranges::merge(host.members, guest.members, std::back_inserter(joined.members), {}, [&](const Instruction* i) {
      return places_[i->index];
    }, [&](const Instruction* i) { return places_[i->index]; });
    size_t nodes = 0;
    for (const Instruction* each : joined.members) nodes += nodes_of(*each);
    // Whatever a late reader makes would otherwise take memory from now until then, but a sum takes next to none, and
    // a copy in half precision less than its source.
    const bool narrows = other.is(kCopy) && is_half(other.types[0].dtype);
    const bool may_pass_matmuls =
        !has_space(guest) && (narrows || roles_in(host.space, other)->outputs[0] == RowRole::Column);
    if (other.origin.device != member.origin.device || nodes > kMostNodes || !can_be_one_step(joined, may_pass_matmuls))
      return false;
    for (const Instruction* each : guest.members) group_of_[each->index] = group_of_[member.index];
    host = std::move(joined);
    guest = {};
    return true;
  }

  /// Whether no path between two members needs memory. Past the horizon all stand alone, so no path returns from there.
  bool can_be_one_step(const RowGroup& joined, bool may_pass_matmuls) {
    const auto is_member = [&](const Instruction* i) { return std::ranges::count(joined.members, i) > 0; };
    std::vector<Instruction*> pending = joined.members;
    std::set<size_t> seen;
    while (!pending.empty()) {
      const Instruction* from = pending.back();
      pending.pop_back();
      for (const auto& [next, input] : followers_[from->index]) {
        if (places_[next->index] > horizon_) break;
        if (is_member(next)) {
          if (!is_member(from) || !passes_within(joined.space, *next, *input)) return false;
        } else if (seen.insert(group_of_[next->index]).second) {
          if (seen.size() > kLongestSearch || (next->primitive->flops != nullptr && !may_pass_matmuls)) return false;
          std::ranges::copy(group(*next).members, std::back_inserter(pending));
        }
      }
    }
    return true;
  }

  /// The groups, each after what it follows, and otherwise where its last member stood.
  std::vector<const RowGroup*> schedule() {
    std::vector<int> missing(groups_.size());
    const auto for_each_follower = [&](size_t own, const auto& visit) {
      for (const Instruction* member : groups_[own].members) {
        for (const Follower& follower : followers_[member->index]) {
          if (group_of_[follower.instruction->index] != own) visit(group_of_[follower.instruction->index]);
        }
      }
    };
    for (size_t own = 0; own < groups_.size(); ++own) for_each_follower(own, [&](size_t next) { ++missing[next]; });
    const auto place_of = [&](size_t own) { return places_[groups_[own].members.back()->index]; };
    const auto later = [&](size_t a, size_t b) { return place_of(a) > place_of(b); };
    std::priority_queue<size_t, std::vector<size_t>, decltype(later)> ready(later);
    for (size_t own = 0; own < groups_.size(); ++own) {
      if (missing[own] == 0 && !groups_[own].members.empty()) ready.push(own);
    }
    std::vector<const RowGroup*> order;
    while (!ready.empty()) {
      const size_t own = ready.top();
      ready.pop();
      order.push_back(&groups_[own]);
      for_each_follower(own, [&](size_t next) {
        if (--missing[next] == 0) ready.push(next);
      });
    }
    return order;
  }

  Values outputs_read_outside(const RowGroup& own) {
    Values wanted;
    for (const Instruction* member : own.members) {
      for (const auto& [reader, input] : followers_[member->index]) {
        const Value value = under_views(reader->inputs[*input]);
        if (&group(*reader) != &own && std::ranges::count(wanted, value) == 0) wanted.push_back(value);
      }
    }
    return wanted;
  }

  // The views are left out of the order, and come back ahead of their first readers.
  void emit_groups() {
    const std::vector<const RowGroup*> groups = schedule();
    std::vector<Instruction*> all = std::exchange(graph_.order, {});
    std::map<std::pair<size_t, int>, Value> replacements;  // by instruction and output
    for (const RowGroup* each : groups) {
      const Values wanted = has_space(*each) ? outputs_read_outside(*each) : Values{};
      if (wanted.empty() || !gains_from_fusion(*each, wanted)) {
        std::ranges::copy(each->members, std::back_inserter(graph_.order));
        continue;
      }
      const Values made = emit_row_program(*each, wanted);
      for (size_t i = 0; i < made.size(); ++i) replacements[{wanted[i].producer->index, wanted[i].output}] = made[i];
      all.push_back(under_views(made[0]).producer);
    }
    if (replacements.empty()) {
      graph_.order = std::move(all);
      return;
    }
    for (Instruction* reader : all) {
      for (Value& input : reader->inputs) {
        const auto found = replacements.find({input.producer->index, input.output});
        if (found != replacements.end()) input = found->second;
      }
    }
    restore_order(graph_);
  }

  Graph& graph_;
  std::vector<size_t> places_;
  std::vector<std::vector<Follower>> followers_;  // in their order
  std::vector<size_t> group_of_;
  std::vector<RowGroup> groups_;  // one without a space has a single member, and one that has joined another has none
  size_t horizon_ = 0;            // the place of the latest instruction that may be in a group
};

}  // namespace

void fuse_row_programs(Graph& graph) {
  const auto is_seed = [](const Instruction* instruction) { return space_of_seed(*instruction).has_value(); };
  if (std::ranges::any_of(graph.order, is_seed)) RowFusion(graph).run();
}

}  // namespace hetu::cuda
