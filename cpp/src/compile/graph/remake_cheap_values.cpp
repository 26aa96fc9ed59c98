// Each group of elementwise instructions needs some values that earlier groups made. It may read them, or compute them
// from their operands, which it needs in turn. The cheapest choice is a minimum cut between the group and memory.
#include <algorithm>
#include <map>
#include <utility>

#include "compile/graph/elementwise_groups.h"
#include "compile/passes.h"
#include "graph/ordering.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

class FlowNetwork {
 public:
  static constexpr size_t kSource = 0;
  static constexpr size_t kSink = 1;
  static constexpr double kUnlimited = 1e30;

  void connect(size_t from, size_t to, double capacity) {
    edges_.push_back({from, to, capacity});
    edges_.push_back({to, from, 0});
    vertices_ = std::max({vertices_, from + 1, to + 1});
  }

  /// For each vertex, whether it lies with the source in the minimum cut that is nearest to it.
  std::vector<bool> cut() {
    std::vector<size_t> arrivals(vertices_);  // the edge that reached each
    while (true) {
      std::vector<bool> reached(vertices_);
      reached[kSource] = true;
      for (bool grew = true; grew && !reached[kSink];) {
        grew = false;
        for (size_t i = 0; i < edges_.size() && !reached[kSink]; ++i) {
          const Edge& edge = edges_[i];
          if (edge.room <= 0 || !reached[edge.from] || reached[edge.to]) continue;
          reached[edge.to] = grew = true;
          arrivals[edge.to] = i;
        }
      }
      if (!reached[kSink]) return reached;
      double flow = kUnlimited;
      for (size_t at = kSink; at != kSource; at = edges_[arrivals[at]].from)
        flow = std::min(flow, edges_[arrivals[at]].room);
      for (size_t at = kSink; at != kSource; at = edges_[arrivals[at]].from) {
        edges_[arrivals[at]].room -= flow;
        edges_[arrivals[at] ^ 1].room += flow;
      }
    }
  }

 private:
  struct Edge {
    size_t from;
    size_t to;
    double room;
  };

  std::vector<Edge> edges_;  // each beside its reverse
  size_t vertices_ = 2;
};

// Costs for each byte of a value.
constexpr double kReadCost = 8;
constexpr double kWriteCost = 8;
constexpr double kKeepCost = 16;

/// Below this a tensor stays in the cache and takes little room, so only plain arithmetic is worth repeating.
constexpr int64_t kLargeElements = 1 << 15;

/// Bounds the search, and the length of what is repeated.
constexpr size_t kMostValues = 40;

double computing_cost(const Instruction& instruction) {
  using enum Elementwise;
  const bool large = instruction.types[0].shape.elements() >= kLargeElements;
  switch (function_of(*instruction.primitive)) {
    case Div: return 4;
    case Sqrt:
    case Rsqrt:
    case Exp:
    case Log:
    case Sigmoid:
    case Tanh:
    case Erf: return large ? 12 : FlowNetwork::kUnlimited;
    case Sin:
    case Cos:
    case Pow:
    case Fmod:
    case Bce:
    case BceLogit: return FlowNetwork::kUnlimited;
    default: return 1;
  }
}

class Remaking {
 public:
  explicit Remaking(Graph& graph)
      : graph_(graph),
        components_(elementwise_components(graph)),
        places_(places_of(graph)),
        last_kernels_(graph.capacity()),
        exposed_(graph.capacity()) {
    for (const Instruction* reader : graph.order) {
      if (is_elementwise(*reader)) continue;
      for (const Value input : reader->inputs) {
        if (!reader->is(kSum)) exposed_[input.producer->index] = true;
        if (reader->primitive->kind != PrimitiveKind::View)
          last_kernels_[under_views(input).producer->index] = places_[reader->index];
      }
    }
  }

  void run() {
    std::vector<std::vector<Instruction*>> groups(graph_.capacity());
    for (Instruction* instruction : graph_.order) {
      if (is_elementwise(*instruction) || instruction->has_effect())
        groups[components_[instruction->index]].push_back(instruction);
    }
    // All choices come first, since they read the graph as it was.
    std::multimap<size_t, size_t> remakers;  // the groups, by the instruction that they repeat
    for (size_t group = 0; group < groups.size(); ++group) {
      // An update would have to copy the feeds and the other states that it came to read.
      if (groups[group].empty() || std::ranges::any_of(groups[group], &Instruction::has_effect)) continue;
      for (const Value value : worth_remaking(groups[group])) remakers.emplace(value.producer->index, group);
    }
    if (remakers.empty()) return;

    // A copy stands beside its original until `fuse_elementwise` moves it to its readers.
    std::map<std::pair<size_t, size_t>, Value> copies;  // by original and group
    const auto as_seen_by = [&](size_t group, Values values) {
      for (Value& value : values) {
        if (const auto copy = copies.find({value.producer->index, group}); copy != copies.end()) value = copy->second;
      }
      return values;
    };
    rewrite(graph_, [&](Instruction& original) {
      for (auto [each, end] = remakers.equal_range(original.index); each != end; ++each) {
        copies[*each] = graph_.emit(*original.primitive, as_seen_by(each->second, original.inputs), original.types,
                                    original.attributes);
      }
      if (is_elementwise(original)) original.inputs = as_seen_by(components_[original.index], original.inputs);
      return Value{};
    });
  }

 private:
  /// What a kernel reads is never remade: a maximum must equal the very number that it came from, however the two
  /// programs round.
  bool can_remake(Value value) const {
    return is_elementwise(*value.producer) && is_floating(value.dtype()) && !exposed_[value.producer->index];
  }

  /// The cost of having `value` in memory at `place`.
  double reading_cost(Value value, size_t place) const {
    Value base = under_views(value);
    if (base.made_by(kCopy) && base.operand(0).type().bytes() < base.type().bytes())
      base = under_views(base.operand(0));
    const size_t index = base.producer->index;
    const bool is_mask = can_remake(base) && is_stored_as_bool(function_of(*base.producer->primitive), base.shape());
    const double bytes =
        is_mask ? static_cast<double>(base.shape().elements()) : static_cast<double>(base.type().bytes());
    // What a kernel reads past the middle of the way is as good as kept.
    const bool kept =
        base.producer->primitive->kind == PrimitiveKind::Source || 2 * last_kernels_[index] > places_[index] + place;
    return kReadCost * std::min(bytes, static_cast<double>(value.type().bytes())) +
           (can_remake(base) ? kWriteCost * bytes : 0) + (kept ? 0 : kKeepCost * bytes);
  }

  Values worth_remaking(const std::vector<Instruction*>& group) const {
    FlowNetwork network;
    Values values;  // each has a vertex for needing it, and after that one for computing it
    const auto need = [&](size_t from, Value value) {
      if (value.made_by(kFill)) return;
      const auto number = static_cast<size_t>(std::ranges::find(values, value) - values.begin());
      if (number == values.size()) values.push_back(value);
      network.connect(from, 2 + 2 * number, FlowNetwork::kUnlimited);
    };
    const auto is_outside = [&](Value value) {
      return components_[value.producer->index] != components_[group.front()->index];
    };
    const auto has_choice = [&](const Instruction* member) {
      return std::ranges::any_of(member->inputs, [&](Value input) { return is_outside(input) && can_remake(input); });
    };
    if (std::ranges::none_of(group, has_choice)) return {};
    for (const Instruction* member : group) {
      for (const Value input : member->inputs) {
        if (is_outside(input)) need(FlowNetwork::kSource, input);
      }
      if (values.size() > kMostValues) return {};
    }
    for (size_t number = 0; number < values.size(); ++number) {
      const Value value = values[number];
      const bool opens = can_remake(value) && values.size() <= kMostValues;
      const auto bytes = static_cast<double>(value.type().bytes());
      network.connect(2 + 2 * number, 3 + 2 * number, reading_cost(value, places_[group.back()->index]));
      network.connect(3 + 2 * number, FlowNetwork::kSink,
                      opens ? computing_cost(*value.producer) * bytes : FlowNetwork::kUnlimited);
      for (size_t i = 0; opens && i < value.producer->inputs.size(); ++i) need(3 + 2 * number, value.operand(i));
    }
    const std::vector<bool> computed = network.cut();
    Values chosen;
    for (size_t number = 0; number < values.size(); ++number) {
      if (computed[3 + 2 * number]) chosen.push_back(values[number]);
    }
    return chosen;
  }

  Graph& graph_;
  std::vector<size_t> components_;
  std::vector<size_t> places_;
  std::vector<size_t> last_kernels_;  // the place of the last that reads an instruction, or a view of it
  std::vector<bool> exposed_;         // whether more than programs and sums read it
};

}  // namespace

void remake_cheap_values(Graph& graph) { Remaking(graph).run(); }

}  // namespace hetu
