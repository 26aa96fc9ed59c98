#include "graph/lowering.h"

#include <algorithm>

#include "graph/full_precision.h"

namespace hetu {
namespace {

bool is_black_listed(const NodeData& node, const Precision& precision) {
  return precision.amp && std::ranges::any_of(precision.black_list, [&](const std::string& name) {
    return name == node.op.name || name == node.name();
  });
}

Phase phase_of(const NodeData& node) {
  if (node.op.traits.optimizes) return Phase::Update;
  return node.op.traits.differentiates ? Phase::Backward : Phase::Forward;
}

}  // namespace

Device device_of(const std::optional<Device>& named, Device own, bool gpus_name_workers) {
  return named && (named->is_cpu() || !gpus_name_workers) ? resolve_device(*named) : own;
}

Device LoweringContext::place(const std::optional<Device>& device) const {
  return device_of(device, default_device, gpus_name_workers);
}

Lowering::Lowering(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs)
    : context(context), graph(context.graph), node(node), input_outputs_(inputs) {
  const OperatorTraits& traits = node.op.traits;
  std::optional<DType> common;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->empty()) fail(ErrorKind::Value, "{} has no value, and cannot be an input", node.inputs[i].data());
    const Value input = inputs[i]->front();
    inputs_.push_back(input);
    if (traits.sparse.contains(i)) {
      require(input.type().csr, ErrorKind::Type, "input {} is {}, but must be fed a sparse matrix", i, input);
    } else if (!traits.decides) {
      require(!input.type().csr, ErrorKind::Type, "input {} is {}; only csrmv_op and csrmm_op take a sparse matrix", i,
              input);
    }
    if (traits.exact.contains(i) || !is_floating(input.dtype()) || common == input.dtype()) continue;
    if (!common || input.dtype() == DType::Float64) common = input.dtype();
    else common = arithmetic_dtype(*common);
  }
  if (common && is_half(*common)) half_ = common;
  const DType arithmetic = arithmetic_dtype(common.value_or(DType::Float32));
  const bool black = is_black_listed(node, context.precision);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Value& input = inputs_[i];
    if (input.type().csr) continue;
    if (traits.no_gradient.contains(i)) input = stop_gradient(input);
    if (!traits.exact.contains(i)) input = black ? full_precision(cast(input, arithmetic)) : cast(input, arithmetic);
  }
}

Value Lowering::state(const NodeData& owner, size_t slot, const TensorType& type) const {
  const Value value = read_state(graph, {owner.id, static_cast<int64_t>(slot)}, type);
  value.producer->origin.node = &owner;
  if (!context.checking_only()) value.producer->origin.device = context.place(owner.states[slot].device);
  return value;
}

Value Lowering::take_feed() const {
  const size_t slot = context.feeds_taken++;
  const FeedType& fed = context.feeds[slot];
  const Value value = feed(graph, static_cast<int64_t>(slot), fed.type);
  // A plan cannot copy a sparse matrix, whose size it does not know: the executor brings it to the node's device.
  if (!fed.type.csr) value.producer->origin.device = fed.device;
  return value;
}

Value Lowering::narrowed(Value result) const { return half_ ? cast(result, *half_) : result; }

Values lower_node(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs) {
  try {
    context.graph.origin = {&node, context.checking_only() ? cpu() : context.place(node.site.device)};
    context.graph.phase = phase_of(node);
    Lowering lowering(context, node, inputs);
    Value result = node.op.lower(lowering);
    context.graph.phase = Phase::Forward;
    if (!result) return {};
    // Even an operator that changes nothing turns a row-sparse gradient dense.
    const bool unchanged = std::ranges::find(lowering.inputs(), result) != lowering.inputs().end();
    if (unchanged && result.producer->primitive->row_sparse) result = identity(result);
    Values outputs = std::move(lowering.more_outputs);
    outputs.insert(outputs.begin(), lowering.narrowed(result));
    return outputs;
  } catch (const Error& error) {
    throw error.about(node.str());
  }
}

std::vector<TensorType> infer_types(const NodeData& node) {
  const bool unknown = std::ranges::any_of(node.inputs, [](const Node& input) { return input.data().types.empty(); });
  if (unknown || node.op.traits.fed) return {};
  // Lowering it would take a stand-in for each output of its input, and a `gradients` node has one for each variable.
  if (node.op.traits.selects_output) {
    return {node.inputs[0].data().types.at(static_cast<size_t>(node.attributes.integer("output")))};
  }

  Graph graph;
  LoweringContext context{.graph = graph};
  std::vector<Values> stand_ins(node.inputs.size());
  std::vector<const Values*> inputs;
  for (size_t i = 0; i < stand_ins.size(); ++i) {
    for (const TensorType& type : node.inputs[i].data().types) stand_ins[i].push_back(feed(graph, 0, type));
    inputs.push_back(&stand_ins[i]);
  }
  std::vector<TensorType> types;
  for (const Value output : lower_node(context, node, inputs)) types.push_back(output.type());
  return types;
}

}  // namespace hetu
