#include <array>

#include "primitives/primitives.h"

namespace hetu {
namespace {

struct Operands {
  explicit Operands(const Backward& op)
      : a(op[0]), b(op.inputs.size() > 1 ? op[1] : Value{}), z(op.output), g(op.gradient) {}

  Value a, b, z, g;
};

#define HETU_PRIMITIVE(name, arity, formula, ...)                       \
  Primitive{#name, PrimitiveKind::Elementwise, [](const Backward& op) { \
    [[maybe_unused]] const auto [a, b, z, g] = Operands(op);            \
    return Values{__VA_ARGS__};                                         \
  }},
const std::array kPrimitives{HETU_ELEMENTWISE_TABLE(HETU_PRIMITIVE)};
#undef HETU_PRIMITIVE

}  // namespace

const Primitive& primitive_of(Elementwise function) { return kPrimitives[static_cast<size_t>(function)]; }
Elementwise function_of(const Primitive& primitive) {
  return static_cast<Elementwise>(&primitive - kPrimitives.data());
}

Value elementwise(Elementwise function, Values operands) {
  Shape shape = operands.front().shape();
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return emit(primitive_of(function), std::move(operands), shape);
}

}  // namespace hetu
