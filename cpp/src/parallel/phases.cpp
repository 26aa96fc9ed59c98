#include "parallel/phases.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/control_primitives.h"
#include "primitives/distributed/replicas.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

class Splitter {
 public:
  Splitter(const Graph& step, size_t first_feed, bool stash_weights, PhaseGraphs& phases)
      : first_feed_(first_feed), phases_(phases) {
    for (Instruction* instruction : step.order) {
      guards_.add(*instruction);
      if (instruction->is(kResult)) ++phases.result_count;
      for (const Value target : instruction->targets) {
        if (instruction->phase != Phase::Update || stash_weights) changing_.insert(key_of(*target.producer));
      }
    }
  }

  void add(Instruction& instruction, bool results_on_host) {
    const Phase phase = instruction.phase;
    if (instruction.is(kResult)) {
      emit_result(in(phase, instruction.inputs[0]), phase, static_cast<size_t>(instruction.attributes.integer("slot")));
      if (results_on_host) graph(phase).order.back()->origin.device = cpu();
    } else if (instruction.is(kMicroBatchMean)) {
      copies_[{instruction.index, 0, phase}] = mean_of(instruction);
    } else {
      copy(instruction, phase);
    }
  }

 private:
  Graph& graph(Phase phase) { return phases_.graphs[static_cast<size_t>(phase)]; }

  void copy(Instruction& instruction, Phase phase) {  // NOLINT(misc-no-recursion): along a chain of views
    Values inputs;
    Values targets;
    for (const Value input : instruction.inputs) inputs.push_back(in(phase, input));
    graph(phase).origin = instruction.origin;
    for (const Value target : instruction.targets) {
      targets.push_back(read_state(graph(phase), key_of(*target.producer), target.type()));
      targets.back().producer->origin = target.producer->origin;
    }
    const Value value =
        graph(phase).emit(*instruction.primitive, std::move(inputs), instruction.types, instruction.attributes);
    value.producer->targets = std::move(targets);
    value.producer->body = instruction.body;
    for (int i = 0; i < std::ssize(instruction.types); ++i) copies_[{instruction.index, i, phase}] = value.sibling(i);
  }

  /// `value`, as the graph of `phase` has it.
  Value in(Phase phase, Value value) {  // NOLINT(misc-no-recursion)
    const std::tuple key{value.producer->index, value.output, phase};
    if (copies_.contains(key)) return copies_[key];
    require(!value.made_by(kDecide) && guards_.of(value) == Guards::kNone, ErrorKind::Value,
            "{}: a pipeline cannot train through a branch", *value.producer->origin.node);
    const PrimitiveKind kind = value.producer->primitive->kind;
    const bool stale = value.made_by(kState) && phase == Phase::Backward && changing_.contains(key_of(*value.producer));
    if (kind == PrimitiveKind::View || (kind == PrimitiveKind::Source && !stale)) {
      copy(*value.producer, phase);
      return copies_[key];
    }
    const Phase made = value.producer->phase;
    require(
        made < phase, ErrorKind::Value,
        "{}: a micro-batch's gradient depends on it, but it needs those of all. Use clip_norm to clip by their norm",
        *value.producer->origin.node);
    const auto [known, is_new] =
        handovers_.try_emplace({value.producer->index, value.output}, phases_.handovers.size());
    if (is_new) {
      phases_.handovers.push_back({value.type(), value.producer->origin.device});
      emit_result(in(made, value), made, phases_.result_count + known->second);
    }
    return copies_[key] = fed(phase, known->second, value.producer->origin);
  }

  Value mean_of(const Instruction& mean) {
    const size_t handover = phases_.handovers.size();
    phases_.handovers.push_back({mean.types[0], mean.origin.device, true});
    const Value term = in(Phase::Backward, mean.inputs[0]);
    emit_result(fed(Phase::Backward, handover, mean.origin) + term, Phase::Backward, phases_.result_count + handover);
    const Value sum = fed(Phase::Update, handover, mean.origin);
    const Value count = feed(sum.graph(), static_cast<int64_t>(first_feed_) - 1, {DType::Float64, {}});
    count.producer->origin.device = cpu();
    return sum / cast(count, sum.dtype());
  }

  Value fed(Phase phase, size_t handover, const Origin& origin) {
    graph(phase).origin = origin;
    phases_.handovers[handover].updates |= phase == Phase::Update;
    return feed(graph(phase), static_cast<int64_t>(first_feed_ + handover), phases_.handovers[handover].type);
  }

  void emit_result(Value value, Phase phase, size_t meaning) {
    std::vector<size_t>& results = phases_.results[static_cast<size_t>(phase)];
    graph(phase).origin = value.producer->origin;
    result(value, std::ssize(results));
    results.push_back(meaning);
  }

  size_t first_feed_;
  PhaseGraphs& phases_;
  Guards guards_;
  std::set<StateKey> changing_;  // between a micro-batch's forward and backward passes
  std::map<std::tuple<size_t, int, Phase>, Value> copies_;
  std::map<std::pair<size_t, int>, size_t> handovers_;
};

}  // namespace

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

void settle_phases(Graph& graph) {
  for (Instruction* instruction : graph.order) {
    if (instruction->primitive->kind == PrimitiveKind::Source) instruction->phase = Phase::Forward;
    for (const Value input : instruction->inputs)
      instruction->phase = std::max(instruction->phase, input.producer->phase);
  }
}

void split_phases(const Graph& step, size_t first_feed, bool stash_weights, bool results_on_host, PhaseGraphs& phases) {
  Splitter splitter(step, first_feed, stash_weights, phases);
  for (Instruction* instruction : step.order) splitter.add(*instruction, results_on_host);
}

}  // namespace hetu
