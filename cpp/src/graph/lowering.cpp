#include "graph/lowering.h"

#include <algorithm>
#include <cmath>

#include "graph/known_values.h"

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

bool has_float_number(const Signature& signature, const Attributes& attributes) {
  return std::ranges::any_of(signature.parameters, [&](const Parameter& parameter) {
    return parameter.type == Parameter::Type::Number && attributes.has(parameter.name) &&
           !attributes.scalar(parameter.name).integer;
  });
}

/// The attribute that `x` gives.
Attributes::Entry computed_attribute(const LoweringContext& context, const Parameter& parameter, Value x) {
  using enum Parameter::Type;
  const std::string_view name = parameter.name;
  require(!parameter.is_whole() || !is_floating(x.dtype()), ErrorKind::Type, "{} must be of integers, not {}", name, x);
  if (!x.shape().is_known()) throw Undecided{};
  const int64_t count = x.shape().elements();
  require_shape(parameter.is_list() || count == 1, "{} must be one number, not {}", name, x);
  require_shape(!parameter.is_list() || (x.rank() <= 1 && count <= kMaxRank),
                "{} must be a list of at most {} numbers, not {}", name, kMaxRank, x);
  const KnownValue known = known_value(x, context.known_feeds);
  if (!known.complete() && !context.checking_only()) {
    require(static_cast<bool>(known.obstacle), ErrorKind::Value, "{} is not a number", name);
    fail(ErrorKind::Value, "{} must follow from shapes and small constants, but depends on {} of {}", name,
         known.obstacle, *known.obstacle.producer->origin.node);
  }
  if (!known.complete() && parameter.type != Number && parameter.type != Size && parameter.type != Sizes)
    throw Undecided{};
  if (is_floating(x.dtype())) return parameter.checked(static_cast<double>(known.numbers.front()));
  Shape list;
  for (const KnownNumber number : known.numbers)
    list.push_back(std::isnan(number) ? kUnknownSize : static_cast<int64_t>(number));
  return parameter.is_list() ? parameter.checked(list) : parameter.checked(list[0]);
}

}  // namespace

Device device_of(const std::optional<Device>& named, Device own, bool gpus_name_workers) {
  return named && (named->is_cpu() || !gpus_name_workers) ? resolve_device(*named) : own;
}

Device LoweringContext::place(const std::optional<Device>& device) const {
  return device_of(device, default_device, gpus_name_workers);
}

Lowering::Lowering(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs)
    : context(context),
      graph(context.graph),
      node(node),
      attributes(node.computed.empty() ? node.attributes : resolved_),
      input_outputs_(inputs) {
  inputs_.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->empty()) fail(ErrorKind::Value, "{} has no value, and cannot be an input", node.inputs[i].data());
    const Value input = inputs[i]->front();
    inputs_.push_back(input);
    if (node.op.traits.sparse.contains(i)) {
      require(input.type().csr, ErrorKind::Type, "input {} is {}, but must be fed a sparse matrix", i, input);
    } else if (!node.op.traits.decides) {
      require(!input.type().csr, ErrorKind::Type, "input {} is {}; only csrmv_op and csrmm_op take a sparse matrix", i,
              input);
    }
  }
  if (!node.computed.empty()) resolve_attributes();
  graph.checks_integers = node.op.traits.integers && !(has("wraps") && flag("wraps"));
  promote_inputs();
}

void Lowering::resolve_attributes() {
  resolved_ = node.attributes;
  for (size_t i = 0; i < node.computed.size(); ++i) {
    const Parameter& parameter = node.op.signature.parameter(node.computed[i]);
    resolved_.add(computed_attribute(context, parameter, inputs_[node.operand_count() + i]));
  }
  inputs_.resize(node.operand_count());
  if (node.op.traits.check != nullptr) node.op.traits.check(resolved_, inputs_.size());
}

void Lowering::promote_inputs() {
  const OperatorTraits& traits = node.op.traits;
  DType common = DType::Bool;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!traits.exact.contains(i)) common = promoted(common, inputs_[i].dtype());
  }
  if (is_half(common)) half_ = common;
  const bool whole = !is_floating(common) && traits.integers && !has_float_number(node.op.signature, attributes);
  const bool has_other_numbers = has("constant") || (has("value") && number("value") != 0 && number("value") != 1);
  gives_bools_ = traits.keeps_bools && whole && common == DType::Bool && !has_other_numbers;
  const DType arithmetic = whole ? DType::Int64 : arithmetic_dtype(common);
  const bool black = is_black_listed(node, context.precision);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Value& input = inputs_[i];
    if (input.type().csr) continue;
    if (traits.no_gradient.contains(i) && is_floating(input.dtype())) input = stop_gradient(input);
    if (traits.exact.contains(i)) continue;
    input = black ? full_precision(promote(input, arithmetic)) : promote(input, arithmetic);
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

Value Lowering::narrowed(Value result) const {
  // By way of uint8, since the maximum of nothing is negative.
  if (gives_bools_) return cast(cast(result, DType::UInt8), DType::Bool);
  return half_ ? cast(result, *half_) : result;
}

Values lower_node(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs) {
  try {
    context.graph.origin = {&node, context.checking_only() ? cpu() : context.place(node.site.device)};
    context.graph.phase = phase_of(node);
    Lowering lowering(context, node, inputs);
    Value result = node.op.lower(lowering);
    context.graph.phase = Phase::Forward;
    context.graph.checks_integers = false;
    if (context.observe) context.observe(lowering.attributes);
    if (!result) return {};
    // Even an operator that changes nothing turns a row-sparse gradient dense.
    const bool unchanged = std::ranges::find(lowering.inputs(), result) != lowering.inputs().end();
    if (unchanged && result.producer->primitive->row_sparse) result = identity(result);
    Values outputs = std::move(lowering.more_outputs);
    outputs.insert(outputs.begin(), lowering.narrowed(result));
    return outputs;
  } catch (const UnknownSizeError& error) {
    if (context.checking_only()) throw Undecided{};
    throw error.about(node.str());
  } catch (const Error& error) {
    throw error.about(node.str());
  }
}

}  // namespace hetu
