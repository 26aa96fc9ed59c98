#include "graph/control_primitives.h"

#include <algorithm>

namespace hetu {
namespace {

Values switch_gradient(const Backward& op) {
  const Value zeros = fill_like(op.gradient, 0);
  return {op.attributes.flag("side") ? merge(op.gradient, zeros, op[1]) : merge(zeros, op.gradient, op[1])};
}

Values merge_gradient(const Backward& op) {
  return {switched(op.gradient, op[2], true), switched(op.gradient, op[2], false)};
}

Values emit_call(const Primitive& primitive, Graph& graph, const Values& inputs, std::vector<TensorType> types) {
  const size_t count = types.size();
  const Value first =
      graph.emit(primitive, inputs, std::move(types), {{"inputs", inputs.size()}, {"node", graph.origin.node->id}});
  first.producer->origin.device = cpu();
  Values outputs;
  for (size_t i = 0; i < count; ++i) outputs.push_back(first.sibling(static_cast<int>(i)));
  return outputs;
}

Values host_call_gradient(const Backward& op) {
  const NodeData& node = *op.output.producer->origin.node;
  require(static_cast<const HostFunction&>(*node.payload).backward != nullptr, ErrorKind::Value,
          "{} cannot be differentiated: it was given no backward function", node);
  Values inputs = op.inputs;
  for (size_t i = 0; i < op.gradients.size(); ++i) inputs.push_back(op.output.sibling(static_cast<int>(i)));
  for (size_t i = 0; i < op.gradients.size(); ++i) {
    inputs.push_back(op.gradients[i] ? op.gradients[i] : fill_like(inputs[op.inputs.size() + i], 0));
  }
  std::vector<TensorType> types;
  for (const Value input : op.inputs) types.push_back(input.type());
  Values gradients = emit_call(kHostCallGradient, op.output.graph(), inputs, std::move(types));
  for (Value& gradient : gradients) gradient = is_floating(gradient.dtype()) ? gradient : Value{};
  return gradients;
}

}  // namespace

const Primitive kDecide{"decide",     PrimitiveKind::Control,  no_gradient, unsharded,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kSwitch{"switch",     PrimitiveKind::Control,  switch_gradient, unsharded,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.evaluate = same_numbers}};
const Primitive kMerge{"merge",      PrimitiveKind::Control,  merge_gradient, unsharded,
                       kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kHostCallGradient{"host_call_gradient", PrimitiveKind::Control,  kNoGradientRule, unsharded,
                                  kMemoryBound,         PrecisionClass::Follows, kOutOfPlace};
const Primitive kHostCall{"host_call",  PrimitiveKind::Control,  host_call_gradient, unsharded,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace,        {.effect = true}};

Value decide(Value condition) {
  const Value decision = emit(kDecide, {cast(condition, DType::Bool)}, {});
  decision.producer->origin.device = cpu();
  return decision;
}

Value switched(Value x, Value decision, bool side) {
  const Value inside = x.graph().emit(kSwitch, {x, decision}, {x.type()}, {{"side", side}});
  inside.producer->origin.device = x.producer->origin.device;
  return inside;
}

Value merge(Value if_true, Value if_false, Value decision) {
  return emit(kMerge, {if_true, if_false, decision}, if_true.shape());
}

Values call_host(Graph& graph, const Values& inputs, std::vector<TensorType> types) {
  return emit_call(kHostCall, graph, inputs, std::move(types));
}

std::span<const Value> data_inputs(const Instruction& instruction) {
  const std::span<const Value> inputs = instruction.inputs;
  if (instruction.is(kSwitch) || instruction.is(kMerge)) return inputs.first(inputs.size() - 1);
  const bool calls = instruction.is(kHostCall) || instruction.is(kHostCallGradient) || instruction.is(kLoop);
  const bool ordered = instruction.primitive->communicates &&
                       std::ranges::count(instruction.attributes.entries(), "inputs", &Attributes::Entry::name) > 0;
  return calls || ordered ? inputs.first(static_cast<size_t>(instruction.attributes.integer("inputs"))) : inputs;
}

void Guards::add(Instruction& instruction) {
  if (instruction.index >= guards_.size()) {
    guards_.resize(instruction.graph->capacity(), kNone);
    first_sides_.resize(guards_.size());
  }
  int& guard = guards_[instruction.index];
  if (instruction.is(kSwitch)) {
    guard = of_side(instruction.inputs[1], instruction.attributes.flag("side"));
  } else if (instruction.is(kMerge)) {
    guard = of(instruction.inputs[2]);
  } else if (!decisions_.empty()) {
    for (const Value input : data_inputs(instruction)) guard = depth(of(input)) > depth(guard) ? of(input) : guard;
  }
  if (!instruction.is(kDecide)) return;
  first_sides_[instruction.index] = count();
  decisions_.push_back({instruction.output(), guard, depth(guard) + 1});
}

bool Guards::exclude(int a, int b) const {
  for (; a != kNone; a = parent(a)) {
    for (int other = b; other != kNone; other = parent(other)) {
      if (a / 2 == other / 2) return a != other;
    }
  }
  return false;
}

}  // namespace hetu
