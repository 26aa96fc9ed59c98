#include "graph/basic_primitives.h"

#include "core/convert.h"

namespace hetu {

const Primitive kFeed{"feed", PrimitiveKind::Source};
const Primitive kState{"state", PrimitiveKind::Source};
const Primitive kFill{"fill", PrimitiveKind::Source};
const Primitive kIdentity{"identity", PrimitiveKind::View, [](const Backward& op) { return Values{op.gradient}; }};
const Primitive kStopGradient{"stop_gradient", PrimitiveKind::View, no_gradient};
const Primitive kCopy{"copy", PrimitiveKind::Kernel,
                      [](const Backward& op) { return Values{cast(op.gradient, op[0].dtype())}; }};
const Primitive kResult{.name = "result", .kind = PrimitiveKind::Result, .effect = true};

Value feed(Graph& graph, int64_t slot, const TensorType& type) {
  return graph.emit(kFeed, {}, {type}, {{"slot", slot}});
}

Value read_state(Graph& graph, StateKey key, const TensorType& type) {
  return graph.emit(kState, {}, {type}, {{"node", key.node}, {"slot", key.slot}});
}

StateKey key_of(const Instruction& state) {
  return {state.attributes.integer("node"), state.attributes.integer("slot")};
}

void assign(Value state, Value value) {
  Instruction& write = *state.graph().emit(kCopy, {value}, {state.type()}).producer;
  write.targets = {state};
  write.origin.device = state.producer->origin.device;
}

Value fill(Graph& graph, const TensorType& type, double value) {
  return graph.emit(kFill, {}, {type}, {{"value", rounded_to(type.dtype, value)}});
}

Value fill_like(Value like, double value) { return fill(like.graph(), like.type(), value); }
Value identity(Value x) { return x.graph().emit(kIdentity, {x}, {x.type()}); }
Value stop_gradient(Value x) { return emit(kStopGradient, {x}, x.shape()); }
Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : x.graph().emit(kCopy, {x}, {{dtype, x.shape()}}); }

void result(Value x, int64_t slot) {
  x.graph().emit(kResult, {x}, {}, {{"slot", slot}}).producer->origin.device = x.producer->origin.device;
}

}  // namespace hetu
