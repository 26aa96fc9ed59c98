#include <array>

#include "primitives/primitives.h"

namespace hetu {
namespace {

struct Operands {
  explicit Operands(const Backward& op)
      : a(op[0]), b(op.inputs.size() > 1 ? op[1] : Value{}), z(op.output), g(op.gradient) {}

  Value a, b, z, g;
};

/// The share of `g` that an operand of a maximum or minimum gets: none where it `loses`, and half in a tie.
Value share_of_extreme(Value loses, Value a, Value b, Value g) {
  return select(loses, fill_like(g, 0), select(equal(a, b), g * 0.5, g));
}

constexpr Primitive elementwise_primitive(std::string_view name, Elementwise function,
                                          Primitive::GradientRule gradient) {
  return {
      name,         PrimitiveKind::Elementwise, gradient,  function == Elementwise::Add ? linear_pointwise : pointwise,
      kMemoryBound, PrecisionClass::Follows,    any_input, {.evaluate = evaluate_elementwise}};
}

#define HETU_PRIMITIVE(name, arity, formula, ...)                          \
  elementwise_primitive(#name, Elementwise::name, [](const Backward& op) { \
    [[maybe_unused]] const auto [a, b, z, g] = Operands(op);               \
    return Values{__VA_ARGS__};                                            \
  }),
#define HETU_INTEGER_PRIMITIVE(name, ...) elementwise_primitive(#name, Elementwise::name, no_gradient),
const std::array kPrimitives{HETU_ELEMENTWISE_TABLE(HETU_PRIMITIVE) HETU_INTEGER_ONLY_TABLE(HETU_INTEGER_PRIMITIVE)};
#undef HETU_INTEGER_PRIMITIVE
#undef HETU_PRIMITIVE

bool can_fault(Elementwise function) {
#define HETU_CASE(name, faults, formula) \
  case Elementwise::name: return faults;
  switch (function) {
    HETU_INTEGER_TABLE(HETU_CASE)  // NOLINT(bugprone-branch-clone)
    default: throw std::logic_error(message("integers have no {}", primitive_of(function).name));
  }
#undef HETU_CASE
}

}  // namespace

const Primitive& primitive_of(Elementwise function) { return kPrimitives[static_cast<size_t>(function)]; }
Elementwise function_of(const Primitive& primitive) {
  return static_cast<Elementwise>(&primitive - kPrimitives.data());
}

Value elementwise(Elementwise function, Values operands) {
  Shape shape = operands.front().shape();
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  const bool checked = !is_floating(operands[0].dtype()) && can_fault(function) && operands[0].graph().checks_integers;
  return emit(primitive_of(function), std::move(operands), shape,
              checked ? Attributes{{"checked", true}} : Attributes{});
}

}  // namespace hetu
