#include "parallel/partition.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/control_primitives.h"
#include "graph/rewrite.h"
#include "parallel/division.h"
#include "parallel/redistribute.h"
#include "primitives/distributed/replicas.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Ids as positions among the rows from `begin` to `end`; the others become no row.
Value ids_within(Value ids, int64_t begin, int64_t end) {
  const Value place = cast(ids, DType::Float64) - static_cast<double>(begin);
  const Value none = fill_like(place, -1);
  const Value inside = less(none, place) * less(place, fill_like(place, static_cast<double>(end - begin)));
  return cast(select(inside, place, none), DType::Int64);
}

/// Workers that send in a circle are one stage.
int depth_of(int rank, const std::set<std::pair<int, int>>& edges) {
  std::map<int, std::set<int>> reached{{rank, {rank}}};
  for (const auto& [from, to] : edges) reached[from].insert({from, to});
  for (const auto& [from, to] : edges) reached[to].insert(to);
  for (const auto& [via, beyond] : reached) {
    for (auto& [from, set] : reached) {
      if (from != via && set.contains(via)) set.insert(beyond.begin(), beyond.end());
    }
  }
  std::multimap<size_t, int> last_stages_first;
  for (const auto& [from, set] : reached) last_stages_first.emplace(set.size(), from);
  std::map<int, int> depths;
  for (const auto& [count, from] : last_stages_first) {
    int& depth = depths[from] = 1;
    for (const int later : reached[from]) {
      if (reached[later].size() < count) depth = std::max(depth, depths[later] + 1);
    }
  }
  return depths[rank];
}

class Partitioner {
 public:
  Partitioner(const Graph& whole, Graph& local, const Topology& topology, const ProcessGroup& involved)
      : whole_(whole),
        local_(local),
        topology_(topology),
        involved_(involved),
        redistributor_(local, topology),
        versions_(whole.capacity()),
        hints_(whole.capacity()) {}

  void run() {
    for (const Instruction* instruction : std::views::reverse(whole_.order)) pass_hint_back(*instruction);
    for (Instruction* instruction : whole_.order) {
      guards_.add(*instruction);
      local_.origin = instruction->origin;
      local_.phase = instruction->phase;
      versions_[instruction->index].resize(instruction->types.size());
      visit(*instruction);
    }
  }

  int depth() const { return depth_of(rank(), redistributor_.forward_edges); }

  std::vector<bool> delivered;  ///< For each result of the whole graph, whether this worker has it.

 private:
  /// One of the shardings that a value has been given so far.
  struct Version : Held {
    Phase phase;
  };

  int rank() const { return topology_.workers.rank(); }
  std::vector<Version>& versions(Value value) {
    return versions_[value.producer->index][static_cast<size_t>(value.output)];
  }
  Sharding sharding(Value value) { return versions(value).front().sharding; }
  void note(Value value, Held held) { versions(value).push_back({std::move(held), local_.phase}); }

  Sharding state_sharding(const Instruction& state) const {
    const StateKey key = key_of(state);
    if (key.node < 0 || key.slot < 0) return {};
    return topology_.state_sharding(*state.origin.node, static_cast<size_t>(key.slot), state.types[0].shape);
  }

  // A weight's gradient is best computed in the weight's own shards, even from operands that are whole.
  void pass_hint_back(const Instruction& instruction) {
    Sharding hint = hints_[instruction.index];
    if (instruction.is(kReplicaSum) && instruction.inputs.size() > 1) {
      hints_[instruction.inputs[0].producer->index] = state_sharding(*instruction.inputs[1].producer);
    } else if (!hint.everywhere() && (is_pointwise(instruction) || instruction.is(kTranspose))) {
      for (size_t i = 0; instruction.is(kTranspose) && i < hint.shards.size(); ++i) {
        const Shard before = hint.shards[i];
        for (int axis = 0; axis < before.size.rank(); ++axis) {
          hint.shards[i].begin[instruction.attributes.list("permutation")[axis]] = before.begin[axis];
          hint.shards[i].size[instruction.attributes.list("permutation")[axis]] = before.size[axis];
        }
      }
      for (const Value input : instruction.inputs) {
        if (input.producer->types.size() == 1) hints_[input.producer->index] = hint;
      }
    }
  }

  void visit(Instruction& instruction) {
    if (instruction.is(kResult)) deliver(instruction);
    else if (instruction.is(kState)) emit_source(instruction, state_sharding(instruction));
    else if (instruction.is(kFill)) emit_source(instruction, {});
    else if (instruction.is(kFeed)) emit_source(instruction, copies(team_of(instruction), instruction.output()));
    else if (instruction.is(kReplicaSum) || instruction.is(kReplicaGather)) join_replicas(instruction);
    else if (is_dispatch(instruction)) dispatch(instruction);
    else compute(instruction);
  }

  static Sharding copies(const ProcessGroup& team, Value value) { return Sharding::copies(team, value.shape()); }

  static bool is_dispatch(const Instruction& instruction) {
    return instruction.origin.node->op.traits.dispatches && instruction.is(kIdentity) &&
           instruction.phase == Phase::Forward;
  }

  void dispatch(Instruction& instruction) {
    const Value input = instruction.inputs[0];
    const Sharding wanted = topology_.dispatched(*instruction.origin.node, input.shape());
    const Value local = bring(input, wanted);
    note(instruction.output(), {wanted, local});
  }

  void emit_source(Instruction& source, const Sharding& sharding) {
    const Shard* shard = sharding.of(rank());
    Value value;
    if (shard != nullptr || sharding.everywhere()) {
      TensorType type = source.types[0];
      if (shard != nullptr) type.shape = shard->size;
      value = local_.emit(*source.primitive, {}, {type}, source.attributes);
    }
    note(source.output(), {sharding, value});
  }

  void deliver(const Instruction& result_of) {
    const Value value = result_of.inputs[0];
    const ProcessGroup team = topology_.team_of(*result_of.origin.node);
    const Value local = bring(value, copies(team.empty() ? involved_ : team, value));
    if (local) result(local, std::ranges::count(delivered, true));
    delivered.push_back(static_cast<bool>(local));
  }

  bool crosses_replicas(const Sharding& sharding) const {
    return std::ranges::any_of(sharding.shards, [&](const Shard& shard) {
      return topology_.workers.replica_of(shard.rank) != topology_.workers.replica();
    });
  }

  /// The order in which inputs have their say: what is costly to move comes first. A broadcast is made where it is
  /// read.
  std::vector<size_t> by_weight(const Instruction& instruction) {
    std::vector<size_t> inputs(instruction.inputs.size());
    std::iota(inputs.begin(), inputs.end(), 0);
    std::ranges::stable_sort(inputs, std::greater{}, [&](size_t i) {
      const Value input = instruction.inputs[i];
      const Sharding& held = versions(input).front().sharding;
      return std::tuple(!held.everywhere(), !input.made_by(kBroadcast), crosses_replicas(held),
                        input.shape().elements());
    });
    return inputs;
  }

  ProcessGroup team_of(const Instruction& instruction) {
    const bool located = std::ranges::any_of(instruction.inputs, [&](Value x) { return !sharding(x).everywhere(); });
    if (!instruction.targets.empty()) {
      const Sharding state = sharding(instruction.targets[0]);
      return state.everywhere() && located ? involved_ : state.team();
    }
    ProcessGroup team = topology_.team_of(*instruction.origin.node);
    // What advances a counter that every worker has is every worker's.
    const bool counts = !located && !instruction.inputs.empty() && instruction.types[0].shape.empty() &&
                        !instruction.primitive->effect && instruction.primitive->kind != PrimitiveKind::Control;
    if (!team.empty() && !counts) return team;
    return located ? sharding(instruction.inputs[by_weight(instruction).front()]).team() : ProcessGroup{};
  }

  void compute(Instruction& instruction) {
    const ProcessGroup team = team_of(instruction);
    Division division(instruction, team);
    if (team.size() > 1) divide(instruction, division);
    // The terms of a sum pass through, to be added up once and as late as can be.
    const Sharding first = instruction.inputs.empty() ? Sharding{} : sharding(instruction.inputs[0]);
    const bool passes_terms = division.labels().linear && first.partial() && first.team() == team &&
                              std::ranges::all_of(instruction.inputs, [&](Value x) { return sharding(x) == first; }) &&
                              std::ranges::equal(division.input(0).shards, first.shards, &Shard::same_box) &&
                              !division.output(0).partial();
    Values inputs;
    if (instruction.is(kMicroBatchMean)) local_.phase = Phase::Backward;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Value input = instruction.inputs[i];
      inputs.push_back(passes_terms || team.empty() ? versions(input).front().local : bring(input, division.input(i)));
    }
    local_.phase = instruction.phase;
    Value value;
    if (team.empty() || std::ranges::count(team, rank()) > 0)
      value = emit_part(instruction, division, std::move(inputs));
    for (size_t i = 0; i < instruction.types.size(); ++i) {
      Sharding made = division.output(i);
      for (size_t place = 0; passes_terms && place < team.size(); ++place)
        made.shards[place].term = first.shards[place].term;
      note(instruction.output(static_cast<int>(i)), {made, value ? value.sibling(static_cast<int>(i)) : Value{}});
    }
  }

  void divide(const Instruction& instruction, Division& division) {
    if (!instruction.targets.empty()) {
      division.follow_output(0, sharding(instruction.targets[0]));
      return;
    }
    for (const size_t input : by_weight(instruction)) division.follow_input(input, sharding(instruction.inputs[input]));
    if (instruction.types.size() == 1) division.follow_output(0, hints_[instruction.index]);
    const ProcessGroup team = topology_.team_of(*instruction.origin.node);
    for (size_t i = 0; instruction.phase == Phase::Forward && i < team.size(); ++i) {
      redistributor_.forward_edges.emplace(team[i], team[(i + 1) % team.size()]);
    }
  }

  Value emit_part(const Instruction& instruction, const Division& division, Values inputs) {
    std::vector<TensorType> types = instruction.types;
    for (size_t i = 0; i < types.size(); ++i) {
      const Sharding made = division.output(i);
      if (!made.everywhere()) types[i].shape = made.of(rank())->size;
    }
    const AxisLabels& labels = division.labels();
    if (const Division::Cut rows = division.cut(rank(), labels.row_label); rows.end - rows.begin < rows.of) {
      Value& ids = inputs[static_cast<size_t>(labels.ids)];
      ids = ids_within(ids, rows.begin, rows.end);
    }
    const Value value =
        local_.emit(*instruction.primitive, std::move(inputs), std::move(types), instruction.attributes);
    for (const Value target : instruction.targets) value.producer->targets.push_back(versions(target).front().local);
    value.producer->body = instruction.body;
    return value;
  }

  /// This worker's shard of `value` in the sharding `wanted`; none if it has none there.
  Value bring(Value value, const Sharding& wanted) {  // NOLINT(misc-no-recursion): through a broadcast, to its operand
    const Shard* own = wanted.of(rank());
    if (value.made_by(kFill)) {
      return own != nullptr ? fill(local_, {value.dtype(), own->size}, value.producer->attributes.scalar("value"))
                            : Value{};
    }
    for (const Version& version : versions(value)) {
      if (version.phase > local_.phase || !Redistributor::suffices(version.sharding, wanted)) continue;
      return redistributor_.convert(version, wanted, value.dtype()).local;
    }
    if (value.made_by(kBroadcast)) {
      const Value operand = bring(value.operand(0), wanted.collapsed_to(value.operand(0).shape()));
      return operand ? broadcast(operand, own->size) : Value{};
    }
    require_movable(value);
    Held held = versions(value).front();
    const bool all_replicas = crosses_replicas(held.sharding) || crosses_replicas(wanted);
    if (all_replicas) held.sharding = topology_.in_all_replicas(held.sharding);
    note(value, redistributor_.convert(held, all_replicas ? topology_.in_all_replicas(wanted) : wanted, value.dtype()));
    return versions(value).back().local;
  }

  void require_movable(Value value) const {
    const NodeData& reader = *local_.origin.node;
    require(!value.type().csr, ErrorKind::Device, "{}: its sparse input cannot be sent. Place the two on one worker",
            reader);
    require(!value.made_by(kDecide) && guards_.of(value) == Guards::kNone, ErrorKind::Device,
            "{}: a value of a branch cannot be sent. Place the whole branch on the workers of its condition, undivided",
            reader);
  }

  void join_replicas(Instruction& instruction) {
    const Value input = instruction.inputs[0];
    // The optimizer and the gradients' norm ask for the same sums.
    Held& joined = joined_[{input.producer->index, input.output}];
    if (joined.sharding.everywhere()) joined = joined_anew(instruction);
    note(instruction.output(), joined);
  }

  Held joined_anew(const Instruction& instruction) {
    const Value input = instruction.inputs[0];
    const bool updates = instruction.inputs.size() > 1;
    const ProcessGroup team = team_of(instruction);
    const Sharding own = updates ? sharding(instruction.inputs[1]) : copies(team.empty() ? involved_ : team, input);
    const Value local = bring(input, own);
    if (topology_.workers.replica_count() == 1) return {own, local};
    if (instruction.is(kReplicaGather)) {
      return {Sharding::copies(own.team(), instruction.types[0].shape),
              local ? redistributor_.gather_replicas(local) : local};
    }
    Held terms{topology_.in_all_replicas(own), local};
    if (instruction.attributes.has("dtype"))
      terms.summed_in = static_cast<DType>(instruction.attributes.integer("dtype"));
    for (Shard& shard : terms.sharding.shards) shard.term = topology_.workers.replica_of(shard.rank);
    const Sharding wanted = updates ? topology_.update_sharding(*instruction.inputs[1].producer->origin.node) : own;
    if (wanted != own) return redistributor_.convert(terms, wanted, input.dtype());
    return {own, redistributor_.reduce(terms, instruction.origin.node->op.traits.follows_data).local};
  }

  const Graph& whole_;
  Graph& local_;
  const Topology& topology_;
  const ProcessGroup& involved_;
  Redistributor redistributor_;
  Guards guards_;
  std::vector<std::vector<std::vector<Version>>> versions_;  // by instruction and output; the first is as it was made
  std::vector<Sharding> hints_;                              // by instruction
  std::map<std::pair<size_t, int>, Held> joined_;
};

}  // namespace

int partition(Graph& whole, Graph& local, const Topology& topology, const ProcessGroup& involved,
              std::vector<FetchForm>& forms) {
  remove_dead(whole);
  Partitioner partitioner(whole, local, topology, involved);
  partitioner.run();
  auto delivered = partitioner.delivered.begin();
  for (FetchForm& form : forms) {
    const auto slots = static_cast<int64_t>(form.kind);
    if (slots > 0 && !*delivered) form = {};
    delivered += slots;
  }
  return partitioner.depth();
}

}  // namespace hetu
