// Rounds what each node hands on to 16-bit multiples of one scale. The values stay float32, which holds those exactly.
#include <map>
#include <set>
#include <utility>

#include "compile/precision/precision.h"
#include "graph/control_primitives.h"
#include "graph/ordering.h"
#include "ops/variable.h"
#include "primitives/precision/autoflex.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

using ValueKey = std::pair<size_t, int>;

ValueKey key_for(Value value) { return {value.producer->index, value.output}; }

Value autoflex(Value state, Value peak) {
  return state.graph().emit(kAutoflex, {state, peak}, {state.type(), peak.type()});
}

Value rounded(Value x, Value scale) {
  const Value mantissa = maximum(round(x / scale), fill_like(x, -Autoflex::kLargestMantissa - 1));
  return minimum(mantissa, fill_like(x, Autoflex::kLargestMantissa)) * scale;
}

bool is_given(const Instruction& instruction) {
  const NodeData& node = *instruction.origin.node;
  return is_variable(node) || (node.op.traits.fed && !node.op.traits.optimizes);
}

/// What integers are made from, seen through views and the entries of branches and loops.
Values id_sources(const Graph& graph) {  // NOLINT(misc-no-recursion): as deep as loops nest
  Values sources;
  for (const Instruction* reader : graph.order) {
    if (reader->is(kLoop)) {
      for (const Value inner : id_sources(*reader->body)) {
        if (!inner.made_by(kFeed)) continue;
        const auto slot = static_cast<size_t>(inner.producer->attributes.integer("slot"));
        if (slot < reader->inputs.size()) sources.push_back(reader->inputs[slot]);
      }
    } else if (reader->types.size() == 1 && !is_floating(reader->types[0].dtype)) {
      sources.insert(sources.end(), reader->inputs.begin(), reader->inputs.end());
    }
  }
  for (Value& value : sources) {
    value = under_views(value);
    while (value.made_by(kSwitch)) value = under_views(value.operand(0));
  }
  return sources;
}

/// Classic programs give their ids as floats, which must stay exact.
std::set<ValueKey> given_ids(const Graph& graph) {
  std::set<ValueKey> ids;
  for (const Value value : id_sources(graph)) {
    if (is_given(*value.producer)) ids.insert(key_for(value));
  }
  return ids;
}

class Simulation {
 public:
  explicit Simulation(const LoweringContext& context)
      : graph_(context.graph),
        device_(context.default_device),
        outputs_(find_node_outputs(graph_)),
        ids_(given_ids(graph_)) {
    for (Instruction* instruction : graph_.order) guards_.add(*instruction);
  }

  void run() {
    for (Instruction* instruction : std::exchange(graph_.order, {})) {
      graph_.origin = instruction->origin;
      guard_ = guards_.of(*instruction);
      for (Value& input : instruction->inputs) {
        if (const auto found = stand_ins_.find(key_for(input)); found != stand_ins_.end()) input = found->second;
      }
      if (!instruction->targets.empty() && instruction->origin.node->op.traits.optimizes) round_update(*instruction);
      graph_.order.push_back(instruction);
      for (const NodeOutput& output : outputs_[instruction->index]) {
        if (is_flexible(output.value)) stand_ins_[key_for(output.value)] = round_output(output);
      }
    }
    for (const auto& [key, site] : sites_) {
      graph_.origin = site.state.producer->origin;
      assign(site.state, autoflex(site.state, site.peak));
    }
  }

 private:
  /// A run may write one site several times: it reads a variable and updates it, or takes two gradients of a node.
  /// All are written in one scale, and the largest magnitude decides the next.
  struct Site {
    Value state;
    Value peak;
    int guard = Guards::kNone;
  };

  bool is_flexible(Value value) const {
    const Instruction& producer = *value.producer;
    if (value.dtype() != DType::Float32 || ids_.contains(key_for(value))) return false;
    if (producer.is(kState)) return is_variable(*producer.origin.node);
    return !producer.is(kFill) && producer.primitive->kind != PrimitiveKind::Control;
  }

  void round_update(Instruction& write) {
    const Value target = write.targets[0];
    Value& value = write.inputs.back();
    if (!is_flexible(target) || value.dtype() != DType::Float32 || value.shape().elements() == 0) return;
    value = round_at(value, *target.producer->origin.node, 0);
  }

  Value round_output(const NodeOutput& output) {
    const Instruction& producer = *output.value.producer;
    if (producer.is(kMaxPool) || producer.is(kAvgPool)) {
      const auto inherited = scales_.find(key_for(under_views(producer.inputs[0])));
      if (inherited != scales_.end()) return round_to(output.value, inherited->second);
    }
    return round_at(output.value, *producer.origin.node, output.site);
  }

  Value round_at(Value x, const NodeData& node, int64_t number) {
    const StateKey key = flex_key(node.id, number);
    Site& site = sites_[key];
    if (!site.state) {
      site.state = read_state(graph_, key, {DType::Float64, {Autoflex::kElements}});
      site.state.producer->origin = {&node, device_};
      site.guard = guard_;
    }
    const Value peak = reshape(max_to(abs(x), Shape::filled(x.rank(), 1)), {});
    // What another branch computes may not exist.
    if (site.guard == guard_) site.peak = site.peak ? maximum(site.peak, peak) : peak;
    return round_to(x, autoflex(site.state, peak).sibling(1));
  }

  Value round_to(Value x, Value scale) {
    const Value result = rounded(x, scale);
    scales_[key_for(result)] = scale;
    return result;
  }

  Graph& graph_;
  Device device_;
  std::vector<std::vector<NodeOutput>> outputs_;
  std::set<ValueKey> ids_;
  Guards guards_;
  int guard_ = Guards::kNone;  // of the instruction at hand
  std::map<ValueKey, Value> stand_ins_;
  std::map<ValueKey, Value> scales_;
  std::map<StateKey, Site> sites_;
};

}  // namespace

void simulate_flexpoint(const LoweringContext& context) { Simulation(context).run(); }

}  // namespace hetu
