#include "graph/basic_primitives.h"

#include "core/convert.h"

namespace hetu {
namespace {

Numbers filled_numbers(Value output, std::span<const Numbers* const> /*inputs*/) {
  const Scalar value = output.producer->attributes.scalar("value");
  return Numbers(static_cast<size_t>(output.shape().elements()),  // NOLINT(modernize-return-braced-init-list)
                 value.integer ? static_cast<KnownNumber>(*value.integer) : value.number);
}

Error explain_unsigned(const Attributes& /*attributes*/, int64_t bits) {
  return {
      ErrorKind::Value,
      message("the uint64 {} is too large for arithmetic or ordering, which are in int64. It can be hashed, compared "
              "for equality, or cast",
              static_cast<uint64_t>(bits))};
}

Values gradient_of_identity(const Backward& op) { return Values{op.gradient}; }

Values gradient_of_copy(const Backward& op) { return Values{cast(op.gradient, op[0].dtype())}; }

}  // namespace

Numbers same_numbers(Value /*output*/, std::span<const Numbers* const> inputs) { return *inputs[0]; }

const Primitive kCheckUnsigned{
    "check_unsigned", PrimitiveKind::Kernel,   no_gradient, pointwise,
    kMemoryBound,     PrecisionClass::Follows, kOutOfPlace, {.explain_fault = explain_unsigned}};
const Primitive kFeed{"feed",       PrimitiveKind::Source,   kNoGradientRule, unsharded,
                      kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kState{"state",      PrimitiveKind::Source,   kNoGradientRule, unsharded,
                       kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kFill{"fill",       PrimitiveKind::Source,   kNoGradientRule, unsharded,
                      kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.evaluate = filled_numbers}};
const Primitive kIdentity{"identity",   PrimitiveKind::View,     gradient_of_identity, linear_pointwise,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace,          {.evaluate = same_numbers}};
const Primitive kStopGradient{"stop_gradient", PrimitiveKind::View,     no_gradient, pointwise,
                              kMemoryBound,    PrecisionClass::Follows, kOutOfPlace, {.evaluate = same_numbers}};
const Primitive kCopy{"copy",       PrimitiveKind::Kernel,   gradient_of_copy, pointwise,
                      kMemoryBound, PrecisionClass::Follows, kOutOfPlace,      {.evaluate = same_numbers}};
const Primitive kResult{"result",     PrimitiveKind::Result,   kNoGradientRule, unsharded,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.effect = true}};

const Primitive kFullPrecision{
    "full_precision", PrimitiveKind::View,     gradient_of_identity, pointwise,
    kMemoryBound,     PrecisionClass::Follows, kOutOfPlace,          {.evaluate = same_numbers}};

Value full_precision(Value x) { return x.dtype() == DType::Float32 ? emit(kFullPrecision, {x}, x.shape()) : x; }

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

Value fill(Graph& graph, const TensorType& type, const Scalar& value) {
  return graph.emit(kFill, {}, {type}, {{"value", rounded_to(type.dtype, value)}});
}

Value fill_like(Value like, const Scalar& value) { return fill(like.graph(), like.type(), value); }
Value identity(Value x) { return x.graph().emit(kIdentity, {x}, {x.type()}); }
Value stop_gradient(Value x) { return emit(kStopGradient, {x}, x.shape()); }

std::optional<Scalar> constant_of(Value x) {
  return x.made_by(kFill) ? std::optional(x.producer->attributes.scalar("value")) : std::nullopt;
}

Value cast(Value x, DType dtype) {
  if (x.dtype() != dtype && x.made_by(kCopy) && x.producer->attributes.has("exact")) x = x.operand(0);
  return x.dtype() == dtype ? x : x.graph().emit(kCopy, {x}, {{dtype, x.shape()}});
}

Value as_bools(Value x) { return x.graph().emit(kCopy, {x}, {{DType::Bool, x.shape()}}, {{"exact", true}}); }

Value promote(Value x, DType dtype) {
  if (x.dtype() != DType::UInt64 || dtype == DType::UInt64) return cast(x, dtype);
  // As the kernels read it, this limit is 2^63.
  const Attributes range{{"rows", INT64_MIN}, {"ignores", false}, {"ignored", 0}};
  return cast(x.graph().emit(kCheckUnsigned, {x}, {{DType::Int64, x.shape()}}, range), dtype);
}

void result(Value x, int64_t slot) {
  x.graph().emit(kResult, {x}, {}, {{"slot", slot}}).producer->origin.device = x.producer->origin.device;
}

}  // namespace hetu
