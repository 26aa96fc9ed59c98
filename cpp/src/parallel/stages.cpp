#include "parallel/stages.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "primitives/primitives.h"

namespace hetu {
namespace {

// What writing a byte costs, in FLOPs.
constexpr double kFlopsPerByte = 20;

// The share of a stage's cost that it is worth giving up at most, to send less.
constexpr double kWorthOfCrossing = 1;

bool is_activation(const Propagation& propagation, const Instruction& instruction) {
  return propagation.follows_weights(instruction) && propagation.follows_feeds(instruction);
}

/// The nodes that compute activations, in order. A border lies before one of them.
class Layers {
 public:
  Layers(const Graph& graph, const Propagation& propagation) {
    std::vector<size_t> made_in(graph.capacity());
    std::vector<size_t> last_read(graph.capacity());
    std::vector<bool> is_counted(graph.capacity());
    for (const Instruction* instruction : graph.order) {
      if (instruction->phase != Phase::Forward || !is_activation(propagation, *instruction) || instruction->is(kResult))
        continue;
      if (nodes.empty() || nodes.back() != instruction->origin.node) {
        nodes.push_back(instruction->origin.node);
        costs_.push_back(costs_.back());
        weights_.push_back(weights_.back());
        growth_.push_back(0);
      }
      made_in[instruction->index] = nodes.size() - 1;
      const bool writes = instruction->primitive->kind != PrimitiveKind::View;
      costs_.back() += work_of(*instruction) + (writes ? kFlopsPerByte * bytes_of(*instruction) : 0);
      growth_.back() += bytes_of(*instruction);
      for (const Value input : instruction->inputs) {
        if (is_activation(propagation, *input.producer)) {
          last_read[input.producer->index] = nodes.size() - 1;
          growth_.back() -= bytes_of(*input.producer);
        }
        const Instruction* weight = weight_under(input);
        if (weight != nullptr) weights_.back() = weights_[nodes.size() - 1] + 1;
        if (weight == nullptr || is_counted[weight->index]) continue;
        is_counted[weight->index] = true;
        costs_.back() += kFlopsPerByte * bytes_of(*weight);
      }
    }
    crossing_.resize(nodes.size() + 1);
    for (const Instruction* instruction : graph.order) {
      const size_t first = made_in[instruction->index] + 1;
      const bool stays = propagation.is_in_branch(*instruction) || instruction->is(kDecide);
      for (size_t border = first; border <= last_read[instruction->index]; ++border)
        crossing_[border] += stays ? HUGE_VAL : bytes_of(*instruction);
    }
  }

  /// The end of the first of `stages` that share the nodes from `begin` on, or `begin` if there is none.
  size_t end_of_stage(size_t begin, int stages) const {
    const double share = (costs_.back() - costs_[begin]) / stages;
    const auto imbalance = [&](size_t border) { return std::abs(costs_[border] - costs_[begin] - share) / share; };
    std::vector<size_t> borders;
    for (size_t border = begin + 1; border < nodes.size(); ++border) {
      const bool leaves_work = weights_[border] > weights_[begin] && weights_.back() - weights_[border] >= stages - 1;
      if (leaves_work && std::isfinite(crossing_[border])) borders.push_back(border);
    }
    if (borders.empty()) return begin;
    const double usual = std::max(crossing_[std::ranges::min(borders, {}, imbalance)], 1.0);
    return std::ranges::min(borders, {}, [&](size_t border) {
      return imbalance(border) + kWorthOfCrossing * crossing_[border] / (crossing_[border] + usual);
    });
  }

  /// Whether a node had better stay with its inputs, as a penalty does that only the loss reads.
  bool only_shrinks(size_t node) const { return growth_[node] < 0 && weights_[node + 1] == weights_[node]; }

  std::vector<const NodeData*> nodes;

 private:
  static double bytes_of(const Instruction& instruction) { return static_cast<double>(instruction.types[0].bytes()); }

  std::vector<double> costs_{0};  // of all before each border
  std::vector<int> weights_{0};   // likewise, the count of nodes that read any
  std::vector<double> growth_;    // by node: the bytes that it makes, less those that it reads
  std::vector<double> crossing_;  // bytes, by border
};

void place_weights(const Graph& graph, const std::vector<int>& stages, Arrangement& arrangement) {
  // The first stage that reads it, perhaps through values that have none.
  std::vector<int> first_reader(graph.capacity(), INT32_MAX);
  for (Instruction* instruction : std::views::reverse(graph.order)) {
    const int stage =
        stages[instruction->index] != kNoStage ? stages[instruction->index] : first_reader[instruction->index];
    if (instruction->phase != Phase::Forward || stage == INT32_MAX) continue;
    for (const Value input : instruction->inputs)
      first_reader[input.producer->index] = std::min(first_reader[input.producer->index], stage);
    if (instruction->is(kState) && weight_under(instruction->output()) != nullptr)
      arrangement.weights[instruction->origin.node->id].mesh = arrangement.strategy.stages[static_cast<size_t>(stage)];
  }
}

}  // namespace

void cut_into_stages(const Graph& graph, const Propagation& propagation, Arrangement& arrangement) {
  const Layers layers(graph, propagation);
  const int count = arrangement.strategy.degrees.pipeline;
  size_t begin = 0;
  for (int stage = 0; stage < count; ++stage) {
    const size_t end = stage + 1 < count ? layers.end_of_stage(begin, count - stage) : layers.nodes.size();
    require_value(end > begin, "pipeline={} cannot be followed: too few layers with weights{} can be parted", count,
                  begin > 0 ? message(" after {}", *layers.nodes[begin - 1]) : "");
    for (; begin < end; ++begin) {
      if (!layers.only_shrinks(begin)) arrangement.stages.emplace(layers.nodes[begin]->id, stage);
    }
  }
  place_weights(graph, stages_of(graph, propagation, arrangement), arrangement);
}

std::vector<int> stages_of(const Graph& graph, const Propagation& propagation, const Arrangement& arrangement) {
  std::unordered_map<int64_t, int> of_nodes = arrangement.stages;
  std::vector<int> stages(graph.capacity(), kNoStage);
  // Any other node comes after its inputs, and no sooner than its weights.
  for (const Instruction* instruction : graph.order) {
    if (instruction->phase != Phase::Forward || !is_activation(propagation, *instruction)) continue;
    int& stage = of_nodes.try_emplace(instruction->origin.node->id, 0).first->second;
    if (arrangement.stages.contains(instruction->origin.node->id)) continue;
    for (const Value input : instruction->inputs) {
      if (is_activation(propagation, *input.producer))
        stage = std::max(stage, of_nodes[input.producer->origin.node->id]);
      const Instruction* weight = weight_under(input);
      const auto home = arrangement.weights.find(weight != nullptr ? weight->origin.node->id : -1);
      if (home != arrangement.weights.end())
        stage = std::max(stage, home->second.mesh.rank_at(0) / home->second.mesh.size());
    }
  }
  for (const Instruction* instruction : graph.order) {
    const auto stage = of_nodes.find(instruction->origin.node->id);
    const bool is_bound = is_activation(propagation, *instruction) ||
                          (propagation.follows_weights(*instruction) && instruction->phase == Phase::Backward &&
                           instruction->primitive->kind != PrimitiveKind::View) ||
                          instruction->is(kRandomUniform);
    if (stage != of_nodes.end() && is_bound && instruction->phase != Phase::Update)
      stages[instruction->index] = stage->second;
  }
  return stages;
}

}  // namespace hetu
