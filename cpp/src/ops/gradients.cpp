#include "hetu/ops/gradients.h"

#include <algorithm>
#include <unordered_set>

#include "graph/autodiff.h"
#include "graph/outputs.h"
#include "graph/scope.h"
#include "hetu/ops/elementwise.h"
#include "primitives/along_axis.h"
#include "primitives/distributed/replicas.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value as_float(Value x) { return is_floating(x.dtype()) ? x : cast(x, DType::Float32); }

/// The loss scale, if it applies. Gradients of anything but weights, as in a penalty, are part of the forward pass.
Value loss_scale_for(const Lowering& op, std::span<const Node> targets) {
  if (!op.context.precision.scales_loss() || std::ranges::none_of(targets, &Node::trainable)) return {};
  return read_executor_scalar(op.graph, kLossScaleKey, op.context.default_device);
}

Value scaled(Value seed, Value scale) {
  const DType dtype = arithmetic_dtype(seed.dtype());
  return scale ? cast(cast(seed, dtype) * cast(scale, dtype), seed.dtype()) : seed;
}

/// Without its scale a gradient may be too small for half precision.
Value unscaled(Value gradient, Value scale) {
  const bool sparse = gradient.made_by(kScatterRows);
  const DType dtype = arithmetic_dtype(gradient.dtype());
  Value values = full_precision(cast(sparse ? gradient.operand(1) : gradient, dtype));
  if (scale) values = values / cast(scale, dtype);
  return sparse ? scatter_rows(gradient.operand(0), values, gradient.shape()) : cast(values, gradient.dtype());
}

/// Each target is an identity of its own. While this lives, those of `stops` pass no gradient on.
class Stops {
 public:
  explicit Stops(std::span<const Value> stops) {
    for (const Value stop : stops) {
      if (stop.made_by(kIdentity)) stopped_.emplace_back(stop.producer)->primitive = &kStopGradient;
    }
  }
  Stops(const Stops&) = delete;
  Stops& operator=(const Stops&) = delete;
  ~Stops() {
    for (Instruction* instruction : stopped_) instruction->primitive = &kIdentity;
  }

 private:
  std::vector<Instruction*> stopped_;
};

std::unordered_set<const NodeData*> on_gradient_paths(std::span<const Node> outputs, std::span<const Node> stops) {
  std::unordered_set<const NodeData*> stopped;
  for (const Node& stop : stops) stopped.insert(&stop.data());
  std::unordered_set<const NodeData*> reached;
  std::vector<const NodeData*> pending;
  const auto reach = [&](const Node& node) {
    if (reached.insert(&node.data()).second && !stopped.contains(&node.data())) pending.push_back(&node.data());
  };
  std::ranges::for_each(outputs, reach);
  while (!pending.empty()) {
    const NodeData& node = *pending.back();
    pending.pop_back();
    for (size_t i = 0; i < node.operand_count(); ++i) {
      if (!node.op.traits.no_gradient.contains(i)) reach(node.inputs[i]);
    }
  }
  return reached;
}

/// A loop's body is a graph of its own, in which what it captures has no inputs.
void require_paths_within_loop(std::span<const Node> outputs, std::span<const Node> targets,
                               std::span<const Node> stops) {
  const Scope* loop = open_scope();
  while (loop != nullptr && !loop->is_loop()) loop = loop->parent.get();
  if (loop == nullptr) return;
  std::vector<Node> captures;
  std::unordered_set<const NodeData*> reached;
  for (const Node& stop : stops) reached.insert(&stop.data());
  for (std::vector<Node> pending(outputs.begin(), outputs.end()); !pending.empty();) {
    const Node node = std::move(pending.back());
    pending.pop_back();
    const NodeData& data = node.data();
    // The carry and the scanned elements count as given.
    const bool given = data.scope.get() == loop && data.op.traits.record_kind == RecordKind::Part;
    if (given || !reached.insert(&data).second) continue;
    for (size_t i = 0; i < data.operand_count(); ++i) {
      if (data.op.traits.no_gradient.contains(i)) continue;
      (encloses(loop, data.scope.get()) ? pending : captures).push_back(data.inputs[i]);
    }
  }
  const auto behind = on_gradient_paths(captures, stops);
  for (const Node& target : targets) {
    require_value(!behind.contains(&target.data()),
                  "the gradient for {} would pass through a node that was made before the loop. Make that node within "
                  "the loop's step",
                  target.data());
  }
}

void require_paths(NodeData& node) {
  const int64_t targets = node.attributes.integer("targets");
  const int64_t stops = node.attributes.integer("stops");
  const int64_t others = std::ssize(node.inputs) - targets;
  require_value(stops <= targets && others > 0 && others % 2 == 0, "its {} inputs do not fit its attributes",
                node.inputs.size());
  const std::span<const Node> inputs = node.inputs;
  const auto outputs = inputs.first(static_cast<size_t>(others / 2));
  const auto wanted = inputs.subspan(static_cast<size_t>(others), static_cast<size_t>(targets - stops));
  const auto reached = on_gradient_paths(outputs, inputs.last(static_cast<size_t>(stops)));
  for (const Node& target : wanted)
    require_value(reached.contains(&target.data()), "no gradient reaches {}", target.data());
  require_paths_within_loop(outputs, wanted, inputs.last(static_cast<size_t>(stops)));
}

size_t gradient_results(const Attributes& attributes) {
  return static_cast<size_t>(1 + attributes.integer("targets") - attributes.integer("stops"));
}

// The inputs are the outputs, a seed for each, and the targets, of which the last are the "stops". The gradients follow
// a first output that is unused.
const Operator kGradientsOp{"gradients(values...; targets: int >= 0, stops: int >= 0 = 0)",
                            {.exact = kAllInputs,
                             .differentiates = true,
                             .follows_data = true,
                             .prepare = require_paths,
                             .results = gradient_results},
                            [](Lowering& op) {
  const auto target_count = static_cast<size_t>(op.integer("targets"));
  const size_t output_count = (op.inputs().size() - target_count) / 2;
  const Value scale = loss_scale_for(op, std::span(op.node.inputs).last(target_count));
  const bool trains = std::ranges::any_of(std::span(op.node.inputs).last(target_count), &Node::trainable);
  Values outputs;
  Values seeds;
  Values targets;
  for (size_t i = 0; i < output_count; ++i) {
    outputs.push_back(as_float(op[i]));
    seeds.push_back(scaled(checked_seed(outputs.back(), op[output_count + i]), scale));
    if (trains && op.context.replicas != nullptr) seeds.back() = noted_seed(*op.context.replicas, seeds.back());
  }
  for (const Value target : std::span(op.inputs()).last(target_count)) targets.push_back(as_float(target));
  const Stops stops{std::span(targets).last(static_cast<size_t>(op.integer("stops")))};
  op.more_outputs = backpropagate(outputs, seeds, targets, sum_terms);
  if (op.context.precision.amp) {
    for (Value& gradient : op.more_outputs) gradient = unscaled(gradient, scale);
  }
  return fill(op.graph, {DType::Float32, {1}}, 0);
}};

}  // namespace

std::vector<Node> reached_by_gradient(const std::vector<Node>& outputs, const std::vector<Node>& candidates) {
  return reached_up_to(outputs, candidates, {});
}

std::vector<Node> reached_up_to(const std::vector<Node>& outputs, const std::vector<Node>& candidates,
                                const std::vector<Node>& stops) {
  const std::unordered_set<const NodeData*> reached = on_gradient_paths(outputs, stops);
  std::vector<Node> result = candidates;
  std::erase_if(result, [&](const Node& node) { return !reached.contains(&node.data()); });
  return result;
}

std::vector<Node> gradients(const std::vector<Node>& outputs, const std::vector<Node>& targets,
                            const std::vector<Node>& seeds, const Site& site) {
  return gradients_up_to(outputs, targets, seeds, {}, site);
}

std::vector<Node> gradients_up_to(const std::vector<Node>& outputs, const std::vector<Node>& targets,
                                  const std::vector<Node>& seeds, const std::vector<Node>& stops, const Site& site) {
  require_argument(!outputs.empty() && (seeds.empty() || seeds.size() == outputs.size()), kGradientsOp, site,
                   "got {} outputs and {} starting gradients; give at least one output, and one gradient for each",
                   outputs.size(), seeds.size());
  std::vector<Node> inputs = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    inputs.push_back(!seeds.empty() && seeds[i].defined() ? seeds[i] : oneslike_op(outputs[i], site));
  }
  inputs.insert(inputs.end(), targets.begin(), targets.end());
  inputs.insert(inputs.end(), stops.begin(), stops.end());
  const Attributes attributes{{"targets", targets.size() + stops.size()}, {"stops", stops.size()}};
  const Node all = apply(kGradientsOp, std::move(inputs), attributes, site);
  std::vector<Node> result;
  for (size_t i = 1; i <= targets.size(); ++i) result.push_back(output_of(all, i, site));
  return result;
}

}  // namespace hetu
